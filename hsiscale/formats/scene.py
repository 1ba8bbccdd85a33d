"""The one type that every cube format gives."""

from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from numpy.typing import NDArray

from hsiscale.bands import Bands
from hsiscale.grid import PATCH, Grid, Window
from hsiscale.location import Location

Categories = dict[int, tuple[str | None, str | None]]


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
    `acquired` is an ISO 8601 date or time, and `acquired_from` where it was found.
    `read_shape` is the (height, width), in multiples of
    96, of the windows that are cheapest to read while keeping memory bounded.
    `categories` maps the values of a classified image to their names and '#rrggbb' colours.
    `notes` are sentences for the user on what was left out or assumed.
    """

    location: Location
    files: tuple[Location, ...]
    format: str
    grid: Grid
    bands: Bands
    read: PixelReader
    acquired: str | None = None
    read_shape: tuple[int, int] = (PATCH, PATCH)
    categories: Categories = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    acquired_from: str = "header"


@dataclass(frozen=True)
class SceneOptions:
    """What a user says about a source, where the file is silent, ambiguous or wrong."""

    wavelengths: Location | None = None
    variable: str | None = None
    band_axis: int | None = None
    pixel_size_m: float | None = None
    date: str | None = None


@dataclass(frozen=True)
class Request:
    """What a format's `open_file` is asked for, once the options have been checked.

    `band_count` is the length of the user's wavelength list, which replaces the file's own.
    `unplaced` accepts a scene without its georeferencing, where that cannot be honoured.
    """

    single_band: bool = False
    variable: str | None = None
    band_axis: int | None = None
    band_count: int | None = None
    unplaced: bool = False

    @property
    def variable_flag(self) -> str:
        return "--label-variable" if self.single_band else "--variable"


def without_idle_scaling(bands: Bands) -> Bands:
    """Scaling that changes nothing becomes None, so that every format spells it alike."""
    gains = bands.gains if set(bands.gains or ()) - {1} else None
    return replace(bands, gains=gains, offsets=bands.offsets if any(bands.offsets or ()) else None)
