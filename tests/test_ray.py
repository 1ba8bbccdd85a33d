"""The Ray engine, on a real embedded Ray."""

import contextlib
import functools
import os
import shutil
import signal
import subprocess
import time

import numpy as np
import psutil
import pytest

import hsiscale
from hsiscale.engines import Placement, start_engine
from tests.farm import assert_same_map, crop, files_in, save_envi, save_npy, start
from tests.ray_head import end_with_children


class TestOnOneRay:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def embedded(cls):
        with start_engine(Placement("ray")):
            yield

    def test_both_engines_write_the_same_cube(self, farm, tmp_path):
        cube = hsiscale.ingest(farm.header, tmp_path / "c", labels=farm.labels, engine="ray")
        assert files_in(cube) == files_in(farm.cube)

    @pytest.mark.parametrize(("tile", "workers"), [(96, 2), (288, 1), (768, None)])
    def test_both_engines_give_the_same_map(self, farm, tmp_path, tile, workers):
        out = tmp_path / "r"
        hsiscale.segment(farm.cube, farm.model, out, engine="ray", tile=tile, workers=workers)
        assert_same_map(out, farm.result)

    def test_bad_input_found_by_a_worker_is_told_plainly(self, farm, tmp_path, cli):
        cube = shutil.copytree(farm.cube, tmp_path / "cube.zarr")
        (cube / "reflectance/c/0/0/0").unlink()
        ran = cli(
            "segment", cube, "--model", farm.model, "--out", tmp_path / "r", "--engine", "ray"
        )
        assert (ran.status, len(ran.err.splitlines())) == (2, 1), ran.err
        assert not list(tmp_path.glob("r*"))

    def test_two_workers_train_one_model(self, farm, tmp_path):
        settings = {"steps": 80}
        model = hsiscale.train(
            farm.cube, tmp_path / "m", settings=settings, engine="ray", workers=2
        )
        facts = hsiscale.info(model)
        assert facts["workers"] == 2
        assert facts["validation"]["pixels"] == hsiscale.info(farm.model)["validation"]["pixels"]
        assert (
            crop(hsiscale.segment(farm.cube, model, tmp_path / "r")) == farm.truth
        ).mean() > 0.98

    def test_one_patch_on_more_workers_than_cores_does_not_hang(self, farm, tmp_path):
        source = save_envi(tmp_path / "a.hdr", farm.values[:90, :90])
        labels = save_npy(tmp_path / "l.npy", farm.truth[:90, :90])
        cube = hsiscale.ingest(source, tmp_path / "c", labels=labels)
        common = {"recipe": "pca-fusion", "settings": {"epochs": 2, "batch_size": 2}}
        on_ray = hsiscale.train(cube, tmp_path / "ray", engine="ray", workers=3, **common)
        alone = hsiscale.train(cube, tmp_path / "alone", **common)
        # Idle workers add nothing to the global batch, so both runs see the same losses.
        ours, expected = (
            np.loadtxt(f"{each}/history.csv", delimiter=",", skiprows=1, usecols=3)
            for each in (on_ray, alone)
        )
        assert ours == pytest.approx(expected, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["Starting Ray", "Extracting"])
def test_ctrl_c_leaves_nothing_running(farm, tmp_path, moment):
    mark = str(tmp_path)

    def marked():
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("HSISCALE_TEST_MARK") == mark:
                    found.append(process)
        return found

    # Without this, Ray's process titles overwrite the environment that `marked` reads.
    environment = {**os.environ, "HSISCALE_TEST_MARK": mark, "SPT_NOENV": "1"}
    command = (
        "train",
        farm.cube,
        "--model",
        tmp_path / "m",
        "--engine",
        "ray",
        "--set",
        "steps=99999",
    )
    # A test run that a script put in the background ignores Ctrl-C, and would pass that on.
    heed_ctrl_c = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with start(*command, env=environment, preexec_fn=heed_ctrl_c) as process:
        assert any(moment in line for line in process.stderr)
        while len(marked()) < 3:
            time.sleep(0.05)
        if moment == "Extracting":
            while not list(tmp_path.glob("m.partial/*/progress.json")):
                assert process.poll() is None
                time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        try:
            _, messages = process.communicate(timeout=120)
        except subprocess.TimeoutExpired:
            end_with_children(process.pid)
            raise
    assert (process.returncode, "Traceback" in messages) == (130, False), messages
    assert psutil.wait_procs(marked(), timeout=5)[1] == []


@pytest.mark.slow
def test_a_killed_training_worker_resumes_from_the_checkpoint(farm, tmp_path):
    command = "train", farm.cube, "--model", tmp_path / "m", "--engine", "ray", "--workers", 2
    with start(*command, "--set", "steps=500") as process:
        while not list(tmp_path.glob("m.partial/*/checkpoint")):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.1)
        family = psutil.Process(process.pid).children(recursive=True)
        next(each for each in family if "RayTrainWorker" in " ".join(each.cmdline())).kill()
        _, messages = process.communicate(timeout=600)
    assert process.returncode == 0, messages
    steps = [line.split(",")[0] for line in (tmp_path / "m/history.csv").read_text().splitlines()]
    assert steps[-1] == "500" and len(steps) == len(set(steps))
