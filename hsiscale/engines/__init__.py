"""Engines place work on cores and machines. They never change what it computes."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass

from hsiscale.engines.base import Engine
from hsiscale.errors import InputError

ENGINES = ("auto", "local", "ray")
DEVICES = ("auto", "cpu", "cuda")


@dataclass(frozen=True)
class Placement:
    """Where a command runs. With no `workers`, it takes all the cores or GPUs that it finds."""

    engine: str = "auto"
    workers: int | None = None
    device: str = "auto"

    def __post_init__(self) -> None:
        for name, choices in (("engine", ENGINES), ("device", DEVICES)):
            if getattr(self, name) not in choices:
                raise InputError(
                    f"There is no {name} {getattr(self, name)!r}. Choose from {', '.join(choices)}."
                )
        if self.workers is not None and self.workers < 1:
            raise InputError(f"--workers is {self.workers}, but must be at least 1.")


@contextlib.contextmanager
def start_engine(placement: Placement) -> Iterator[Engine]:
    if placement.engine == "ray" or (placement.engine == "auto" and os.environ.get("RAY_ADDRESS")):
        from hsiscale.engines.ray_session import ray_session

        with ray_session():
            from hsiscale.engines.ray import RayEngine

            yield RayEngine(placement.workers, placement.device)
    else:
        from hsiscale.engines.local import LocalEngine

        yield LocalEngine(placement.workers, placement.device)
