"""The jobs, submitted to a real head, and the demo."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import hsiscale
from hsiscale.cli import command_parser
from hsiscale.cli.job import arguments_from
from tests.conftest import REPOSITORY, unavailable
from tests.farm import assert_same_map
from tests.ray_head import ray_head


def job_arguments(tmp_path, text):
    (tmp_path / "train.yaml").write_text(text, encoding="utf-8")
    parser = command_parser("train")
    return vars(parser.parse_args(arguments_from(tmp_path / "train.yaml", parser)))


def test_a_jobs_yaml_gives_the_commands_arguments(tmp_path):
    text = (
        "\ufeffcubes: [-a b.zarr, c]\r\nmodel: m\r\nset: {steps: 5}\r\nany-resolution: yes\r\nseed:"
    )
    arguments = job_arguments(tmp_path, text)
    assert arguments["cubes"] == ["-a b.zarr", "c"]
    assert (arguments["settings"], arguments["any_resolution"]) == (["steps=5"], True)
    assert (arguments["seed"], arguments["overwrite"]) == (0, False)


def test_a_jobs_yaml_keeps_names_as_typed(tmp_path):
    text = "cubes: [2024_06_30, 1.10, NO]\nmodel: 007\nseed: 010\nset: {a: [1, 2], b: 1e-3}"
    arguments = job_arguments(tmp_path, text)
    assert (arguments["cubes"], arguments["model"]) == (["2024_06_30", "1.10", "NO"], "007")
    assert (arguments["seed"], arguments["settings"]) == (10, ["a=[1, 2]", "b=1e-3"])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("cubes: a\nmodle: m", "Did you mean model"),
        ("cubes: a", "lacks the key 'model'"),
        ("cubes: a\nmodel: m\noverwrite: maybe", "true or false"),
        ("cubes: a\nmodel: [m, n]", "one value for model"),
        ("cubes: a\nmodel: m\nmodel: n", "line 3.*twice"),
        ("cubes: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("- a", "key: value"),
    ],
)
def test_a_mistake_in_a_jobs_yaml_is_named(tmp_path, text, words):
    with pytest.raises(hsiscale.InputError, match=words):
        job_arguments(tmp_path, text)


@pytest.mark.slow
def test_jobs_run_as_written_against_a_real_head_in_a_fresh_clone(farm, tmp_path):
    clone = tmp_path / "clone"
    subprocess.run(["git", "clone", "--quiet", REPOSITORY, clone], check=True)
    with ray_head(clone) as submit:
        for name, made in [("train", "model"), ("ingest", "cube.zarr"), ("segment", "result.zarr")]:
            ran = submit(f"jobs/{name}.py")
            assert ran.returncode == 0, ran.stdout + ran.stderr
            assert hsiscale.info(clone / "runs" / made)["classes"][13]["name"] == "Woods"
        general = "--working-dir", ".", "--", "python"
        ran = submit(
            *general,
            "jobs/train.py",
            farm.cube,
            "--model",
            tmp_path / "m",
            "--set",
            "steps=4",
            "--workers",
            2,
        )
        assert ran.returncode == 0, ran.stdout + ran.stderr
        submit(
            *general, "jobs/segment.py", farm.cube, "--model", farm.model, "--out", tmp_path / "r"
        )
    assert hsiscale.info(clone / "runs/model")["validation"]["oa"] > 0.8
    assert hsiscale.info(tmp_path / "m")["workers"] == 2
    assert_same_map(tmp_path / "r", farm.result)
    assert subprocess.check_output(["git", "status", "--porcelain"], cwd=clone) == b""


@pytest.mark.slow
def test_the_demo_prints_its_scores_and_a_query_that_runs(tmp_path):
    def run(*command):
        ran = subprocess.run(
            [sys.executable, *command], cwd=tmp_path, capture_output=True, text=True
        )
        assert (ran.returncode, "Warning" in ran.stderr) == (0, False), ran.stderr
        return ran.stdout

    printed = run("-m", "hsiscale", "demo")
    assert float(re.search(r"κ.* OA ([\d.]+)% +AA", printed)[1]) > 80
    assert (tmp_path / "hsiscale-demo/map.png").read_bytes().startswith(b"\x89PNG")
    assert "Soybean-mintill" in (tmp_path / "hsiscale-demo/report.html").read_text("utf-8")
    hectares = float(run("-c", "\n".join(printed.splitlines()[-3:])).split()[0])
    assert 50 < hectares < 300


def test_the_demo_keeps_out_of_a_folder_that_is_in_use(tmp_path, cli):
    (tmp_path / "README.txt").write_text("mine")
    assert cli("demo", tmp_path).status == 2
    assert (tmp_path / "README.txt").read_text() == "mine"


@pytest.mark.slow
def test_two_ray_train_workers_reach_90_percent_on_the_dase_split(shared, tmp_path):
    data = shared / "data/indian_pines"
    cube = hsiscale.ingest(data / "cube.npy", tmp_path / "c", labels=data / "dase_train.npy")
    model = hsiscale.train(cube, tmp_path / "m", engine="ray", workers=2)
    figures = hsiscale.evaluate(
        hsiscale.segment(cube, model, tmp_path / "r"), data / "dase_test.npy"
    )
    assert figures["pixels"] == np.count_nonzero(np.load(data / "dase_test.npy"))
    assert (figures["oa"] >= 0.9, figures["trained_share"]) == (True, 0), figures["oa"]


@pytest.mark.slow
def test_embedded_ray_keeps_to_loopback_without_the_wrappers_help(farm, shared, tmp_path):
    """The wrapper's network has only loopback, and strace shows what Ray tries there."""
    if not (shutil.which("strace") and shutil.which("ip") and os.geteuid() == 0):
        unavailable("needs root, iproute2 and strace")
    home, trace = tmp_path / "home", tmp_path / "trace"
    home.mkdir()
    script = f"""
import hsiscale, os, subprocess, sys
from hsiscale.engines import Placement, start_engine
with start_engine(Placement("ray")):
    import ray
    hsiscale.train({str(farm.cube)!r}, {str(tmp_path / "m")!r},
                   settings={{"steps": 4}}, engine="ray", workers=2)
    join = f"import ray; ray.init({{ray.get_runtime_context().gcs_address!r}})"
    stranger = {{**os.environ, "RAY_AUTH_TOKEN": "guess"}}
    print(subprocess.run([sys.executable, "-c", join], env=stranger, capture_output=True).stderr)
"""
    ran = subprocess.run(
        [shared / "tools/loopback", "env", "-i", f"HOME={home}", f"PATH={os.environ['PATH']}",
         "strace", "-f", "--seccomp-bpf", "-yy", "-e", "trace=connect,listen,sendto", "-o", trace,
         sys.executable, "-c", script],
        capture_output=True, text=True, timeout=900,
    )  # fmt: skip
    assert ran.returncode == 0, ran.stderr
    assert "Authentication" in ran.stdout
    calls = trace.read_text()
    listeners = set(re.findall(r"listen\(\d+<TCP(?:v6)?:\[(.*?):\d+\]>", calls))
    contacted = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"(.*?)"', calls))
    loopback = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert listeners and {each.strip("[]") for each in listeners} <= loopback
    assert contacted and contacted <= loopback
    assert not [each for each in home.rglob("*") if "ray" in each.name]
