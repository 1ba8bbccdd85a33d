"""One run of a study: fit with one seed, map the test ground, and record how it went."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import psutil
from numpy.typing import NDArray

from hsiscale.analysis.pictures import paint
from hsiscale.analysis.study_results import RunRecord, as_png, region_file
from hsiscale.engines.local import LocalEngine
from hsiscale.features.resampling import to_model_bands
from hsiscale.grid import PATCH
from hsiscale.inference.decision import Decider
from hsiscale.inference.model import Model
from hsiscale.inference.tile import TileSegmenter
from hsiscale.location import Location
from hsiscale.store.model import write_model
from hsiscale.store.stamp import fingerprint
from hsiscale.store.workspace import FolderJournal
from hsiscale.training.patches import UNLABELLED
from hsiscale.training.schedule_table import SCHEDULES
from hsiscale.workflows.fitting import Prepared, fit_model
from hsiscale.workflows.labelled_sample import LabelledSample
from hsiscale.workflows.matching import match_strip
from hsiscale.workflows.strips import Strip
from hsiscale.workflows.study_ground import Place, StudyGround
from hsiscale.workflows.study_plan import Row

_SECONDS_BETWEEN_LOOKS = 0.02

# Gives indices in the study's classes, and -1 for no data.
Mapper = Callable[[Place], NDArray[np.int16]]


@dataclass(frozen=True)
class _Fitted:
    """`alone` maps a patch as if nothing lay around it, where `stitched` sees the whole scene."""

    stitched: Mapper
    alone: Mapper
    facts: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Run(ABC):
    """Calling it fills its own folder in `store`. `scratch` holds the checkpoints of all runs."""

    row: Row
    seed: int
    ground: StudyGround
    store: Location
    scratch: Location
    device: str

    @property
    def name(self) -> str:
        return f"{self.row.label}-seed{self.seed}"

    @property
    def folder(self) -> Location:
        return self.store / self.name

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.name, self.row.recipe and vars(self.row.recipe))

    def __call__(self, threads: int) -> None:
        engine = LocalEngine(threads, self.device)
        self.folder.delete()
        with _PeakMemory() as memory:
            fitted = self._fit(engine)
            facts = dict(fitted.facts)
            engine.run_training(lambda: facts.update(self._test(fitted)))
        if facts["device"] == "cpu":
            facts["peak_memory_bytes"] = max(memory.bytes, facts["peak_memory_bytes"])
        RunRecord(self.row.label, self.row.name, self.seed, cores=threads, **facts).write(
            self.folder
        )

    @abstractmethod
    def _fit(self, engine: LocalEngine) -> _Fitted: ...

    def _test(self, fitted: _Fitted) -> dict[str, Any]:
        ground, size = self.ground, len(self.ground.classes) + 1
        # The regions come first, so that the clock doesn't see the first call's set-up.
        for number, region in enumerate(ground.regions):
            picture = paint(fitted.stitched(region), ground.classes)
            region_file(self.folder, number).write(as_png(picture))
        counts, spent = np.zeros((2, size * size), np.int64), np.zeros(2)
        for patch in ground.patches:
            tested, truth = ground.read_test(patch)
            started = _clocks()
            alone = fitted.alone(patch)
            spent += _clocks() - started
            stitched = alone if fitted.stitched is fitted.alone else fitted.stitched(patch)
            for total, mapped in zip(counts, (stitched, alone), strict=True):
                cells = (truth[tested].astype(np.int64) + 1) * size + mapped[tested] + 1
                total += np.bincount(cells, minlength=size * size)
        names = "stitched", "alone", "inference_seconds", "inference_cpu_seconds"
        values = [*counts.reshape(2, size, size).tolist(), *spent.tolist()]
        return dict(zip(names, values, strict=True))


@dataclass(frozen=True, eq=False)
class NetworkRun(Run):
    prepared: Prepared

    def _fit(self, engine: LocalEngine) -> _Fitted:
        recipe, journal = self.row.recipe, self.scratch / self.fingerprint
        assert recipe is not None
        resumed = FolderJournal(journal).progress() is not None
        started = time.process_time()
        model, history = fit_model(engine, self.prepared, recipe, self.seed, journal)
        cpu_seconds = time.process_time() - started
        write_model(self.folder / "model", model, history, self.fingerprint)
        facts = {
            "settings": dict(recipe.settings),
            "device": self.device,
            "parameters": model.network.parameter_count,
            "length": model.training["length"],
            "unit": SCHEDULES[recipe.schedule].unit,
            "history": history,
            "peak_memory_bytes": model.training["peak_memory_bytes"],
            "train_seconds": model.training["seconds"],
            "train_cpu_seconds": None if resumed else cpu_seconds,
        }
        return _Fitted(*self._mappers(model), facts)

    def _mappers(self, model: Model) -> tuple[Mapper, Mapper]:
        decider = Decider(model.temperature, model.familiarity)
        segmenter = TileSegmenter(model.network, decider, self.device)
        to_study = np.append(self.ground.classes.indices(model.classes.ids), np.int16(-1))
        strips = [Strip(cube.location.stem, cube.as_scene(), cube) for cube in self.ground.cubes]
        readers = [match_strip(each, model, self.name, True).reader(PATCH) for each in strips]

        def stitched(place: Place) -> NDArray[np.int16]:
            return to_study[segmenter(readers[place[0]], place[1]).index]

        def alone(place: Place) -> NDArray[np.int16]:
            number, patch = place
            return to_study[segmenter(replace(readers[number], extent=patch), patch).index]

        return stitched, alone


@dataclass(frozen=True, eq=False)
class BaselineRun(Run):
    sample: LabelledSample

    def _fit(self, engine: LocalEngine) -> _Fitted:
        from hsiscale.training.baselines import fit_baseline

        sample, ground, started = self.sample, self.ground, _clocks()
        baseline = fit_baseline(
            self.row.name, sample.spectra, sample.labels, sample.roles, self.seed
        )
        seconds, cpu_seconds = (_clocks() - started).tolist()
        to_study = ground.classes.indices(ground.training.classes.ids)
        resamplings = [to_model_bands(cube.bands, ground.training.bands) for cube in ground.cubes]

        def mapper(place: Place) -> NDArray[np.int16]:
            number, window = place
            cube = ground.cubes[number]
            values = cube.bands.good_values(cube.reflectance.read(window))
            measured = cube.bands.measured(values)
            indices = np.full(window.shape, UNLABELLED, np.int16)
            indices[measured] = to_study[baseline(resamplings[number](values[measured]))]
            return indices

        facts = {
            "settings": baseline.settings,
            "device": "cpu",
            "peak_memory_bytes": 0,
            "train_seconds": seconds,
            "train_cpu_seconds": cpu_seconds,
        }
        return _Fitted(mapper, mapper, facts)


def _clocks() -> NDArray[np.float64]:
    return np.array([time.monotonic(), time.process_time()])


class _PeakMemory:
    """The most that this process was seen to hold."""

    def __init__(self) -> None:
        self.bytes = 0
        self._ended = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def _watch(self) -> None:
        process = psutil.Process()
        self.bytes = process.memory_info().rss
        while not self._ended.wait(_SECONDS_BETWEEN_LOOKS):
            self.bytes = max(self.bytes, process.memory_info().rss)

    def __enter__(self) -> Self:
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._watcher.join()
