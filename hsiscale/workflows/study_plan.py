"""Which rows a study's tables have, from what the user asked for."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from hsiscale.config import suggest
from hsiscale.errors import InputError
from hsiscale.progress import log
from hsiscale.training.recipes import RECIPES, SETTINGS, Recipe, Setting

BASELINES = ("svm", "random-forest")
SWEPT, SWEEP = "pca-fusion", (3, 5, 10, 20)
_REPEATS = Setting(int, 1, 100)

Names = str | Iterable[Any] | None


@dataclass(frozen=True)
class Row:
    """One configuration, run with seeds from 0. A baseline has no `recipe`.

    It is `compared` with the other recipes, or `swept` with the other numbers of components, or
    both. `label` is unique in the study.
    """

    label: str
    name: str
    recipe: Recipe | None
    repeats: int
    compared: bool
    swept: bool


def plan_rows(
    recipes: Names, sweep: Names, repeats: int, settings: Mapping[str, Any], bands: int
) -> list[Row]:
    """A setting's key is KEY, or RECIPE.KEY for one recipe. `repeats` is a key of every recipe,
    and the sweep's further rows answer to `sweep`."""
    known = [*RECIPES, *BASELINES]
    names = known if recipes is None else _words(recipes)
    if not names:
        raise InputError(f"--recipes names none. Choose from {', '.join(known)}.")
    for name in names:
        if name not in known:
            raise InputError(f"There is no recipe {name!r}. {suggest(name, known)}")
    counts = _sweep_counts(sweep, bands, by_default=recipes is None)
    changes = _Changes(settings, _REPEATS.parse("--repeats", repeats), [*known, "sweep"])
    rows = []
    for name in names:
        recipe, times = changes.applied_to(name)
        swept = recipe is not None and name == SWEPT and recipe["components"] in counts
        rows.append(Row(name, name, recipe, times, True, swept))
    taken = [row.recipe["components"] for row in rows if row.swept and row.recipe]
    for count in (each for each in counts if each not in taken):
        recipe, times = changes.applied_to(SWEPT, "sweep")
        assert recipe is not None
        recipe = recipe.with_settings({"components": count})
        rows.append(Row(f"{SWEPT}-k{count}", SWEPT, recipe, times, False, True))
    most = max(row.recipe.settings.get("components", 0) if row.recipe else 0 for row in rows)
    if most > bands:
        raise InputError(f"components is {most}, but there are only {bands} bands. Set fewer.")
    for key in sorted(settings.keys() - changes.used):
        log.info("No recipe in this study has the setting %s", key)
    return rows


def _words(given: str | Iterable[Any]) -> list[str]:
    text = given if isinstance(given, str) else " ".join(map(str, given))
    return list(dict.fromkeys(re.findall(r"[^\s,]+", text)))


def _sweep_counts(sweep: Names, bands: int, *, by_default: bool) -> list[int]:
    if sweep is None:
        if by_default and bands < max(SWEEP):
            log.info("The sweep stops at %d components, as there are no more bands", bands)
        return [count for count in SWEEP if by_default and count <= bands]
    words = [word for word in _words(sweep) if word != "none"]
    return sorted({int(Setting(int, 1, bands).parse("--sweep", word)) for word in words})


class _Changes:
    def __init__(self, settings: Mapping[str, Any], repeats: float, targets: list[str]) -> None:
        self._settings, self._repeats = settings, repeats
        self.used: set[str] = set()
        keys = [*SETTINGS, "repeats"]
        for given in settings:
            target, dot, key = given.rpartition(".")
            if dot and target not in targets:
                raise InputError(f"--set {given} names no recipe. {suggest(target, targets)}")
            if key not in keys:
                raise InputError(f"No recipe has the setting {key!r}. {suggest(key, keys)}")
            recipe = RECIPES.get(SWEPT if target == "sweep" else target)
            own = ["repeats", *(recipe.settings if recipe else ())]
            if dot and key not in own:
                raise InputError(f"{target} has no setting {key!r}. {suggest(key, own)}")

    def applied_to(self, name: str, *also: str) -> tuple[Recipe | None, int]:
        recipe = RECIPES.get(name)
        values = {"repeats": self._repeats}
        for prefix in ("", *(f"{each}." for each in (name, *also))):
            for key in ("repeats", *(recipe.settings if recipe else ())):
                if prefix + key in self._settings:
                    values[key] = self._settings[prefix + key]
                    self.used.add(prefix + key)
        repeats = int(_REPEATS.parse("repeats", values.pop("repeats")))
        return recipe and recipe.with_settings(values), repeats
