"""Which array of a file is wanted, and which of its axes are rows, columns and bands."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from hsiscale.errors import InputError
from hsiscale.formats.scene import PixelReader, Request
from hsiscale.grid import Window
from hsiscale.location import Location

# The array's axes that hold y, x and band. An image has no band axis.
Axes = tuple[int, int, int | None]

# Hardly any camera has more bands than this, and most scenes are wider.
_MANY_BANDS = 1024


def spell(shape: Sequence[int]) -> str:
    return " × ".join(map(str, shape)) or "a single value"


def may_be_cube(shape: Sequence[int]) -> bool:
    """Images and colour pictures are not cubes."""
    sizes = [size for size in shape if size != 1]
    return len(sizes) > 3 or (len(sizes) == 3 and sizes[2] > 3)


def choose_variable(
    location: Location, shapes: Mapping[str, Sequence[int]], request: Request, usual: str = ""
) -> str:
    """The variable that was asked for, or the `usual` one, or the only one of a fitting shape."""
    rank, kind = (2, "image") if request.single_band else (3, "cube")
    fitting = [name for name, shape in shapes.items() if sum(n > 1 for n in shape) == rank]
    fitting = fitting or [name for name, shape in shapes.items() if len(shape) >= rank]
    listed = list(shapes) if request.variable or not fitting else fitting
    listing = ", ".join(f"{name} ({spell(shapes[name])})" for name in listed[:12]) or "no array"
    if request.variable is not None:
        if request.variable not in shapes:
            raise InputError(
                f"{location} has no numeric variable {request.variable!r}. "
                f"It holds {listing}: name one with {request.variable_flag}."
            )
        return request.variable
    if usual in fitting:
        return usual
    if not fitting:
        raise InputError(f"{location} holds no {kind} with {rank} axes, only {listing}.")
    if len(fitting) > 1:
        raise InputError(
            f"{location} holds several {kind}s: {listing}. Choose with {request.variable_flag}."
        )
    return fitting[0]


def with_bands_at(axis: int, axes: Sequence[int] = (0, 1, 2)) -> Axes:
    y, x = (other for other in axes if other != axes[axis])
    return y, x, axes[axis]


def unnamed_axes(
    location: Location,
    shape: Sequence[int],
    request: Request,
    reader: Callable[[Axes], PixelReader],
) -> Axes:
    """Bands come last by custom. Where the shape or the values speak against that, ask."""
    axes = list(range(len(shape)))
    rank = 2 if request.single_band else 3
    for axis in sorted(axes, reverse=request.single_band):
        if len(axes) > rank and shape[axis] == 1:
            axes.remove(axis)
    if len(axes) != rank:
        wanted = "(y, x) image" if request.single_band else "(y, x, band) cube"
        raise InputError(f"{location} holds an array of {spell(shape)}. Give a {wanted}.")
    if request.single_band:
        return axes[0], axes[1], None
    if request.band_axis is not None:
        return with_bands_at(request.band_axis, axes)
    sizes = [shape[axis] for axis in axes]
    if request.band_count is not None and sizes.count(request.band_count) == 1:
        return with_bands_at(sizes.index(request.band_count), axes)
    customary = with_bands_at(2, axes)
    if 0 in sizes:
        return customary
    likeliest = None if sizes[2] > _MANY_BANDS else _spectral_axis(reader(customary), sizes)
    odd_shape = sizes[0] != sizes[1] == sizes[2] or sizes[2] > max(_MANY_BANDS, min(sizes[:2]))
    if likeliest == 2 or (likeliest is None and not odd_shape):
        return customary
    raise InputError(
        f"{location} holds an array of {spell(sizes)}, whose bands may not come last. Say which "
        "axis holds them: --band-axis 0 for (band, y, x), 1 for (y, band, x), 2 for (y, x, band)."
    )


def _spectral_axis(read: PixelReader, sizes: Sequence[int]) -> int | None:
    """The axis that clearly holds spectra, judged from the middle of the array.

    Spectra of the ground are alike, so their mean explains most of the variance. It is also a
    curve that rises and falls, unlike the ramp of a shadow or the steps between fields.
    """
    height, width = min(sizes[0], 96), min(sizes[1], 96)
    window = Window((sizes[0] - height) // 2, (sizes[1] - width) // 2, height, width)
    with np.errstate(all="ignore"):
        sample = np.nan_to_num(read(window).astype(np.float32), posinf=0, neginf=0).clip(0, 1e12)
        profiles = [sample.mean(tuple({0, 1, 2} - {axis})) for axis in range(3)]
        shares = [float(profile.var() / sample.var()) for profile in profiles]
    best = int(np.argmax(shares))
    if not (shares[best] > 0.4 and shares[best] > 4 * sorted(shares)[1]):
        return None
    if best == 2:
        return best
    steps = np.diff(profiles[best])
    curved = min((steps > 0).mean(), (steps < 0).mean()) > 0.1
    spread_out = np.median(np.abs(steps)) > 0.1 * np.abs(steps).mean()
    return best if curved and spread_out else None
