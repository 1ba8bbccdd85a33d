import re
import shlex
import subprocess
import sys

import pytest

import hsiscale
from hsiscale.cli import COMMANDS, build_parser, command_parser
from tests.conftest import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


def test_help_loads_no_heavy_library():
    script = (
        "import sys; from hsiscale.cli import build_parser; build_parser().format_help();"
        "print(*{'torch', 'ray', 'xarray', 'zarr', 'numpy', 'rasterio'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "\n"


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_a_function_a_reference_and_an_example_that_parses(name):
    assert callable(getattr(hsiscale, name))
    assert f"`{name} " in (REPOSITORY / "docs/reference.md").read_text(encoding="utf-8")
    example = shlex.split(command_parser(name).epilog.partition("\n")[2].replace("\\\n", ""))
    assert example[:2] == ["hsiscale", name]
    build_parser().parse_args(example[1:])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_in_the_docs_parse_and_links_lead_somewhere(page):
    for block in blocks(page, "(?:bash|sh|console)"):
        for line in block.replace("\\\n", " ").splitlines():
            if line.startswith("hsiscale "):
                build_parser().parse_args(
                    shlex.split(re.split(r" [>|] ", line)[0], comments=True)[1:]
                )
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target


def test_the_references_python_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(blocks(REPOSITORY / "docs/reference.md", "python")[0], {})
    assert 0.2 < float(capsys.readouterr().out) <= 1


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
