import os
import signal
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

REPOSITORY = Path(__file__).parents[1]


def unavailable(reason):
    """Skip a test that this machine can't run. CI must run them all."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and tools beside the repository."""
    folder = REPOSITORY.parent / "shared"
    if not folder.is_dir():
        unavailable("needs the real data in ../shared")
    return folder


@pytest.fixture(scope="session")
def farm(tmp_path_factory):
    """A small simulated farm as files, its cube, and a briefly trained model of each recipe."""
    from tests.farm import Farm

    return Farm(tmp_path_factory.mktemp("farm"))


@pytest.fixture
def cli(capsys):
    """Run a command in this process. Returns its exit status, output and messages."""
    from hsiscale.cli import main

    def run(*arguments):
        capsys.readouterr()
        handler = signal.getsignal(signal.SIGTERM)
        try:
            status = main([str(each) for each in arguments])
        finally:
            signal.signal(signal.SIGTERM, handler)
        return Ran(status, *capsys.readouterr())

    return run


class Ran(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def no_outside_cluster(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
