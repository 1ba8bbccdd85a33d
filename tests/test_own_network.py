"""Adding a network as CONTRIBUTING.md says, and what every added network must hold to."""

import csv
import re
import shutil
import subprocess
import sys

import pytest
import torch
from torch import nn

from hsiscale.grid import Window
from hsiscale.models import NETWORKS, build_network
from hsiscale.models.plain import PlainNetwork
from tests.conftest import REPOSITORY
from tests.farm import crop
from tests.pages import blocks, commands

GUIDE = REPOSITORY / "CONTRIBUTING.md"
(EXAMPLE,) = (text for language, text in blocks(GUIDE) if language == "python")
# test_networks.py and test_paper_recipes.py cover these.
ADDED = NETWORKS.keys() - {"light", "dual-tunnel", "transunet"}


def test_one_file_and_one_line_give_a_network_that_trains_maps_and_is_compared(farm, tmp_path):
    guide = GUIDE.read_text("utf-8")
    shutil.copytree(REPOSITORY / "hsiscale", tmp_path / "hsiscale")
    shutil.copytree(farm.cube, tmp_path / "june.zarr")
    (tmp_path / re.search(r"save this as `(.*?)`", guide)[1]).write_text(EXAMPLE)
    table, start = tmp_path / "hsiscale/models/__init__.py", "NETWORKS = {"
    line = re.search(r"Add `(.*?)` to `NETWORKS`", guide)[1]
    table.write_text(table.read_text().replace(start, start + line))
    script = (
        "from hsiscale.cli import main\n"
        f"for each in {commands(guide)}: assert main([*each, '--workers=1']) == 0"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (crop(tmp_path / "mine.zarr") == farm.truth).mean() > 0.9
    with (tmp_path / "compared/results.csv").open(encoding="utf-8") as file:
        accuracy = {row["recipe"]: float(row["oa"]) for row in csv.DictReader(file)}
    assert accuracy["three-layers"] > 0.9
    assert "three-layers" in (tmp_path / "compared/study.html").read_text("utf-8")


def tiles_exactly(network):
    """Whether a window with its halo gives what the whole does, and no data what an edge does."""
    side = 2 * network.reach + 24 * network.stride
    image = torch.randn(1, side, side, 9, generator=torch.Generator().manual_seed(0))
    image[..., -1] = 1
    edge = network.reach + 4 * network.stride
    core = Window(edge, edge, 8 * network.stride, 8 * network.stride)
    seen, mapping = core.grown(network.reach), network.for_inference()
    whole, part = mapping(image), mapping(image[:, *seen.slices])
    bordered = mapping(nn.functional.pad(image, [0, 0, edge, 0, edge, 0]))
    pairs = (
        (whole[..., *core.slices], part[..., *core.within(seen)]),
        (whole, bordered[..., edge:, edge:]),
    )
    return all(torch.allclose(*pair, atol=1e-4) for pair in pairs)


def test_every_added_network_tiles_exactly():
    exec(EXAMPLE, example := {})
    networks = {name: build_network(name, {"inputs": 8, "classes": 5}) for name in ADDED}
    networks["the guide's"] = example["ThreeLayers"](8, 5)
    assert [name for name, each in networks.items() if not tiles_exactly(each)] == []


@pytest.mark.parametrize(
    ("last", "reach", "stride", "exact"),
    [
        (nn.Identity(), 2, 2, True),
        (nn.Identity(), 0, 2, False),
        (nn.GroupNorm(1, 5), 2, 2, False),
    ],
)
def test_that_check_catches_a_short_reach_and_mixed_statistics(last, reach, stride, exact):
    torch.manual_seed(0)
    body = nn.Sequential(nn.Conv2d(8, 5, 4, 2, 1), nn.Upsample(scale_factor=2), last)
    assert tiles_exactly(PlainNetwork(body, reach, stride)) == exact
