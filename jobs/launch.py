"""Lets a job find hsiscale and its libraries, however the cluster's head was started."""

import importlib.util
import os
import sys
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]


def launch(script: str) -> None:
    # `ray job submit jobs/NAME.py` runs the first python3 on the head's PATH.
    environment = REPOSITORY / ".venv"
    python = environment / "bin" / "python"
    has_ray = importlib.util.find_spec("ray") is not None
    if not has_ray and python.exists() and Path(sys.prefix) != environment:
        os.execv(python, [str(python), *sys.argv])
    sys.path.insert(0, str(REPOSITORY))
    from hsiscale.cli.job import run_job

    sys.exit(run_job(script))
