"""Model folders: JSON and safetensors only, so that loading one runs no code."""

import csv
import io
from typing import TYPE_CHECKING, Any

from hsiscale.bands import Bands
from hsiscale.classes import ClassTable
from hsiscale.errors import InputError
from hsiscale.location import Location
from hsiscale.store.chunks import checksum
from hsiscale.store.stamp import fingerprint, require_stamp, write_folder_root

if TYPE_CHECKING:
    from hsiscale.inference.model import Model

WEIGHTS = "weights.safetensors"
HISTORY = "history.csv"
_NETWORK = "network."


def read_card(location: Location) -> dict[str, Any]:
    """All that a model says about itself, without its weights and without importing torch."""
    card: dict[str, Any] = require_stamp(location, "model").root["model"]
    return card


def write_model(
    location: Location, model: "Model", history: list[dict[str, Any]], made_from: str
) -> None:
    import safetensors.torch
    import torch

    arrays = {
        "normaliser.matrix": model.normaliser.basis.matrix,
        "normaliser.offset": model.normaliser.basis.offset,
        "familiarity.whitening": model.familiarity.whitening,
        "familiarity.prototypes": model.familiarity.prototypes,
        "trained_points": model.trained_points,
        **{f"reference.{name}": array for name, array in vars(model.reference).items()},
        **{_NETWORK + name: tensor for name, tensor in model.network.state_dict().items()},
    }
    weights = safetensors.torch.save(
        {name: torch.as_tensor(array).contiguous() for name, array in arrays.items()}
    )
    behaviour = {
        "network": model.network_name,
        "shape": model.shape,
        "bands": model.bands.to_json(),
        "classes": model.classes.to_json(),
        "resolution_m": model.resolution_m,
        "by_brightness": model.normaliser.by_brightness,
        "softening": model.normaliser.softening,
        "temperature": model.temperature,
        "familiarity_limit": model.familiarity.limit,
        "weights_checksum": checksum(weights),
    }
    card = {
        **behaviour,
        "fingerprint": fingerprint(behaviour),
        "parameters": model.network.parameter_count,
        "training": model.training,
    }
    table = io.StringIO()
    writer = csv.DictWriter(table, list(dict.fromkeys(key for row in history for key in row)))
    writer.writeheader()
    writer.writerows(history)
    (location / WEIGHTS).write(weights)
    (location / HISTORY).write(table.getvalue().encode())
    write_folder_root(location, "model", made_from, model=card)


def read_model(location: Location) -> "Model":
    card = read_card(location)
    try:
        weights = bytes((location / WEIGHTS).read())
        if checksum(weights) != card["weights_checksum"]:
            raise ValueError(f"{WEIGHTS} is not the file that it was saved with")
        return _assembled(card, weights)
    except InputError:
        raise
    except (FileNotFoundError, KeyError, TypeError, ValueError, RuntimeError) as error:
        cause = f"{WEIGHTS} is missing" if isinstance(error, FileNotFoundError) else error
        raise InputError(
            f"The model {location} is damaged: {str(cause).splitlines()[0]}. "
            "Copy it again, or train it anew."
        ) from None


def _assembled(card: dict[str, Any], weights: bytes) -> "Model":
    import safetensors.torch

    from hsiscale.features.per_pixel import LinearMap, Normaliser
    from hsiscale.inference.alignment import Reference
    from hsiscale.inference.familiarity import Familiarity
    from hsiscale.inference.model import Model
    from hsiscale.models import build_network

    tensors = safetensors.torch.load(weights)

    def group(prefix: str) -> dict[str, Any]:
        return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}

    def arrays(prefix: str) -> dict[str, Any]:
        return {name: tensor.numpy() for name, tensor in group(prefix).items()}

    network = build_network(card["network"], card["shape"])
    network.load_state_dict(group(_NETWORK))
    return Model(
        network=network.eval(),
        network_name=card["network"],
        shape=card["shape"],
        bands=Bands.from_json(card["bands"]),
        classes=ClassTable.from_json(card["classes"]),
        resolution_m=card["resolution_m"] and tuple(card["resolution_m"]),
        normaliser=Normaliser(
            card["by_brightness"], LinearMap(**arrays("normaliser.")), softening=card["softening"]
        ),
        reference=Reference(**arrays("reference.")),
        familiarity=Familiarity(**group("familiarity."), limit=card["familiarity_limit"]),
        temperature=card["temperature"],
        trained_points=tensors["trained_points"].numpy(),
        training=card["training"],
        fingerprint=card["fingerprint"],
    )
