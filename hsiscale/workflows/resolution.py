"""A network knows texture and fields at one scale, so another ground resolution is refused."""

from hsiscale.errors import InputError
from hsiscale.grid import Grid

LARGEST_RATIO = 2.5


def ground_resolution_m(grid: Grid) -> float | None:
    if not grid.georeferenced:  # spares the import of PROJ
        return grid.pixel_size_m
    from hsiscale.geodesy import resolution_m

    return resolution_m(grid)


def check_resolution(
    grid: Grid, name: str, known_m: tuple[float, float] | None, known_from: str
) -> None:
    resolution = ground_resolution_m(grid) if known_m else None
    if resolution is None or known_m is None:
        return
    finest, coarsest = known_m
    if not finest / LARGEST_RATIO <= resolution <= coarsest * LARGEST_RATIO:
        span = " to ".join(dict.fromkeys(f"{each:.3g}" for each in known_m))
        raise InputError(
            f"{name} has a ground resolution of {resolution:.3g} m, but {known_from} has {span} m. "
            "Resample it, or accept the difference with --any-resolution."
        )
