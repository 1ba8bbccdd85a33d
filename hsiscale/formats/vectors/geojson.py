"""GeoJSON. It is parsed here because GDAL fetches any URL that a `crs` member links to."""

import json
import re
from pathlib import Path
from typing import Any

import shapely
from pyproj import CRS
from pyproj.exceptions import CRSError

from hsiscale.formats.overlay import LON_LAT, could_be_degrees
from hsiscale.formats.vectors.features import Table, columns_of


def read_geojson(path: Path) -> Table:
    """Raises ValueError, with the cause, for a file that isn't GeoJSON."""
    document = json.loads(path.read_bytes())
    features = _features(document)
    geometries, records = [], []
    for number, feature in enumerate(features, start=1):
        try:
            geometries.append(_geometry(feature["geometry"]))
            records.append({**(feature.get("properties") or {})})
        except (AttributeError, LookupError, TypeError, ValueError, shapely.errors.ShapelyError):
            raise ValueError(f"feature {number} is not a GeoJSON feature") from None
    if document.get("crs"):
        crs_wkt: str | None = _named_crs(document["crs"])
    else:
        # The standard says degrees, but scripts often write map coordinates and no `crs`.
        in_degrees = geometries and could_be_degrees(shapely.total_bounds(geometries))
        crs_wkt = LON_LAT if in_degrees else None
    return Table(geometries, columns_of(records), crs_wkt)


def _features(document: Any) -> list[Any]:
    kind = document.get("type") if isinstance(document, dict) else None
    if kind == "Feature":
        return [document]
    if kind == "FeatureCollection" and isinstance(document.get("features"), list):
        return document["features"]
    raise ValueError("it is not a GeoJSON Feature or FeatureCollection")


def _geometry(member: Any) -> shapely.Geometry | None:
    if not member:
        return None
    if member["type"] == "GeometryCollection":
        return shapely.GeometryCollection([_geometry(each) for each in member["geometries"]])
    coordinates = member["coordinates"]
    if not coordinates:
        return None
    match member["type"]:
        case "Polygon":
            return polygon_of(coordinates)
        case "MultiPolygon":
            return shapely.multipolygons([polygon_of(rings) for rings in coordinates])
        case "Point":
            return shapely.Point(coordinates[:2])
        case "MultiPoint":
            return shapely.MultiPoint([point[:2] for point in coordinates])
        case "LineString" | "MultiLineString":
            return None
    raise ValueError("unknown geometry")


def polygon_of(rings: list[Any]) -> shapely.Polygon:
    """A flat polygon from an outline and its holes, closed or not, even if they have no area."""
    if not rings or len(rings[0]) < 3:
        return shapely.Polygon()
    shell, *holes = ([point[:2] for point in ring] for ring in rings if len(ring) >= 3)
    return shapely.Polygon(shell, holes)


def _named_crs(member: Any) -> str:
    properties = member.get("properties") if isinstance(member, dict) else member
    name = properties
    if isinstance(properties, dict):
        name = properties.get("name") or properties.get("code")
    # Only registry codes: a PROJ string could name files to open.
    if re.fullmatch(r"[\w:./, -]+", str(name)):
        try:
            return CRS.from_user_input(name).to_wkt()
        except CRSError:
            pass
    raise ValueError(f"its crs member, {json.dumps(member)[:80]}, is not a code like EPSG:32633")
