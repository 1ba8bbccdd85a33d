"""The recipes on the page on queries give the right answers.

`python -m tests.test_recipes_page` draws the recipes' pictures again.
"""

import contextlib
import re
import tempfile
from pathlib import Path

import pytest
from matplotlib import pyplot
from PIL import Image

from tests.example_archive import make_example

DOCS = Path(__file__).parents[1] / "docs"


def run_recipes(folder):
    names = {}
    with contextlib.chdir(folder):
        for block in re.findall(
            r"```python\n(.*?)```", (DOCS / "queries.md").read_text("utf-8"), re.S
        ):
            exec(block, names)
    pyplot.close("all")
    return names


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    return make_example(tmp_path_factory.mktemp("example"))


def test_the_recipes_run_and_draw_the_pages_pictures(example):
    found = run_recipes(example)
    assert found["pixel"].class_name == "Maize"
    assert found["change"].table.loc["Wheat", "Bare soil"] == pytest.approx(1.9, abs=0.05)
    for name in re.findall(r"images/(\w+\.png)", (DOCS / "queries.md").read_text("utf-8")):
        assert Image.open(example / name).size == Image.open(DOCS / "images" / name).size


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        run_recipes(make_example(Path(scratch)))
        for picture in Path(scratch).glob("*.png"):
            small = Image.open(picture).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE)
            small.save(DOCS / "images" / picture.name, optimize=True)
