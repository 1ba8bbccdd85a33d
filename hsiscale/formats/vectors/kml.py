"""KML. It is parsed here because pyogrio cannot pin GDAL to this driver, and XML can be a VRT."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import shapely

from hsiscale.formats.overlay import LON_LAT
from hsiscale.formats.vectors.features import Table, columns_of
from hsiscale.formats.vectors.geojson import polygon_of

# The field that holds the name of a placemark's folder.
FOLDER = "folder"


def read_kml(path: Path) -> Table:
    """All placemarks, in whatever folder. Raises ValueError for a file that isn't KML."""
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, LookupError) as error:
        raise ValueError(f"it is not well-formed XML: {error}") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    if root.tag not in ("kml", "Document", "Folder"):
        raise ValueError("it is not KML")
    placemarks = list(_placemarks(root, None))
    records = [_record(placemark, folder) for placemark, folder in placemarks]
    return Table([_geometry(each) for each, _ in placemarks], columns_of(records), LON_LAT)


def _placemarks(parent: Element, folder: str | None) -> Iterator[tuple[Element, str | None]]:
    for child in parent:
        if child.tag == "Placemark":
            yield child, folder
        elif child.tag in ("Document", "Folder"):
            yield from _placemarks(child, child.findtext("name") if child.tag == "Folder" else None)


def _record(placemark: Element, folder: str | None) -> dict[str, str]:
    fields = {
        "name": placemark.findtext("name"),
        "description": placemark.findtext("description"),
        FOLDER: folder,
        **{each.get("name", ""): each.findtext("value") for each in placemark.iter("Data")},
        **{each.get("name", ""): each.text for each in placemark.iter("SimpleData")},
    }
    return {name: value for name, value in fields.items() if value}


def _geometry(placemark: Element) -> shapely.Geometry | None:
    parts = [shapely.Point(*_points(each)[:1]) for each in placemark.iter("Point")]
    for polygon in placemark.iter("Polygon"):
        outline = polygon.findall("outerBoundaryIs/LinearRing")
        holes = polygon.findall("innerBoundaryIs/LinearRing") if outline else []
        parts.append(polygon_of([_points(ring) for ring in outline + holes]))
    return parts[0] if len(parts) == 1 else shapely.GeometryCollection(parts)


def _points(element: Element) -> list[tuple[float, float]]:
    text = ",".join(part.strip() for part in element.findtext("coordinates", "").split(","))
    try:
        return [(float(x), float(y)) for x, y, *_ in (each.split(",") for each in text.split())]
    except ValueError:
        start = re.sub(r"\s+", " ", text[:40])
        raise ValueError(f"the coordinates {start!r}… are not longitude,latitude pairs") from None
