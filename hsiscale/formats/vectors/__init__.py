"""Features of GeoPackage, Shapefile, GeoJSON and KML files, zipped or not."""

from hsiscale.formats.overlay import is_vector
from hsiscale.formats.vectors.features import Features, Kind
from hsiscale.formats.vectors.reading import read_features

__all__ = ["Features", "Kind", "is_vector", "read_features"]
