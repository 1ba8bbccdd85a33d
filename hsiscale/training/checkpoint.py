"""A training run's whole state as bytes: safetensors and JSON, so that loading runs no code."""

import json
from dataclasses import dataclass
from typing import Any, Self

import safetensors.torch
import torch
import xxhash
from torch import Tensor

_DIGEST_BYTES = 8
_NOTES = "notes/json"


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """`tensors` holds named groups of tensors, and `notes` is JSON."""

    tensors: dict[str, dict[str, Tensor]]
    notes: dict[str, Any]

    def to_bytes(self) -> bytes:
        flat = {
            f"{group}/{name}": tensor.detach().cpu().contiguous()
            for group, tensors in self.tensors.items()
            for name, tensor in tensors.items()
        }
        flat[_NOTES] = torch.frombuffer(
            bytearray(json.dumps(self.notes), "ascii"), dtype=torch.uint8
        )
        body = safetensors.torch.save(flat)
        return xxhash.xxh3_64_digest(body) + body

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self | None:
        """None if the bytes are damaged."""
        digest, body = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        if digest != xxhash.xxh3_64_digest(body):
            return None
        flat = safetensors.torch.load(body)
        notes = json.loads(flat.pop(_NOTES).numpy().tobytes())
        tensors: dict[str, dict[str, Tensor]] = {}
        for key, tensor in flat.items():
            group, _, name = key.partition("/")
            tensors.setdefault(group, {})[name] = tensor
        return cls(tensors, notes)


def optimiser_tensors(optimiser: torch.optim.Optimizer) -> dict[str, Tensor]:
    slots = optimiser.state_dict()["state"].items()
    return {f"{index}/{name}": tensor for index, slot in slots for name, tensor in slot.items()}


def restore_optimiser(optimiser: torch.optim.Optimizer, tensors: dict[str, Tensor]) -> None:
    parameters = [each for group in optimiser.param_groups for each in group["params"]]
    state: dict[int, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        index, _, name = key.partition("/")
        parameter = parameters[int(index)]
        if tensor.shape == parameter.shape:
            # Fused optimisers pair elements by their place in memory, which is channels-last.
            tensor = torch.empty_like(parameter).copy_(tensor)
        state.setdefault(int(index), {})[name] = tensor
    optimiser.load_state_dict({**optimiser.state_dict(), "state": state})
