"""Turning whatever a user names, a file, a cube or a flight's folder, into strips."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from hsiscale.errors import HsiscaleError, InputError
from hsiscale.formats.scene import Scene, SceneOptions
from hsiscale.formats.sources import apply_options, is_zarr, open_scene
from hsiscale.formats.survey import Survey, survey_scene
from hsiscale.grid import Window
from hsiscale.location import Location, PathLike
from hsiscale.progress import log
from hsiscale.store.cube import Cube
from hsiscale.store.dataset import is_as_written
from hsiscale.store.publication import Draft
from hsiscale.store.stamp import (
    Kind,
    find_stores,
    fingerprint,
    read_stamp,
    refuse_unfinished,
    write_folder_root,
)
from hsiscale.workflows import demo_scene

if TYPE_CHECKING:
    from hsiscale.formats.labels import Labels


@dataclass(frozen=True)
class Strip:
    """One scene. `cube` is set if it is already stored, and `labels` and `split` if its data set
    brings them."""

    name: str
    scene: Scene
    cube: Cube | None = None
    labels: "Labels | None" = None
    split: Callable[[Window], NDArray[np.uint8]] | None = None

    @cached_property
    def survey(self) -> Survey:
        if self.cube is None:
            return survey_scene(self.scene)
        return Survey(self.scene.bands, self.cube.read_survey().spectra)

    def fingerprint(self) -> str:
        """Changes when the strip's files do, or what the user said about them."""
        scene = self.scene
        facts = self.name, scene.grid.to_json(), scene.bands.to_json(), scene.acquired
        return fingerprint(facts, file_versions(scene.files))


@dataclass(frozen=True)
class Source:
    """The strips at one location. A folder gives a folder of stores, even with one strip."""

    location: Location
    strips: list[Strip]
    is_folder: bool

    @property
    def inputs(self) -> list[Location]:
        return [self.location, *(file for strip in self.strips for file in strip.scene.files)]

    def fingerprint(self) -> str:
        return fingerprint(self.is_folder, [strip.fingerprint() for strip in self.strips])

    def store_for(self, strip: Strip, out: Location) -> Location:
        return out / f"{strip.name}.zarr" if self.is_folder else out

    def finish(self, draft: Draft, kind: Kind, fingerprint_at_start: str) -> None:
        """Check that no file changed while it was read, and give a folder its root file."""
        if self.fingerprint() != fingerprint_at_start:
            raise HsiscaleError(
                f"{self.location} changed while it was being read. "
                "Run the command again once it has been copied."
            )
        if self.is_folder:
            write_folder_root(draft.store, kind, draft.fingerprint)


def scene_options(
    wavelengths: PathLike | None,
    variable: str | None,
    band_axis: int | None,
    pixel_size: float | None,
    date: object,
) -> SceneOptions:
    centres = None if wavelengths is None else Location.of(wavelengths)
    return SceneOptions(
        centres, variable, band_axis, pixel_size, None if date is None else str(date)
    )


def file_versions(files: tuple[Location, ...]) -> list[tuple[str, int, str]]:
    stats = {file: file.stat() for file in files if file.is_file()}
    for folder in set(files) - set(stats):
        stats |= {folder / name: stat for name, stat in folder.walk()}
    return sorted((file.url, stat.size, stat.version) for file, stat in stats.items())


def open_source(path: PathLike, options: SceneOptions) -> Source:
    """Open every strip, so that a bad one is refused before any work, and tell what was noted."""
    if path == demo_scene.NAME:
        scene, labels = demo_scene.open_demo_scene()
        strip = Strip("indian_pines", apply_options(scene, options), labels=labels)
        return Source(scene.location, [strip], is_folder=False)
    location = Location.of(path)
    refuse_unfinished(location)
    stamp = read_stamp(location)
    if stamp is not None and stamp.kind != "cube":
        raise InputError(f"{location} is a {stamp.kind}. Give a cube, or a flight's files.")
    is_folder = not location.is_file() and location.is_folder() and not is_zarr(location)
    if is_folder and (stamp is not None or location.suffix != ".zarr"):
        source = Source(location, _strips_in(location, options), is_folder=True)
    else:
        source = Source(location, [_open_strip(location.stem, location, options)], is_folder=False)
    for strip in source.strips:
        for note in strip.scene.notes:
            log.info("%s: %s", strip.scene.location.name, note)
    return source


def _open_strip(name: str, location: Location, options: SceneOptions) -> Strip:
    stamp = read_stamp(location)
    if stamp is None or stamp.kind != "cube" or not is_as_written(stamp):
        return Strip(name, open_scene(location, options))
    cube = Cube.open(location)
    split = cube.read_split if cube.has_split else None
    return Strip(name, apply_options(cube.as_scene(), options), cube, split=split)


def _strips_in(folder: Location, options: SceneOptions) -> list[Strip]:
    from hsiscale.formats.flight import find_strips
    from hsiscale.formats.uav_hsi_crop import find_areas

    if read_stamp(folder) is not None:
        return [_open_strip(each.stem, each, options) for each in find_stores(folder, "cube")]
    if areas := find_areas(folder):
        return [
            Strip(area.name, apply_options(area.scene, options), None, area.labels, area.split)
            for area in areas
        ]
    find_stores(folder, "cube")  # refuses a folder in which a cube is still being written
    flight = find_strips(folder)
    for line in flight.describe_skipped():
        log.info("%s", line)
    if not flight.strips:
        raise InputError(f"{folder} holds no hyperspectral cube. Check the path.")
    return [_open_strip(strip.name, strip.location, options) for strip in flight.strips]
