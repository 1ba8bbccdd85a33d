"""Reading the examples out of the docs."""

import re
import shlex

from tests.conftest import REPOSITORY

PAGES = [REPOSITORY / "README.md", REPOSITORY / "CONTRIBUTING.md"]
PAGES += sorted((REPOSITORY / "docs").glob("*.md"))


def blocks(page):
    """Each fenced block's language and text."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def commands(text):
    """The arguments of each `hsiscale` line."""
    lines = re.findall(r"^hsiscale (.*)", text.replace("\\\n", " "), re.M)
    return [shlex.split(re.split(r" [>|] ", line)[0], comments=True) for line in lines]
