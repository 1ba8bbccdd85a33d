"""Networks: tensors in, tensors out. A stored model names its network from `NETWORKS`.

One that no recipe uses becomes a recipe of its own name, with the paper's schedule.
"""

import importlib
import zlib
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from hsiscale.errors import InputError

if TYPE_CHECKING:
    from hsiscale.models.base import Network

NETWORKS = {
    "light": "light.LightNetwork",
    "dual-tunnel": "dual_tunnel.DualTunnel",
    "transunet": "transunet.HsiTransUNet",
}


def build_network(name: str, shape: dict[str, Any]) -> "Network":
    """`shape` is the network's arguments, among them `inputs` and `classes`."""
    if name not in NETWORKS:
        raise InputError(
            f"This hsiscale has no network named {name!r}. Install the one that trained the model."
        )
    module, _, class_name = NETWORKS[name].partition(".")
    network: Network = getattr(importlib.import_module(f"{__name__}.{module}"), class_name)(**shape)
    return network


def source_checksum(name: str) -> int:
    """Changes when the network's file is edited."""
    module = NETWORKS[name].partition(".")[0]
    return zlib.crc32(files(__name__).joinpath(f"{module}.py").read_text("utf-8").encode())
