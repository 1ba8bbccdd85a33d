"""What every network offers to the training loop and to the tile function.

Images are (batch, y, x, channel). Their last channel is 1 where a pixel is measured, and where it
is not, all channels are 0. A network must treat such pixels just as it treats those beyond an edge.
"""

import copy
from abc import ABC, abstractmethod
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from hsiscale.features.gabor import GaborFilter
from hsiscale.features.per_pixel import FEATURE_LIMIT, LinearMap, feature_floor
from hsiscale.features.products import linear
from hsiscale.grid import Window


class Network(nn.Module, ABC):
    """Three stages: a linear `front` on each pixel, `context` across pixels, and a `head`.

    The last `rectified` features of the front pass through a ReLU.
    Shifting the input by `stride` shifts the output alike. Of a window aligned to the stride, no
    output depends on a pixel more than `reach` outside it. Inference takes `context` on blocks of
    about `block` pixels, and the head on `head_rows` rows at a time.
    """

    rectified: int
    stride: int
    reach: int
    block: tuple[int, int]
    head_rows: int

    @abstractmethod
    def front(self, spectra: Tensor) -> Tensor:
        """Normalised spectra to features, with no mask channel on either. Linear in eval mode."""

    @abstractmethod
    def context(self, features: Tensor, gabor: Tensor | None = None) -> Any:
        """Whatever `head` needs. `gabor` is `gabor_maps(features)`, if that has been stored."""

    @abstractmethod
    def head(self, features: Tensor, context: Any, window: Window) -> Tensor:
        """Logits as (batch, class, y, x), for a window of `features` aligned to the stride."""

    def gabor_maps(self, features: Tensor) -> Tensor | None:
        """The spatial tunnel's filtered components, which no training changes."""
        return None

    def initialise(self, projection: Tensor | None) -> None:
        """Set what is fitted or drawn rather than learned. A stored model has this already."""
        for module in self.modules():
            if isinstance(module, GaborFilter):
                module.draw_kernel()

    def features(self, spectra: Tensor) -> Tensor:
        measured = spectra[..., -1:]
        features = self.front(spectra[..., :-1])
        floor = torch.from_numpy(feature_floor(features.shape[-1], self.rectified)).to(features)
        features = features.clamp(min=floor).clamp(max=FEATURE_LIMIT)
        return torch.cat([features * measured, measured], dim=-1)

    def forward(self, spectra: Tensor, gabor: Tensor | None = None) -> Tensor:
        features = self.features(spectra)
        return self.head(features, self.context(features, gabor), Window(0, 0, *spectra.shape[1:3]))

    def front_as_matrix(self, inputs: int) -> LinearMap:
        """`front`, read off by feeding it zero and each unit vector."""
        probes = torch.cat([torch.zeros(1, inputs), torch.eye(inputs)]).double()
        with torch.no_grad():
            outputs = copy.deepcopy(self).cpu().double().eval().front(probes[None, None])[0, 0]
        return LinearMap((outputs[1:] - outputs[0]).numpy(), outputs[0].numpy())

    def for_inference(self) -> Self:
        """A copy in channels-last order, with batch norms folded into the layers before them."""
        folded = copy.deepcopy(self).eval().requires_grad_(False)
        for layers in [each for each in folded.modules() if isinstance(each, nn.Sequential)]:
            for index, (layer, norm) in enumerate(pairwise(list(layers))):
                if isinstance(norm, nn.BatchNorm2d):
                    transposed = isinstance(layer, nn.ConvTranspose2d)
                    layers[index] = fuse_conv_bn_eval(layer, norm, transposed)  # type: ignore[type-var]
                    layers[index + 1] = nn.Identity()
        return folded.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())


def channels_first(image: Tensor) -> Tensor:
    """A view in the axis order that torch's layers take. The bytes stay channels-last."""
    return image.permute(0, 3, 1, 2)


def channels_last(image: Tensor) -> Tensor:
    return image.permute(0, 2, 3, 1)


class Pointwise(nn.Conv2d):
    """A 1×1 convolution, which on one thread torch would run as a slower matrix product."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__(inputs, outputs, 1, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        return channels_first(linear(channels_last(input), self.weight.flatten(1), self.bias))


def normed(layer: nn.Conv2d | nn.ConvTranspose2d) -> nn.Sequential:
    """The layer, then batch norm and ReLU."""
    return nn.Sequential(layer, nn.BatchNorm2d(layer.out_channels), nn.ReLU(inplace=True))


class GroundMask:
    """Zeroes maps of any scale where they cover no measured pixel, as padding does at an edge."""

    def __init__(self, measured: Tensor) -> None:
        """`measured` is (batch, 1, y, x), and above 0 where there is data."""
        self._measured = None if bool(measured.amin() > 0) else (measured > 0).to(measured.dtype)

    def __call__(self, maps: Tensor) -> Tensor:
        if self._measured is None:
            return maps
        scale = self._measured.shape[-1] // maps.shape[-1]
        return maps * nn.functional.max_pool2d(self._measured, scale).to(maps.dtype)
