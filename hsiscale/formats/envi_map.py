"""Where an ENVI scene lies: `map info` and the keys that go with it."""

import math
import re

from affine import Affine
from pyproj import CRS
from pyproj.crs import ProjectedCRS
from pyproj.crs.coordinate_operation import UTMConversion

from hsiscale.errors import InputError
from hsiscale.formats import placement
from hsiscale.formats.envi_header import Header
from hsiscale.formats.placement import Unplaceable
from hsiscale.grid import Grid

# ENVI's names for datums, in lower case without punctuation, and their geographic EPSG codes.
_DATUMS = {
    "d?wgs(19)?84|worldgeodeticsystem1984": 4326,
    "wgs(19)?72": 4322,
    "northamerican?1983|nad83": 4269,
    "northamerican?1927|nad27": 4267,
    "etrs(19)?89|europeanterrestrialreferencesystem1989": 4258,
    "european1950|ed50": 4230,
    "geocentricdatumofaustralia1994|gda94": 4283,
    "gda2020": 7844,
    "australiangeodetic1984": 4203,
    "sirgas2000": 4674,
    "sad69(brazil)?|southamerican1969": 4618,
    "ordnancesurveyofgreatbritain36": 4277,
    "cgcs2000|china2000": 4490,
}
_METRES = {
    "meters": 1.0, "metres": 1.0, "meter": 1.0, "m": 1.0, "km": 1e3, "kilometers": 1e3,
    "centimeters": 0.01, "millimeters": 0.001, "feet": 0.3048, "usfeet": 1200 / 3937,
    "yards": 0.9144, "miles": 1609.344, "nauticalmiles": 1852.0,
}  # fmt: skip
_DEGREES = {"degrees": 1.0, "minutes": 1 / 60, "seconds": 1 / 3600, "radians": math.degrees(1)}
_SETTING = re.compile(r"(units|rotation)\b\s*=?\s*(.*)", re.IGNORECASE | re.DOTALL)


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _split(items: list[str]) -> tuple[list[str], dict[str, str]]:
    """Positional items, and the named ones. Resonon leaves out the equals sign."""
    matches = [(item, _SETTING.fullmatch(item)) for item in items]
    named = {match[1].lower(): match[2] for _, match in matches if match}
    return [item for item, match in matches if not match], named


def read_grid(header: Header, height: int, width: int) -> Grid:
    """`x start` and `y start` play no part: a subset's `map info` is already its own."""
    location, shape = header.location, (height, width)
    if "map info" in header:
        return _from_map_info(header, height, width)
    if points := header.numbers("geo points"):
        if len(points) % 4:
            raise Unplaceable(location, "`geo points` is not in groups of four")
        groups = zip(*(points[first::4] for first in range(4)), strict=True)
        corners = [(col - 1, row - 1, lon, lat) for col, row, lat, lon in groups]
        transform = placement.fit_control_points(location, corners)
        return placement.placed(location, shape, transform, CRS(4326).to_wkt())
    if "rpc info" in header:
        raise placement.unrectified(location, "`rpc info`")
    sizes, named = _split(header.items("pixel size"))
    metres = _METRES.get(_plain(named.get("units", "")))
    if len(sizes) == 2 and metres:
        area = math.prod(header.to_number("pixel size", size) * metres for size in sizes)
        return Grid(height, width, pixel_size_m=math.sqrt(area) if 0 < area < 1e12 else None)
    return Grid(height, width)


def _from_map_info(header: Header, height: int, width: int) -> Grid:
    items, named = _split(header.items("map info"))
    if len(items) < 7:
        raise Unplaceable(header.location, "`map info` has fewer than 7 items")
    if any("=" in item for item in items):
        raise Unplaceable(header.location, "`map info` has a setting besides units and rotation")
    if "pseudo" in items[0].lower() and "mercator" not in items[0].lower():
        raise placement.unrectified(header.location, "a pseudo projection in `map info`")
    col, row, x, y, across, down = (header.to_number("map info", word) for word in items[1:7])
    angle = header.to_number("map info", named.get("rotation", "0"))
    crs_wkt = _crs(header, items, y)
    if named == {"rotation": "180"} and "coordinate system string" in header:
        angle, down = 0, -down  # exactly how GDAL spells a south-up grid, which is a mirror image
    # The tie point counts from (1, 1) at the first pixel's outer corner.
    transform = (
        Affine.scale(_unit_factor(header, named.get("units"), crs_wkt))
        @ Affine.translation(x, y)
        @ Affine.rotation(angle)
        @ Affine.scale(across, -down)
        @ Affine.translation(1 - col, 1 - row)
    )
    return placement.placed(header.location, (height, width), transform, crs_wkt)


def _unit_factor(header: Header, unit: str | None, crs_wkt: str | None) -> float:
    """What turns the numbers of `map info` into the unit of the CRS."""
    if unit is None or crs_wkt is None:
        return 1.0
    crs, name = CRS(crs_wkt), _plain(unit)
    own = crs.axis_info[0].unit_conversion_factor
    if crs.is_geographic and name in ("meters", *_DEGREES):  # some writers always say meters
        factor = math.radians(_DEGREES.get(name, 1.0)) / own
    elif not crs.is_geographic and name in _METRES:
        factor = _METRES[name] / own
    else:
        raise Unplaceable(header.location, f"`map info` has units={unit[:40]!r}, unlike its CRS")
    # "Feet" stands for the survey foot too.
    return 1.0 if math.isclose(factor, 1, rel_tol=1e-5) else factor


def _crs(header: Header, items: list[str], northing: float) -> str | None:
    name = _plain(items[0])
    if text := header.text("coordinate system string"):
        wkt = placement.standard_wkt(header.location, text)
        zone = CRS(wkt).utm_zone
        if name == "utm" and len(items) > 8 and zone not in (None, _zone(header, items, northing)):
            raise Unplaceable(
                header.location, "`map info` and `coordinate system string` name different zones"
            )
        return wkt
    if name in ("arbitrary", "unknown", "pixelbased"):
        return None
    if name.startswith("geographic"):
        return CRS(_datum(header, items[7:])).to_wkt()
    if name != "utm":
        return placement.standard_wkt(header.location, _projection_by_gdal(header, items))
    zone, datum = _zone(header, items, northing), _datum(header, items[9:])
    if datum == 4326:
        return CRS((32600 if zone[-1] == "N" else 32700) + int(zone[:-1])).to_wkt()
    crs = ProjectedCRS(UTMConversion(zone[:-1], zone[-1]), geodetic_crs=CRS(datum))
    return placement.standard_wkt(header.location, crs.to_wkt())


def _zone(header: Header, items: list[str], northing: float) -> str:
    """Such as `32N`. Resonon gives the letter of the latitude band in place of North or South."""
    number, side = [*items, "", ""][7:9]
    side, zone = side.upper(), re.fullmatch(r"0?([1-9]|[1-5][0-9]|60)(\.0*)?", number)
    if not (zone and re.fullmatch(r"NORTH|SOUTH|[C-HJ-NP-X]", side)):
        raise Unplaceable(header.location, "`map info` lacks a UTM zone with North or South")
    # Band S spans 32° to 40° north. In the south, those northings are almost all ocean.
    in_band_s = 3.54e6 < northing < 4.44e6
    south = side == "SOUTH" or side < "N" or (side == "S" and not in_band_s)
    return zone[1] + ("S" if south else "N")


def _datum(header: Header, names: list[str]) -> int:
    """Drones fly by GPS, so no datum means WGS 84."""
    if not any(names):
        return 4326
    for pattern, code in _DATUMS.items():
        if re.fullmatch(pattern, _plain(names[0])):
            return code
    raise _needs_wkt(header, f"the datum {names[0][:40]!r}")


def _needs_wkt(header: Header, what: str) -> InputError:
    cause = f"{what} in `map info` is not known"
    return Unplaceable(header.location, cause, "Add a `coordinate system string` to the header")


def _projection_by_gdal(header: Header, items: list[str]) -> str:
    """GDAL knows ENVI's projection codes and state plane zones. It sees only a one-pixel copy."""
    import rasterio
    from rasterio.io import MemoryFile

    def listed(words: list[str]) -> str:
        return ", ".join(re.sub(r"[^\w .+()/'-]", "", word[:80], flags=re.A) for word in words[:30])

    text = (
        "ENVI\nsamples = 1\nlines = 1\nbands = 1\ndata type = 1\ninterleave = bsq\n"
        f"map info = {{{listed([items[0], *'1 1 9 9 1 1'.split(), *items[7:]])}}}\n"  # noqa: SIM905
    )
    if parameters := _split(header.items("projection info"))[0]:
        text += f"projection info = {{{listed(parameters)}}}\n"
    with rasterio.Env(GDAL_PAM_ENABLED="NO"), MemoryFile(bytes(8), filename="a.img") as data:
        folder = data.name.split("/")[2]
        with MemoryFile(text.encode(), dirname=folder, filename="a.hdr"):
            try:
                with data.open(driver="ENVI") as dataset:
                    crs = dataset.crs
            except (rasterio.errors.RasterioError, rasterio.errors.CRSError):
                crs = None
    if not (crs and crs.is_projected):
        raise _needs_wkt(header, f"the projection {items[0][:40]!r}")
    return str(crs.to_wkt())
