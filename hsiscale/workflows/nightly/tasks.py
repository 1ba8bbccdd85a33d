"""What passes between a night's driver and its worker. The driver imports nothing heavy."""

import importlib
from dataclasses import dataclass
from typing import Any

from hsiscale.engines import Placement
from hsiscale.location import Location
from hsiscale.workflows.nightly.inbox import Arrival
from hsiscale.workflows.nightly.settings import SiteSettings


@dataclass(frozen=True)
class Facts:
    """`identity` names a strip's date and footprint, and `content` the bytes of its files."""

    acquired: str
    acquired_from: str
    identity: str
    content: str


@dataclass(frozen=True)
class Job:
    """Mapping one strip into `folder`. It has no `arrival` if its source is a kept cube."""

    flight: str
    inbox: Location
    arrival: Arrival | None
    source: Location
    facts: Facts
    site: SiteSettings
    placement: Placement
    folder: Location
    cube: Location | None

    @property
    def signature(self) -> str:
        return self.arrival.signature if self.arrival else self.facts.content


def in_mapping(function: str, *arguments: Any) -> Any:
    """Call a function of `mapping`, which only the worker imports."""
    module = importlib.import_module("hsiscale.workflows.nightly.mapping")
    return getattr(module, function)(*arguments)
