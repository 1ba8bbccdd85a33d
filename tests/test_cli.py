import shlex
import subprocess
import sys

import pytest

import hsiscale
from hsiscale.cli import COMMANDS, build_parser, command_parser


def test_help_loads_no_heavy_library():
    script = (
        "import sys; from hsiscale.cli import build_parser; build_parser().format_help();"
        "print(*{'torch', 'ray', 'xarray', 'zarr', 'numpy', 'rasterio'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "\n"


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_a_function_and_an_example_that_parses(name):
    assert callable(getattr(hsiscale, name))
    example = shlex.split(command_parser(name).epilog.partition("\n")[2].replace("\\\n", ""))
    assert example[:2] == ["hsiscale", name]
    build_parser().parse_args(example[1:])


@pytest.mark.parametrize(
    "command",
    [
        "info missing.hdr",
        "ingest missing.tif out.zarr",
        "ingest http://127.0.0.1/a.tif out.zarr",
        "train missing.zarr --model out",
        "segment missing.zarr --model missing --out out",
        "evaluate missing.zarr --labels missing.npy",
        "label missing.zarr missing.gpkg",
    ],
)
def test_a_missing_file_gets_one_line_and_leaves_nothing(tmp_path, monkeypatch, cli, command):
    monkeypatch.chdir(tmp_path)
    ran = cli(*command.split())
    assert (ran.status, ran.out, len(ran.err.splitlines())) == (2, "", 1)
    assert "missing" in ran.err or "http" in ran.err
    assert not list(tmp_path.iterdir())
