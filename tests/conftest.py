import os
from pathlib import Path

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
