"""Any fully convolutional torch module, as a network that trains and is tiled exactly."""

from torch import Tensor, nn

from hsiscale.grid import PATCH, Window, round_up
from hsiscale.models.base import Network, channels_first


class PlainNetwork(Network):
    """`body` takes (batch, band, y, x) to logits of the same size, as (batch, class, y, x).

    `reach` is the farthest that it looks from a pixel, and `stride` the most that it downsamples.
    """

    rectified = 0

    def __init__(self, body: nn.Module, reach: int, stride: int = 1) -> None:
        super().__init__()
        if PATCH % stride:
            raise ValueError(f"A network's stride must divide {PATCH}, and {stride} does not.")
        self.body, self.stride, self.reach = body, stride, round_up(reach, stride)
        self.block, self.head_rows = (2 * PATCH, 2 * PATCH), PATCH

    def front(self, spectra: Tensor) -> Tensor:
        return spectra

    def context(self, features: Tensor, gabor: Tensor | None = None) -> Tensor:
        # With this border, the body sees the scene's edge just as it sees no data.
        bordered = nn.functional.pad(channels_first(features[..., :-1]), [self.reach] * 4)
        logits: Tensor = self.body(bordered)
        return nn.functional.pad(logits, [-self.reach] * 4)

    def head(self, features: Tensor, context: Tensor, window: Window) -> Tensor:
        return context[..., *window.slices]
