"""The `hsiscale` command: argument parsing and printing, nothing else.

A command is a module here, with a docstring for its help, `EXAMPLE`, `add_arguments(parser)` and
`run(**arguments)`, and a line in `COMMANDS`. It imports its workflow only inside `run`.
"""

import argparse
import atexit
import gc
import importlib
import io
import os
import signal
import sys
import threading
from collections.abc import Sequence

from hsiscale.errors import HsiscaleError, InputError
from hsiscale.version import __version__

COMMANDS = (
    "demo",
    "info",
    "ingest",
    "label",
    "train",
    "segment",
    "evaluate",
    "nightly",
    "status",
    "areas",
    "sample",
    "export",
    "report",
    "study",
)
_INTERRUPTED = 130


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hsiscale",
        description="Crop maps and hectares from drone hyperspectral flights.",
        epilog="Start with: hsiscale demo",
    )
    parser.add_argument("--version", action="version", version=f"hsiscale {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:
        command = command_parser(name)
        commands.add_parser(
            name,
            parents=[command],
            add_help=False,
            allow_abbrev=False,
            help=(command.description or "").partition("\n")[0],
            description=command.description,
            epilog=command.epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
    return parser


def command_parser(name: str) -> argparse.ArgumentParser:
    module = importlib.import_module(f"hsiscale.cli.{name}")
    parser = argparse.ArgumentParser(
        description=module.__doc__, epilog=f"example:\n  {module.EXAMPLE}"
    )
    module.add_arguments(parser)
    parser.set_defaults(run=module.run)
    return parser


def report_error(error: Exception) -> int:
    print(f"hsiscale: error: {error}", file=sys.stderr)
    return 2 if isinstance(error, InputError) else 1


def _tune_process() -> None:
    # Where cores are shared, torch's threads would spin away the time that the others need.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # Searching torch's objects for garbage, while it loads and at exit, takes a third of a second.
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe on Windows has a code page that lacks κ, and most of the world's class names.
        sys.stdout.reconfigure(errors="backslashreplace")
    _tune_process()
    arguments = vars(build_parser().parse_args(argv))
    if threading.current_thread() is threading.main_thread():
        # A scheduler's stop then cleans up as Ctrl-C does.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        status: int = arguments.pop("run")(**arguments) or 0
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # its reader has had enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (HsiscaleError, OSError) as error:
        return report_error(error)
    except KeyboardInterrupt:
        print("hsiscale: stopped. Run the same command again to continue.", file=sys.stderr)
        return _INTERRUPTED
