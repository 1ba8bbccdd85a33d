import os
import signal
import uuid
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

# Threads that spin while they wait make training many times slower on cores that are shared.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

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


@pytest.fixture(scope="session")
def s3_endpoint():
    from tests.s3_server import find_weed, s3_server

    if find_weed() is None:
        unavailable(
            "needs SeaweedFS: micromamba create -p .venv/seaweedfs -c conda-forge seaweedfs"
        )
    with s3_server() as endpoint:
        yield endpoint


@pytest.fixture
def s3(s3_endpoint, monkeypatch):
    """An empty `s3://bucket/prefix` on a real server, with the AWS_* variables that reach it."""
    from tests.s3_server import BUCKET, aws_environment

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in aws_environment(s3_endpoint).items():
        monkeypatch.setenv(name, value)
    return f"s3://{BUCKET}/{uuid.uuid4().hex[:12]}"


@pytest.fixture
def s3_link(s3, s3_endpoint, monkeypatch):
    """Sends `s3`'s requests through a link that the test can cut, with no retries."""
    from tests.s3_server import Link

    with Link(s3_endpoint) as link:
        monkeypatch.setenv("AWS_ENDPOINT_URL", link.endpoint)
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        yield link
        link.shutdown()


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
