"""Features of GeoPackage, Shapefile, GeoJSON and KML files, zipped or not."""

from hsiscale.formats.vectors.features import Features, Kind
from hsiscale.formats.vectors.reading import is_vector, read_features

__all__ = ["Features", "Kind", "is_vector", "read_features"]
