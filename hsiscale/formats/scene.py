"""The one type that every cube format gives."""

from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import NDArray

from hsiscale.bands import Bands
from hsiscale.grid import PATCH, Grid, Window
from hsiscale.location import Location


class PixelReader(Protocol):
    """Reads windows of one scene. It pickles small, opens lazily, and threads may share it."""

    def __call__(self, window: Window) -> NDArray[Any]:
        """The stored values of a window that lies inside the scene, as (y, x, band).

        They are in native byte order, in any memory layout, and neither scaled nor masked. Memory
        use is a small multiple of the window's size. Damaged data raises `InputError`.
        """


@dataclass(frozen=True)
class Scene:
    """A cube that has been opened and checked, with none of its pixels read.

    `location` is what messages name, and `files` is all that its values and meaning come from.
    `acquired` is an ISO 8601 date or time. `read_shape` is the (height, width), in multiples of
    96, of the windows that are cheapest to read while keeping memory bounded.
    """

    location: Location
    files: tuple[Location, ...]
    format: str
    grid: Grid
    bands: Bands
    read: PixelReader
    acquired: str | None = None
    read_shape: tuple[int, int] = (PATCH, PATCH)


@dataclass(frozen=True)
class SceneOptions:
    """What a user says about a source, where the file is silent, ambiguous or wrong."""

    wavelengths: Location | None = None
    variable: str | None = None
    band_axis: int | None = None
    pixel_size_m: float | None = None
    date: str | None = None
