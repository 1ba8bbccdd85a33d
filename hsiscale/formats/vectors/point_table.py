"""Points as the rows of a CSV table, in degrees."""

import math

import shapely

from hsiscale.errors import InputError
from hsiscale.formats.overlay import LON_LAT, could_be_degrees
from hsiscale.formats.tables import heading_key, read_text, readings_of
from hsiscale.formats.vectors.features import Table, columns_of
from hsiscale.location import Location

# Best first, without spaces or punctuation. QGIS writes X and Y.
_HEADINGS = (("longitude", "lon", "long", "lng", "x"), ("latitude", "lat", "y"))


def read_point_table(location: Location) -> Table:
    for rows in readings_of(location, read_text(location, "table of points", "strict")):
        for position, (_, headings) in enumerate(rows):
            keys = list(map(heading_key, headings))
            axes = [next((keys.index(n) for n in names if n in keys), -1) for names in _HEADINGS]
            if -1 not in axes:
                body = [row for row in rows[position + 1 :] if row[1] != headings]
                points = [_point(location, *row, axes, len(headings)) for row in body]
                records = [dict(zip(headings, cells, strict=False)) for _, cells in body]
                return Table(points, columns_of(records), LON_LAT)
    raise InputError(
        f"{location} has no row of headings with a longitude and a latitude. "
        "Start the table with longitude,latitude,reference."
    )


def _point(
    location: Location, line: int, cells: list[str], axes: list[int], width: int
) -> shapely.Point:
    if any(cells[width:]):
        raise InputError(
            f"{location}, line {line} has more cells than the table has columns. "
            "Put quotes around a name or number that holds a comma."
        )
    texts = [cells[axis] if axis < len(cells) else "" for axis in axes]
    try:
        lon, lat = (float(each.replace(",", ".").replace("\u2212", "-")) for each in texts)
    except ValueError:
        lon = lat = math.nan
    if not could_be_degrees((lon, lat, lon, lat)):
        raise InputError(
            f"{location}, line {line}: {texts[0][:20]!r}, {texts[1][:20]!r} is not a longitude and "
            "a latitude. Give decimal degrees (WGS 84), such as 9.001234, or remove the row."
        )
    return shapely.Point(lon, lat)
