"""Labels from rasters and polygons, read window by window on any scene's grid."""

from hsiscale.classes import ClassTable
from hsiscale.errors import InputError
from hsiscale.formats.labels.base import LabelBlock, LabelOptions, Labels, PlacedLabels
from hsiscale.formats.labels.merging import merge_tables
from hsiscale.formats.labels.rasters import RasterLabels
from hsiscale.formats.overlay import is_vector
from hsiscale.formats.sources import open_raster
from hsiscale.formats.tables import read_classes
from hsiscale.location import Location

__all__ = ["LabelBlock", "LabelOptions", "Labels", "PlacedLabels", "merge_tables", "open_labels"]

_NO_OPTIONS = LabelOptions()


def open_labels(
    location: Location, options: LabelOptions = _NO_OPTIONS, known: ClassTable | None = None
) -> Labels:
    """Open and check a label file.

    `known` is the table of a model, result or cube that the labels must agree with: classes given
    only by name take its ids where the names match, and unused ids where they don't.
    """
    if not location.exists():
        raise InputError(f"The label file {location} does not exist. Check the path.")
    table = None if options.classes is None else read_classes(options.classes)
    if is_vector(location):
        from hsiscale.formats.labels.polygons import PolygonLabels
        from hsiscale.formats.vectors import read_features

        _refuse_unused(location, "polygons", {"--label-variable": options.variable})
        features = read_features(location, "polygons", options.layer, options.class_field)
        return PolygonLabels(features, options, table, known)
    scene = open_raster(location, options.variable)
    unused = {"--class-field": options.class_field, "--layer": options.layer}
    _refuse_unused(location, "a raster", unused)
    return RasterLabels(scene, options, table, known)


def _refuse_unused(location: Location, content: str, flags: dict[str, str | None]) -> None:
    for flag, value in flags.items():
        if value is not None:
            raise InputError(f"{location} holds {content}, so {flag} does not apply. Leave it out.")
