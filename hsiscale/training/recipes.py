"""Recipes: which network is trained how, and the settings that a user may change."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from hsiscale.config import load_mapping, suggest
from hsiscale.errors import InputError
from hsiscale.models import NETWORKS, source_checksum


@dataclass(frozen=True)
class Setting:
    kind: type[int] | type[float]
    least: float
    most: float
    shapes_network: bool = False

    def parse(self, key: str, given: Any) -> int | float:
        try:
            value = float(str(given))
        except ValueError:
            value = math.nan
        if not self.least <= value <= self.most or value != self.kind(value):
            wanted = "a whole number" if self.kind is int else "a number"
            raise InputError(
                f"{key} is set to {given!r}. Give {wanted} from {self.least:g} to {self.most:,.0f}."
            )
        return self.kind(value)


SETTINGS = {
    "batch_size": Setting(int, 1, 4096),
    "components": Setting(int, 1, 512, shapes_network=True),
    "depth": Setting(int, 1, 24, shapes_network=True),
    "epochs": Setting(int, 1, 100_000),
    "learning_rate": Setting(float, 1e-9, 10),
    "spectral_kernel": Setting(int, 1, 9, shapes_network=True),
    "steps": Setting(int, 1, 10_000_000),
}


@dataclass(frozen=True)
class Recipe:
    """`network` and `schedule` are names in their tables. `spectra` is how they are normalised,
    and `projection` how the spatial tunnel's components are found. A setting of None is chosen
    from the labels."""

    name: str
    network: str
    schedule: str
    spectra: str
    projection: str | None
    settings: Mapping[str, Any]
    # Runs are named by their recipe. Without this, an edited network would get the old one's.
    source: int = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "source", source_checksum(self.network))

    def __getitem__(self, key: str) -> Any:
        return self.settings[key]

    def network_shape(self, inputs: int, classes: int) -> dict[str, Any]:
        """The arguments of the recipe's network."""
        own = {key: value for key, value in self.settings.items() if SETTINGS[key].shapes_network}
        return {"inputs": inputs, "classes": classes, **own}

    def with_settings(self, changes: Mapping[str, Any]) -> "Recipe":
        for key in changes:
            if key not in self.settings:
                raise InputError(
                    f"The recipe {self.name} has no setting {key!r}. "
                    + suggest(str(key), self.settings)
                )
        parsed = {key: SETTINGS[key].parse(key, value) for key, value in changes.items()}
        if parsed.get("spectral_kernel", 1) % 2 == 0:
            raise InputError("spectral_kernel must be odd, so that it is centred on its pixel.")
        return replace(self, settings={**self.settings, **parsed})


def _trained_as_the_paper(
    name: str, network: str, projection: str | None = None, **shape: int
) -> Recipe:
    settings = {"epochs": 300, "batch_size": 32, "learning_rate": 1e-3, **shape}
    return Recipe(name, network, "plateau", "standardised", projection, settings)


def _paper_variant(name: str, projection: str | None, *, spectral: bool) -> Recipe:
    """The spatial tunnel is there if it has a `projection`."""
    shape = {"components": 3} if projection else {}
    shape |= {"spectral_kernel": 1} if spectral else {}
    return _trained_as_the_paper(name, "dual-tunnel", projection, **shape)


RECIPES = {
    recipe.name: recipe
    for recipe in (
        Recipe(
            "default",
            network="light",
            schedule="cycles",
            spectra="noise-adjusted",
            projection=None,
            settings={"steps": None, "batch_size": 4, "learning_rate": 8e-3},
        ),
        _paper_variant("pca-fusion", "pca", spectral=True),
        _paper_variant("lsp-fusion", "lsp", spectral=True),
        _paper_variant("spatial-pca", "pca", spectral=False),
        _paper_variant("spatial-lsp", "lsp", spectral=False),
        _paper_variant("spectral", None, spectral=True),
        Recipe(
            "hsi-transunet",
            network="transunet",
            schedule="polynomial",
            spectra="standardised",
            projection=None,
            settings={"epochs": 200, "batch_size": 24, "learning_rate": 0.01, "depth": 3},
        ),
    )
}
RECIPES |= {
    name: _trained_as_the_paper(name, name)
    for name in NETWORKS
    if all(name not in (each.name, each.network) for each in RECIPES.values())
}


def named_recipe(name: str) -> Recipe:
    if name not in RECIPES:
        raise InputError(f"There is no recipe {name!r}. {suggest(name, RECIPES)}")
    return RECIPES[name]


def recipe_from_yaml(text: bytes, file_name: str) -> Recipe:
    """A file with `recipe: NAME`, which may be left out for `default`, and its settings."""
    fields = load_mapping(text, file_name)
    if not fields:
        raise InputError(f"{file_name} is empty. Start it with a line such as `recipe: default`.")
    try:
        return named_recipe(str(fields.pop("recipe", "default"))).with_settings(fields)
    except InputError as error:
        raise InputError(f"{file_name}: {error}") from None


def parse_settings(given: Mapping[str, Any] | Iterable[str] | None) -> dict[str, Any]:
    """Settings from a mapping, or from KEY=VALUE texts."""
    if given is None or isinstance(given, Mapping):
        return dict(given or {})
    settings = {}
    for text in [given] if isinstance(given, str) else given:
        key, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"--set {text} gives no value. Write it as KEY=VALUE, like steps=500.")
        settings[key.strip()] = value.strip()
    return settings
