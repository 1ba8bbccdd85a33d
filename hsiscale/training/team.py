"""The workers that train together. One worker alone is a team too."""

from collections.abc import Sequence
from typing import TypeVar

import torch
import torch.distributed as distributed
from torch import Tensor, nn

T = TypeVar("T")


class Team:
    def __init__(self, device: str) -> None:
        joined = distributed.is_available() and distributed.is_initialized()
        self.rank = distributed.get_rank() if joined else 0
        self.size = distributed.get_world_size() if joined else 1
        # Ray Train has made this worker's own GPU the current one.
        self.device = torch.device(
            f"cuda:{torch.cuda.current_device()}" if device == "cuda" else device
        )

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """This worker's part, which is empty if there are fewer items than workers."""
        return items[self.rank :: self.size]

    def total(self, values: Tensor) -> Tensor:
        if self.size > 1:
            values = values.to(self.device, copy=True)
            distributed.all_reduce(values)
        return values

    def averaging_gradients(self, network: nn.Module) -> nn.Module:
        if self.size == 1:
            return network
        return nn.parallel.DistributedDataParallel(network, broadcast_buffers=False)

    def adopt_leaders_statistics(self, network: nn.Module) -> None:
        """Each worker's batch norms saw other data, and only the leader always had some."""
        if self.size > 1:
            for buffer in network.buffers():
                distributed.broadcast(buffer, src=0)
