"""A trained model: all that segmenting needs, and all that is known about it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsiscale.bands import Bands
from hsiscale.classes import ClassTable
from hsiscale.features.per_pixel import Normaliser
from hsiscale.inference.alignment import Reference
from hsiscale.inference.familiarity import Familiarity
from hsiscale.models.base import Network


@dataclass(frozen=True, eq=False)
class Model:
    """`network_name` and `shape` rebuild the network. `resolution_m` is the least and greatest
    ground resolution trained on. `trained_points` is a sample of the labelled pixels, as (cube,
    row, column). `training` is JSON: the recipe, seed, cubes, validation figures and costs."""

    network: Network
    network_name: str
    shape: dict[str, Any]
    bands: Bands
    classes: ClassTable
    resolution_m: tuple[float, float] | None
    normaliser: Normaliser
    reference: Reference
    familiarity: Familiarity
    temperature: float
    trained_points: NDArray[np.int32]
    training: dict[str, Any]
    fingerprint: str = ""

    @cached_property
    def to_features(self) -> Normaliser:
        """From physical values on the model's bands to the output of the network's front."""
        return through_front(self.normaliser, self.network)


def through_front(normaliser: Normaliser, network: Network) -> Normaliser:
    front = network.front_as_matrix(len(normaliser.basis.offset))
    return replace(normaliser, basis=normaliser.basis.then(front), rectified=network.rectified)
