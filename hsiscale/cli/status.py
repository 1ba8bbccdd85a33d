"""Show an archive's last night at a glance, with failures and reviews first."""

import json
from argparse import ArgumentParser

from hsiscale.cli import options

EXAMPLE = "hsiscale status archive"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("archive", help="the archive that nightly fills")
    options.add_json_option(parser)


def run(archive: str, as_json: bool) -> None:
    from hsiscale.workflows.status import at_a_glance, status

    print(json.dumps(status(archive), indent=1) if as_json else at_a_glance(archive))
