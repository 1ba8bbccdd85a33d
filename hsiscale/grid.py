"""Windows, tilings and georeferencing, as pure arithmetic.

A *window* is a rectangle of pixels, and may reach beyond its scene. A *tile* is one window of a
tiling, in which every pixel lies in exactly one tile. A *halo* is the ground around a window that
is read with it, so that its edge pixels see their real neighbours.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self, overload

from affine import Affine

# The side of a cube's chunks and of a training patch, in pixels.
PATCH = 96


def moved(transform: Affine, x: Any, y: Any) -> tuple[Any, Any]:
    """`transform @ (x, y)` for arrays, which affine's types don't admit."""
    return transform @ (x, y)


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


@dataclass(frozen=True, order=True)
class Window:
    row: int
    col: int
    height: int
    width: int

    def __post_init__(self) -> None:
        if self.height < 0 or self.width < 0:
            raise ValueError(f"{self} has a negative size")

    @property
    def bottom(self) -> int:
        return self.row + self.height

    @property
    def right(self) -> int:
        return self.col + self.width

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def pixels(self) -> int:
        return self.height * self.width

    @property
    def slices(self) -> tuple[slice, slice]:
        if self.row < 0 or self.col < 0:
            raise ValueError(f"{self} starts outside its array")
        return slice(self.row, self.bottom), slice(self.col, self.right)

    def within(self, outer: "Window") -> tuple[slice, slice]:
        """Where this window lies in an array that holds `outer`."""
        return Window(self.row - outer.row, self.col - outer.col, *self.shape).slices

    def holds(self, rows: Any, cols: Any) -> Any:
        """Which of the pixels at `rows` and `cols` lie in this window."""
        return (self.row <= rows) & (rows < self.bottom) & (self.col <= cols) & (cols < self.right)

    def grown(self, halo: int) -> "Window":
        return Window(
            self.row - halo, self.col - halo, self.height + 2 * halo, self.width + 2 * halo
        )

    def aligned(self, multiple: int) -> "Window":
        """The smallest window around this one whose edges lie on multiples of `multiple`."""
        row, col = self.row // multiple * multiple, self.col // multiple * multiple
        bottom, right = round_up(self.bottom, multiple), round_up(self.right, multiple)
        return Window(row, col, bottom - row, right - col)

    def around(self, inner: "Window") -> list["Window"]:
        """The parts of this window that `inner`, which lies within it, leaves uncovered."""
        if not inner.pixels:
            return [self]
        parts = [
            Window(self.row, self.col, inner.row - self.row, self.width),
            Window(inner.bottom, self.col, self.bottom - inner.bottom, self.width),
            Window(inner.row, self.col, inner.height, inner.col - self.col),
            Window(inner.row, inner.right, inner.height, self.right - inner.right),
        ]
        return [part for part in parts if part.pixels]

    def subsampled(self, step: int) -> "Window":
        """This window in an image that keeps only the rows and columns that `step` divides."""
        row, col, bottom, right = (
            -(-edge // step) for edge in (self.row, self.col, self.bottom, self.right)
        )
        return Window(row, col, bottom - row, right - col)

    def every(self, step: int) -> tuple[slice, slice]:
        """Picks the pixels of `subsampled(step)` from an array that holds this window."""
        return slice(-self.row % step, None, step), slice(-self.col % step, None, step)

    def __and__(self, other: "Window") -> "Window":
        """The overlap, which has no pixels if there is none."""
        row, col = max(self.row, other.row), max(self.col, other.col)
        bottom, right = min(self.bottom, other.bottom), min(self.right, other.right)
        return Window(row, col, max(bottom - row, 0), max(right - col, 0))


class Tiling(Sequence[Window]):
    """The parts into which a lattice of `height` × `width` cells cuts `area`, row by row.

    The lattice starts at pixel (0, 0) wherever the area does, so parts line up with a store's
    chunks. Windows are worked out on demand: a million tiles take no more memory than one.
    """

    def __init__(self, area: Window, height: int, width: int | None = None) -> None:
        self.area, self.height, self.width = area, height, width or height
        self._tops = range(area.row - area.row % self.height, area.bottom, self.height)
        self._lefts = range(area.col - area.col % self.width, area.right, self.width)

    def __len__(self) -> int:
        return len(self._tops) * len(self._lefts) if self.area.pixels else 0

    @overload
    def __getitem__(self, index: int) -> Window: ...
    @overload
    def __getitem__(self, index: slice) -> list[Window]: ...
    def __getitem__(self, index: int | slice) -> Window | list[Window]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        down, across = divmod(range(len(self))[index], len(self._lefts))
        return Window(self._tops[down], self._lefts[across], self.height, self.width) & self.area

    def __iter__(self) -> Iterator[Window]:
        return map(self.__getitem__, range(len(self)))


@dataclass(frozen=True)
class Grid:
    """A scene's pixels and where they lie.

    `transform` maps (column, row) of pixel corners to map coordinates in `crs_wkt`.
    `pixel_size_m` is the ground resolution that a user gave for a scene with no CRS.
    """

    height: int
    width: int
    transform: Affine | None = None
    crs_wkt: str | None = None
    pixel_size_m: float | None = None

    @property
    def window(self) -> Window:
        return Window(0, 0, self.height, self.width)

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def georeferenced(self) -> bool:
        return self.transform is not None and self.crs_wkt is not None

    def same_pixels(self, other: "Grid") -> bool:
        """Whether the two can be laid over each other pixel for pixel."""
        if self.georeferenced and other.georeferenced:
            return (self.shape, self.transform) == (other.shape, other.transform)
        return self.shape == other.shape

    def part(self, window: Window) -> "Grid":
        """The grid of one window of this scene."""
        shift = Affine.translation(window.col, window.row)
        transform = None if self.transform is None else self.transform @ shift
        return Grid(window.height, window.width, transform, self.crs_wkt, self.pixel_size_m)

    def to_json(self) -> dict[str, Any]:
        transform = None if self.transform is None else list(self.transform)[:6]
        return {**vars(self), "transform": transform}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        transform = fields["transform"] and Affine(*fields["transform"])
        return cls(**{**fields, "transform": transform})
