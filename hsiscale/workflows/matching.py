"""Checking a strip against a model, and settling once how its values become features."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsiscale.analysis.drift import FlightLight
from hsiscale.features.per_pixel import FoldedProduct, LinearMap
from hsiscale.features.resampling import check_overlap, to_model_bands
from hsiscale.features.true_color import TrueColor
from hsiscale.formats.interleave import by_pixel
from hsiscale.formats.scene import PixelReader
from hsiscale.grid import PATCH, Grid, Window, moved
from hsiscale.inference.alignment import align
from hsiscale.inference.model import Model
from hsiscale.inference.tile import SceneReader
from hsiscale.progress import log
from hsiscale.store.result import ResultSummary
from hsiscale.workflows.resolution import check_resolution
from hsiscale.workflows.strips import Strip

_WIDEST_READ = 10 * PATCH


@dataclass(frozen=True)
class MatchedStrip:
    strip: Strip
    model: Model
    product: FoldedProduct
    light: FlightLight

    def reader(self, preview_step: int) -> SceneReader:
        scene, survey = self.strip.scene, self.strip.survey
        colors = TrueColor.fit(survey.bands, survey.spectra)
        width = min(scene.read_shape[1], _WIDEST_READ)
        read = partial(_read_by_pixel, scene.read)
        return SceneReader(read, scene.grid.window, width, self.product, colors, preview_step)

    def summary(self) -> ResultSummary:
        bands, spectra = self.strip.survey.bands, self.strip.survey.spectra
        mean = bands.physical(spectra)[:, bands.good].sum(axis=0) / max(len(spectra), 1)
        centres = bands.wavelengths_nm and np.array(bands.wavelengths_nm)[bands.good]
        return ResultSummary(mean, centres, self._trained_points())  # type: ignore[arg-type]

    def _trained_points(self) -> NDArray[np.int32]:
        """Where in this strip the model's sample of training pixels lies."""
        grid, found = self.strip.scene.grid, [np.empty((0, 2), np.int32)]
        for number, cube in enumerate(self.model.training["cubes"]):
            points = self.model.trained_points[self.model.trained_points[:, 0] == number, 1:]
            trained_grid = Grid.from_json(cube["grid"])
            if trained_grid.georeferenced and grid.georeferenced:
                from hsiscale.geodesy import pixels_to_pixels

                place = pixels_to_pixels(trained_grid, grid)
                cols, rows = moved(place, points[:, 1] + 0.5, points[:, 0] + 0.5)
                placed = np.floor(np.column_stack([rows, cols]))
                found.append(placed[((placed >= 0) & (placed < grid.shape)).all(axis=1)])
            elif cube["survey"] == self.strip.survey.checksum:
                found.append(points)
        return np.concatenate(found).astype(np.int32)


def _read_by_pixel(read: PixelReader, window: Window) -> NDArray[Any]:
    return by_pixel(read(window))


def match_strip(strip: Strip, model: Model, model_name: str, any_resolution: bool) -> MatchedStrip:
    name, bands = str(strip.scene.location), strip.survey.bands
    check_overlap(bands, model.bands, name, f"the model {model_name}")
    if not any_resolution:
        check_resolution(strip.scene.grid, name, model.resolution_m, f"the model {model_name}")
    if (bands.wavelengths_nm is None) != (model.bands.wavelengths_nm is None):
        silent = strip.name if bands.wavelengths_nm is None else "The model"
        log.info("%s has no wavelengths, so bands are matched by their order.", silent)
    resampling = to_model_bands(bands, model.bands, model.reference.moment)
    sample = resampling(bands.good_values(strip.survey.spectra))
    alignment = align(sample, model.reference)
    corrected = model.normaliser.by_brightness and alignment.real and alignment.plausible
    if corrected:
        resampling = resampling.then(LinearMap.of(np.diag(1 / alignment.gain)))
    product = FoldedProduct(bands, resampling, model.to_features, alignment.level)
    return MatchedStrip(strip, model, product, FlightLight(alignment, corrected, bands.quantity))
