"""A head and two workers that share only an S3 server. The last test takes a worker away."""

import threading
import time

import pytest

import hsiscale
from hsiscale.training.loop import SECONDS_BETWEEN_CHECKPOINTS
from tests.farm import assert_same_map, save_envi, scene
from tests.ray_cluster import BRIDGE, WORKERS, bridge, ray_cluster
from tests.s3_server import KEY, SECRET, Link, download, upload

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def link(s3_endpoint):
    with bridge(), Link(s3_endpoint, BRIDGE) as link:
        yield link
        link.shutdown()


@pytest.fixture(scope="module")
def cluster(link, tmp_path_factory):
    with ray_cluster(link.endpoint, hidden=tmp_path_factory.getbasetemp()) as machines:
        yield machines


def test_what_the_cluster_cannot_do_is_refused_with_the_cure(cluster, s3, farm, tmp_path):
    head, _ = cluster
    cube, model = upload(farm.cube, f"{s3}/cube"), upload(farm.model, f"{s3}/model")
    command = "segment", cube, "--model", model, "--out"
    ran = head.hsiscale(*command, f"{s3}/r", "--device", "cuda")
    assert (ran.returncode, "HSISCALE_MAX_GPUS" in ran.stdout) == (2, True), ran.stdout
    ran = head.hsiscale("ingest", cube, tmp_path / "copy")
    assert (ran.returncode, len(ran.stdout.splitlines())) == (2, 1), ran.stdout
    assert f"cannot see {tmp_path}" in ran.stdout and "s3://" in ran.stdout
    assert head.run("test", "-e", tmp_path).returncode == 1


def test_two_nodes_train_and_a_killed_worker_resumes(cluster, link, s3, farm, tmp_path):
    head, workers = cluster
    reports, readers = [], set()

    def kill_the_leader_after_a_checkpoint(client, method, path):
        if method == "GET" and path.endswith("/checkpoint"):
            readers.add(client)
        if method == "PUT" and path.endswith("/progress.json"):
            reports.append(client)
            if len(reports) == 1:
                time.sleep(SECONDS_BETWEEN_CHECKPOINTS)
            elif len(reports) == 2:
                processes = workers[client].processes()
                next(each for each in processes if "RayTrainWorker" in str(each.cmdline())).kill()

    link.watch = kill_the_leader_after_a_checkpoint
    cube = upload(farm.cube, f"{s3}/cube")
    ran = head.hsiscale("train", cube, "--model", f"{s3}/m", "--workers", 2, "--set", "steps=36")
    assert ran.returncode == 0, ran.stdout
    facts = hsiscale.info(f"{s3}/m")
    assert (facts["workers"], facts["validation"]["oa"] > 0.8) == (2, True)
    assert readers >= set(WORKERS)
    history = (download(f"{s3}/m", tmp_path) / "history.csv").read_text().splitlines()[1:]
    # Only the round in which the worker died was done twice.
    assert (history[-1].split(",")[0], len(reports)) == ("36", len(history) + 1)


def test_two_nodes_share_a_scene_and_one_may_die(cluster, link, s3, farm, tmp_path):
    head, workers = cluster
    source = save_envi(tmp_path / "in/scene.hdr", scene(570, 380)[0])
    upload(source.parent, s3)
    model = upload(farm.model, f"{s3}/model")
    tiles, both = dict.fromkeys(WORKERS, 0), threading.Event()

    def cut_a_nodes_power_in_its_third_tile(client, method, path):
        if client in tiles and method == "PUT" and "/crop/c/" in path:
            tiles[client] += 1
            if all(tiles.values()):
                both.set()
            both.wait(50)
            if client == WORKERS[1] and tiles[client] == 3:
                workers[client].power_off()

    link.watch = cut_a_nodes_power_in_its_third_tile
    ran = head.hsiscale(
        "segment", f"{s3}/scene.hdr", "--model", model, "--tile", 96, "--out", f"{s3}/r"
    )
    assert (ran.returncode, "Traceback" in ran.stdout) == (0, False), ran.stdout
    assert "(raylet)" not in ran.stdout, ran.stdout
    assert tiles == {WORKERS[0]: 22, WORKERS[1]: 3}
    alone = hsiscale.segment(source, farm.model, tmp_path / "alone")
    assert_same_map(download(f"{s3}/r", tmp_path / "r"), alone)
    for machine in (head, workers[WORKERS[0]]):
        assert machine.run("bash", "-c", f"grep -rlF -e {KEY} -e {SECRET} ~").returncode == 1
