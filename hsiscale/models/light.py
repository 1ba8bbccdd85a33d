"""The default network: two tunnels, with all work across pixels done at half size or less.

The spectral tunnel judges each pixel alone. The spatial tunnel works on *cells* of 2×2 pixels:
Gabor maps and two convolutions see texture, and edge-aware averaging then pools the evidence of a
whole field without crossing into the next. It has little room to learn a field by its neighbours.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate

from hsiscale.features.gabor import GaborFilter
from hsiscale.features.products import linear
from hsiscale.grid import Window
from hsiscale.models import edge_aware
from hsiscale.models.base import (
    GroundMask,
    Network,
    Pointwise,
    channels_first,
    channels_last,
    normed,
)

_WIDTH = 32
_GUIDES = 6
_GABOR_MAPS, _GABOR_SIZE = 3, 5
_SMOOTHING_STEPS = 1, 2, 4, 8
_FIRST_SHARPNESS = 4.5
_SPECTRAL_GAIN = 0.3


@dataclass(frozen=True, eq=False)
class _Cells:
    evidence: Tensor
    guide: Tensor


class LightNetwork(Network):
    """Its inputs are components, strongest first. The first few guide the averaging."""

    stride = 4
    # In cells: 2 for Gabor, 4 for the texture layers, 15 for smoothing and 1 for enlarging.
    reach = 44
    block = 192, 1536
    head_rows = 16

    def __init__(self, inputs: int, classes: int) -> None:
        super().__init__()
        self.guides = min(_GUIDES, inputs)
        self.gabor = GaborFilter(min(_GABOR_MAPS, inputs), _GABOR_SIZE)
        self.rectified = _WIDTH - self.guides - 1
        self.learned = _linear(inputs, self.rectified)
        self.spectral = _linear(_WIDTH, _WIDTH)
        self.cell = normed(Pointwise(_WIDTH, _WIDTH, bias=False))
        self.coarsen = normed(nn.Conv2d(_WIDTH, _WIDTH, 2, stride=2, bias=False))
        self.texture = normed(nn.Conv2d(_WIDTH, _WIDTH, 3, padding=2, bias=False))
        self.texture_out = Pointwise(_WIDTH, _WIDTH)
        self.spatial = _linear(_WIDTH, _WIDTH)
        self.classifier = nn.Linear(_WIDTH, classes)
        # One row for each smoothing step and one for enlarging, flat so that it isn't decayed.
        sharpness = torch.full(((len(_SMOOTHING_STEPS) + 1) * self.guides,), _FIRST_SHARPNESS)
        self.log_sharpness = nn.Parameter((sharpness / self.guides).log())
        nn.init.constant_(self.spectral.get_parameter("1.weight"), _SPECTRAL_GAIN)

    def front(self, spectra: Tensor) -> Tensor:
        learned = channels_last(self.learned(channels_first(spectra)))
        return torch.cat([spectra[..., : self.guides], learned], dim=-1)

    def gabor_maps(self, features: Tensor) -> Tensor:
        return self._filtered(self._guide(_cell_means(features)[0]))

    def context(self, features: Tensor, gabor: Tensor | None = None) -> _Cells:
        evidence, guide = self._cells_alone(features, gabor)
        for step, sharpness in zip(_SMOOTHING_STEPS, self._sharpness(), strict=False):
            evidence = edge_aware.smooth(evidence, guide, sharpness, step)
        return _Cells(evidence, edge_aware.with_border(guide))

    def _cells_alone(self, features: Tensor, gabor: Tensor | None) -> tuple[Tensor, Tensor]:
        """Each step takes over the name `maps`, so that its input is freed while still in cache."""
        maps, present = _cell_means(features)
        guide = self._guide(maps)
        gabor = self._filtered(guide) if gabor is None else gabor
        maps[..., : gabor.shape[-1]] = gabor
        on_ground = GroundMask(present[:, None])
        maps = on_ground(self.cell(channels_first(maps)))
        texture = self.texture_out(self.texture(on_ground(self.coarsen(maps))))
        # Texture reaches one step beyond the edge, so an edge is enlarged just as no data is.
        texture = interpolate(texture, scale_factor=2, mode="bilinear")[..., 2:-2, 2:-2]
        maps = maps + texture if maps.requires_grad else maps.add_(texture)
        del texture
        return channels_last(self.spatial(maps)), edge_aware.without(guide, present)

    def head(self, features: Tensor, context: _Cells, window: Window) -> Tensor:
        pixels = features[:, *window.slices]
        spatial = edge_aware.enlarge(
            context.evidence,
            context.guide,
            pixels[..., : self.guides].detach().float(),
            self._sharpness()[-1],
            (window.row // 2, window.col // 2),
        )
        spectral = channels_last(self.spectral(channels_first(pixels)))
        hidden = (spatial + spectral if self.training else spatial.add_(spectral)).relu_()
        # With classes first, the sums and maxima across them that follow are vectorised.
        weight, bias = self.classifier.weight, self.classifier.bias
        logits = linear(weight, hidden.view(-1, _WIDTH)).add_(bias[:, None])
        return logits.view(-1, len(pixels), *window.shape).transpose(0, 1)

    def _sharpness(self) -> Tensor:
        return self.log_sharpness.float().exp().view(-1, self.guides)

    def _guide(self, means: Tensor) -> Tensor:
        planes = means[..., : self.guides].detach().permute(3, 0, 1, 2)
        return planes.to(torch.float32, copy=True, memory_format=torch.contiguous_format)

    def _filtered(self, guide: Tensor) -> Tensor:
        components = guide[: len(self.gabor.kernel)].transpose(0, 1)
        return channels_last(self.gabor(components.to(self.gabor.kernel.dtype)))


def _linear(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(Pointwise(inputs, outputs, bias=False), nn.BatchNorm2d(outputs))


def _cell_means(features: Tensor) -> tuple[Tensor, Tensor]:
    """The mean features of each cell's measured pixels, and whether it has any."""
    means = channels_last(avg_pool2d(channels_first(features), 2))
    share = means[..., -1].detach().to(torch.float32, copy=True)
    present = share.ceil()
    if not torch.equal(share, present):
        means = means / share.clamp(min=0.25).to(means.dtype)[..., None]
    return means, present
