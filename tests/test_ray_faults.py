"""What the Ray engine does about crashes, stalls and errors, on a real Ray with a pretended GPU."""

import os
import signal
import time
from functools import partial
from unittest import mock

import psutil
import pytest

from hsiscale.engines import Placement, start_engine
from hsiscale.errors import HsiscaleError, InputError, StorageError
from hsiscale.location import Location


@pytest.fixture(scope="module", autouse=True)
def embedded():
    pretence = {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1, "CPU": 2}'}
    with mock.patch.dict(os.environ, pretence), start_engine(Placement("ray")):
        yield


@pytest.fixture
def engine():
    with start_engine(Placement("ray")) as running:
        yield running


def has_ended(pid):
    try:
        return psutil.Process(pid).status() in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("on_device", [False, True])
def test_many_small_maps_share_warm_workers(engine, on_device):
    def where(item):
        return item, os.getpid(), os.environ.get("CUDA_VISIBLE_DEVICES") == "0"

    pids = set()
    for count in (1, 2, 3, 50, 0, 1, 2, 3, 2, 1):
        outcomes = list(engine.map(where, range(count), on_device=on_device))
        assert sorted(item for item, _, _ in outcomes) == list(range(count))
        assert all(has_gpu == on_device for _, _, has_gpu in outcomes)
        pids |= {pid for _, pid, _ in outcomes}
    assert len(pids) <= 4


@pytest.mark.parametrize("deaths", [1, 99])
def test_a_crash_is_retried_quietly_but_not_for_ever(engine, tmp_path, deaths, capfd):
    def crash(item):
        if item == 3 and len(list(tmp_path.iterdir())) < deaths:
            (tmp_path / str(os.getpid())).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return item

    if deaths == 1:
        assert sorted(engine.map(crash, range(20))) == list(range(20))
    else:
        with pytest.raises(HsiscaleError, match="Task 4 killed its worker 3 times"):
            list(engine.map(crash, range(20)))
        assert len(list(tmp_path.iterdir())) == 3
    assert tuple(capfd.readouterr()) == ("", "")


def test_a_stuck_task_is_ended_and_the_next_map_runs(engine, tmp_path, monkeypatch):
    def freeze(item):
        (tmp_path / "pid").write_text(str(os.getpid()))
        os.kill(os.getpid(), signal.SIGSTOP)

    assert list(engine.map(str, [1])) == ["1"]
    with monkeypatch.context() as patch, pytest.raises(HsiscaleError, match="stuck"):
        patch.setattr("hsiscale.engines.ray.SECONDS_FOR_AN_ITEM", 2)
        list(engine.map(freeze, [1]))
    assert has_ended(int((tmp_path / "pid").read_text()))
    assert list(engine.map(str, [2])) == ["2"]


def test_a_long_task_has_no_time_limit(engine, monkeypatch):
    monkeypatch.setattr("hsiscale.engines.ray.SECONDS_FOR_AN_ITEM", 0)
    assert list(engine.map(time.sleep, [1.5], long=True)) == [None]


@pytest.mark.parametrize(
    ("error", "raised"), [(InputError("bad"), InputError), (KeyError("bad"), RuntimeError)]
)
def test_nothing_writes_after_an_error(engine, tmp_path, error, raised):
    def write(item):
        if item == 0:
            while not list(tmp_path.iterdir()):
                time.sleep(0.01)
            raise error
        while True:
            (tmp_path / f"{os.getpid()}-{time.time_ns()}").touch()
            time.sleep(0.02)

    with pytest.raises(raised, match="bad"):
        list(engine.map(write, range(100)))
    written = set(tmp_path.iterdir())
    assert all(has_ended(int(each.name.split("-")[0])) for each in written)
    assert len(list(engine.map(str, range(9)))) == 9
    assert set(tmp_path.iterdir()) == written


def test_a_cluster_with_no_free_worker_is_not_awaited_for_ever(engine, monkeypatch, tmp_path):
    import ray

    monkeypatch.setattr("hsiscale.engines.ray.SECONDS_TO_WAIT_FOR_WORKERS", 1)
    taken = ray.util.placement_group([{"GPU": 1}])
    assert taken.wait(60)
    with pytest.raises(HsiscaleError, match="no free GPU worker"):
        list(engine.map(Location.of(tmp_path / "late").write, [b""], on_device=True))
    ray.util.remove_placement_group(taken)
    monkeypatch.undo()
    assert list(engine.map(str, [1], on_device=True)) == ["1"]
    assert not list(tmp_path.iterdir())


def test_more_training_workers_than_gpus_are_refused():
    with start_engine(Placement("ray", 2)) as engine, pytest.raises(InputError, match="only 1 GPU"):
        engine.run_training(print)


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "words"), [("outage", "^No S3$"), ("death", "worker died")])
def test_training_that_keeps_failing_ends_plainly(monkeypatch, fault, words):
    def fail(how):
        if how == "death":
            os.kill(os.getpid(), signal.SIGKILL)
        raise StorageError("No S3")

    monkeypatch.setattr("hsiscale.engines.ray_training._RESTARTS", 0)
    with (
        start_engine(Placement("ray", 1, "cpu")) as engine,
        pytest.raises(HsiscaleError, match=words),
    ):
        engine.run_training(partial(fail, fault))
