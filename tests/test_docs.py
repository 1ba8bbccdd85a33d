"""The docs' examples run, on a tiny simulated farm, and the reference leaves nothing out.

Each page starts in an empty folder. A file of `GIVEN` is made when an example first reads it.
"""

import re
import shlex
import shutil
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import shapely
from matplotlib import pyplot

import hsiscale
from hsiscale.analysis.accessor import Accessor
from hsiscale.cli import COMMANDS, build_parser, command_parser
from hsiscale.location import Location
from hsiscale.training.recipes import RECIPES, SETTINGS, recipe_from_yaml
from hsiscale.training.schedules import CycleSchedule
from hsiscale.workflows.nightly.settings import Settings, SiteSettings
from tests.conftest import REPOSITORY
from tests.example_archive import make_example
from tests.farm import CENTRES, IDS, save_envi, scene
from tests.label_files import save_polygons
from tests.nights import worker_in_this_process
from tests.pages import PAGES, blocks, commands

# Words of a block, and why it doesn't run here. Its commands must still parse.
NOT_RUN = {
    "--split test": "needs a data set's own split, as in test_uav_hsi_crop.py",
    "uav-cubes": "test_study.py runs it, and checks its figures",
    "three-layers": "changes the package, as test_own_network.py does",
    "PlainNetwork": "changes the package, as test_own_network.py does",
}
# Each other program that the docs start, and why it doesn't run here.
OTHER_PROGRAMS = {
    "make": "runs these tests",
    "pip|python3 -m venv|sed|/tmp/lowest/|git clone|cd|export": "installs or sets up",
    "python -m benchmarks": "measures for minutes",
    "sudo|systemctl|journalctl": "changes the machine; test_deployment.py checks the units",
    "docker|kubectl|ray (up|exec|down)": "needs a cloud; test_deployment.py checks the files",
    "ray job": "needs a cluster, as in test_jobs.py",
}
# The option through which a command names its output, where it isn't `out`.
OUTPUTS = {"ingest": "cube", "train": "model"}
BUCKET = "s3://farm/"

VALUES, TRUTH = scene(48, 48, field=(16, 16))
TESTED = np.indices(TRUTH.shape)[0] % 16 > 9
NAMES = dict(zip(IDS, ("Maize", "Wheat", "Bare soil", "Grass"), strict=True))


def flight(path):
    save_envi(path / "strip.hdr", VALUES, acquisition_time="2024-06-10")


def polygons(path):
    corners = [(x, y) for y in (0, 16, 32) for x in (0, 16, 32)]
    shapes = [shapely.box(x, y, x + 16, y + 16) for x, y in corners]
    crops = [NAMES[TRUTH[y, x]] for x, y in corners]
    save_polygons(path, shapes, crop=crops)


def cube(path):
    source = given("flight", path.parent / "_")
    hsiscale.ingest(source, path, labels=given("fields.gpkg", path.parent / "_"))


def model(path):
    hsiscale.train(given("june.zarr", path.parent / "_"), path, settings={"steps": 2}, workers=1)


def result(path):
    hsiscale.segment(
        given("flight", path.parent / "_"), given("models/farm", path.parent / "_"), path
    )


GIVEN = {
    "(june_|july_)?flight|inbox/north/(june|july)": flight,
    "inbox": lambda path: flight(path / "north/june"),
    r"(august|flight)\.hdr": lambda path: save_envi(path, VALUES),
    r"(fields|corrected|checked|parcels)\.gpkg": polygons,
    r"(june|july)\.zarr": cube,
    r"models/\w+": model,
    "maps": result,
    r"scene\.mat": lambda path: scipy.io.savemat(path, {"scene": VALUES}),
    r"scene_gt\.mat": lambda path: scipy.io.savemat(path, {"gt": TRUTH}),
    r"split\.mat": lambda path: scipy.io.savemat(
        path, {"TR": TRUTH * ~TESTED, "TE": TRUTH * TESTED}
    ),
    r"cube\.npy": lambda path: np.save(path, VALUES),
    r"dase_train\.npy": lambda path: np.save(path, TRUTH * ~TESTED),
    r"dase_test\.npy": lambda path: np.save(path, TRUTH * TESTED),
    r"wavelengths\.txt": lambda path: np.savetxt(path, CENTRES),
    r"classes\.csv": lambda path: path.write_text(
        "id,name\n" + "".join(f"{number},{name}\n" for number, name in NAMES.items())
    ),
}
# These start in a folder with a season's archive.
WITH_ARCHIVE = ("hectares.md", "queries.md", "reports.md")


def given(name, folder):
    """Makes the file, if it is one of GIVEN and is missing."""
    for pattern, make in GIVEN.items():
        if re.fullmatch(pattern, name.rstrip("/")) and not (folder / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            make(folder / name)
    return folder / name


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    return make_example(tmp_path_factory.mktemp("archive"))


def briefly(arguments):
    """Options that cut the training short."""
    if arguments[0] == "study":
        # test_study.py runs every row. The transformer alone takes as long as all these pages.
        rows = [] if "--recipes" in arguments else ["--recipes=pca-fusion,svm"]
        short = ["--set=steps=2", "--set=epochs=1", "--repeats=1", "--workers=1"]
        return [each for each in arguments if each != "hsi-transunet"] + rows + short
    if arguments[0] == "train":
        return [*arguments, "--set=epochs=1" if "--recipe" in arguments else "--set=steps=2"]
    return arguments


def run_command(arguments, cli, bucket):
    parsed = vars(build_parser().parse_args(arguments))
    output = parsed.get(OUTPUTS.get(arguments[0], "out"))
    for word in (each for each in arguments[1:] if each != output):
        path = given(word.removeprefix(BUCKET), Path.cwd())
        if word.startswith(BUCKET):
            for file in filter(Path.is_file, [path, *path.rglob("*")]):
                name = file.relative_to(Path.cwd()).as_posix()
                Location.of(file).copy_to(Location.of(bucket + name))
    ran = cli(*(each.replace(BUCKET, bucket) for each in briefly(arguments)))
    if "--reference" in arguments:  # nobody has visited the points
        assert (ran.status, "Fill that in" in ran.err) == (2, True), ran.err
    else:
        assert ran.status == 0, f"hsiscale {shlex.join(arguments)}\n{ran.err}"


def use_yaml(text):
    if "inbox:" not in text:
        recipe_from_yaml(text.encode(), "the example")
        return
    for name in re.findall(r": (\S+)", text):
        given(name, Path.cwd())
    Path("farm.yaml").write_text(text + "settle_seconds: 0\n" * ("settle_seconds" not in text))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch, cli, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(CycleSchedule, "statistics_batches", 1)
    if page.name in WITH_ARCHIVE:
        shutil.copytree(request.getfixturevalue("archive"), tmp_path, dirs_exist_ok=True)
    names, bucket = {}, BUCKET
    for language, text in blocks(page):
        for arguments in commands(text):
            build_parser().parse_args(arguments)
        if language in ("bash", "sh"):
            for line in text.replace("\\\n", " ").splitlines():
                assert re.match("|".join(["hsiscale ", "#", "$", *OTHER_PROGRAMS]), line), line
        if any(words in text for words in NOT_RUN):
            continue
        if any(BUCKET in word for arguments in commands(text) for word in arguments):
            bucket = request.getfixturevalue("s3") + "/"
        with worker_in_this_process():
            for arguments in commands(text):
                run_command(arguments, cli, bucket)
        if language == "python":
            for name in re.findall(r'"(.+?)"', text):
                given(name, tmp_path)
            exec(compile(text, page.name, "exec"), names)
            pyplot.close("all")
        elif language == "yaml":
            use_yaml(text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_page_and_its_heading(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def unnamed(names, *pages):
    text = "".join((REPOSITORY / "docs" / page).read_text("utf-8") for page in pages)
    code = " ".join(re.findall(r"`+([^`]+)`+", text))
    return sorted(each for each in names if not re.search(rf"(?<![\w-]){each}(?![\w-])", code))


def test_the_reference_names_every_command_option_key_and_function():
    options = {each for name in COMMANDS for each in command_parser(name)._option_string_actions}
    keys = {each.name for each in (*fields(Settings), *fields(SiteSettings))} - {"usual"}
    methods = [name for name in vars(Accessor) if not name.startswith("_")]
    assert unnamed({*options, *COMMANDS, *hsiscale.__all__} - {"-h"}, "reference.md") == []
    assert unnamed(keys, "nightly.md") == []
    assert unnamed(methods, "reference.md") == []
    assert unnamed(SETTINGS, "reference.md") == []
    assert (
        unnamed((name for name in RECIPES if name != RECIPES[name].network), "reference.md") == []
    )
