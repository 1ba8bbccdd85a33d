"""A rebuild of HSI-TransUNet (Niu et al., 2022) from its description. It is not the authors' code.

It is TransUNet with a gate over the bands, a residual path around each transformer layer and
sub-pixel upsampling. Attention and group norms mix a whole input, so it only ever sees fixed
96×96 *windows*, which lie on the scene's lattice of patches.
"""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from hsiscale.features.per_pixel import LinearMap
from hsiscale.grid import PATCH, Window
from hsiscale.models.base import Network, channels_first, normed

_STEM = 64
_STAGES = (256, 3), (512, 4), (1024, 9)
_TOKEN_WIDTH, _HEADS, _MLP_WIDTH, _DROPOUT = 768, 12, 3072, 0.1
_TOKENS_ACROSS = PATCH // 16
_DECODER_WIDTHS = 512, 256, 128, 64, 16
_SKIP_WIDTHS = 512, 256, _STEM, 0


class HsiTransUNet(Network):
    rectified = 0
    stride = PATCH
    reach = 0
    block = PATCH, 4 * PATCH
    head_rows = PATCH

    def __init__(self, inputs: int, classes: int, depth: int = 3) -> None:
        super().__init__()
        self.gate = _BandGate(inputs)
        self.stem = nn.Sequential(*_group_normed(inputs, _STEM, 7, stride=2), nn.ReLU(inplace=True))
        self.stages = nn.ModuleList()
        width = _STEM
        for number, (wide, units) in enumerate(_STAGES):
            first = [_Bottleneck(width, wide, stride=2 if number else 1)]
            pool = [] if number else [nn.MaxPool2d(3, stride=2, padding=1)]
            rest = (_Bottleneck(wide, wide, stride=1) for _ in range(units - 1))
            self.stages.append(nn.Sequential(*pool, *first, *rest))
            width = wide
        self.transformer = _Transformer(width, depth)
        self.bridge = _decoding(_TOKEN_WIDTH, _DECODER_WIDTHS[0])
        self.decoder = nn.ModuleList(
            _Doubling(narrow, skip, out)
            for (narrow, out), skip in zip(pairwise(_DECODER_WIDTHS), _SKIP_WIDTHS, strict=True)
        )
        self.classifier = nn.Conv2d(_DECODER_WIDTHS[-1], classes, 3, padding=1)

    def front(self, spectra: Tensor) -> Tensor:
        return spectra

    def front_as_matrix(self, inputs: int) -> LinearMap:
        """Probing would copy 41M parameters as doubles."""
        return LinearMap.of(np.eye(inputs))

    def context(self, features: Tensor, gabor: Tensor | None = None) -> Tensor:
        """The logits of each window, put back in their places."""
        batch, height, width, _ = features.shape
        down, across = height // PATCH, width // PATCH
        cut = features.reshape(batch, down, PATCH, across, PATCH, -1).transpose(2, 3)
        logits = self._logits(channels_first(cut.flatten(0, 2)))
        placed = logits.unflatten(0, (batch, down, across)).permute(0, 3, 1, 4, 2, 5)
        return placed.reshape(batch, -1, height, width)

    def head(self, features: Tensor, context: Tensor, window: Window) -> Tensor:
        return context[..., *window.slices]

    def _logits(self, windows: Tensor) -> Tensor:
        skips = [self.stem(self.gate(windows[:, :-1], windows[:, -1:]))]
        for stage in self.stages:
            skips.append(stage(skips[-1]))
        maps = self.bridge(self.transformer(skips.pop()))
        for doubling in self.decoder:
            maps = doubling(maps, skips.pop() if skips else None)
        logits: Tensor = self.classifier(maps)
        return logits


class _BandGate(nn.Module):
    """Squeeze and excitation: weighs the bands by the mean spectrum of the measured pixels."""

    def __init__(self, bands: int) -> None:
        super().__init__()
        narrow = max(bands // 16, 4)
        self.weigh = nn.Sequential(
            nn.Linear(bands, narrow), nn.ReLU(), nn.Linear(narrow, bands), nn.Sigmoid()
        )

    def forward(self, spectra: Tensor, measured: Tensor) -> Tensor:
        # Sums would overflow float16.
        mean = spectra.mean((2, 3)) / measured.mean((2, 3)).clamp(min=1 / PATCH**2)
        weights: Tensor = self.weigh(mean)
        return spectra * weights[..., None, None]


class _StandardisedConv(nn.Conv2d):
    def forward(self, maps: Tensor) -> Tensor:
        weight = nn.functional.layer_norm(self.weight, self.weight.shape[1:])
        return self._conv_forward(maps, weight, None)


def _group_normed(narrow: int, wide: int, size: int, stride: int = 1) -> list[nn.Module]:
    convolution = _StandardisedConv(narrow, wide, size, stride, padding=size // 2, bias=False)
    return [convolution, nn.GroupNorm(32, wide)]


class _Bottleneck(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        narrow = outputs // 4
        self.body = nn.Sequential(
            *_group_normed(inputs, narrow, 1),
            nn.ReLU(inplace=True),
            *_group_normed(narrow, narrow, 3, stride),
            nn.ReLU(inplace=True),
            *_group_normed(narrow, outputs, 1),
        )
        projection = _group_normed(inputs, outputs, 1, stride) if inputs != outputs else []
        self.shortcut = nn.Sequential(*projection)

    def forward(self, maps: Tensor) -> Tensor:
        return torch.relu_(self.body(maps) + self.shortcut(maps))


class _Transformer(nn.Module):
    def __init__(self, inputs: int, depth: int) -> None:
        super().__init__()
        self.embedding = nn.Conv2d(inputs, _TOKEN_WIDTH, 1)
        self.positions = nn.Parameter(torch.zeros(_TOKENS_ACROSS**2, _TOKEN_WIDTH))
        self.dropout = nn.Dropout(_DROPOUT)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                _TOKEN_WIDTH,
                _HEADS,
                _MLP_WIDTH,
                _DROPOUT,
                "gelu",
                batch_first=True,
                norm_first=True,
            )
            for _ in range(depth)
        )
        self.norm = nn.LayerNorm(_TOKEN_WIDTH)

    def forward(self, maps: Tensor) -> Tensor:
        tokens = self.dropout(self.embedding(maps).flatten(2).mT + self.positions)
        for layer in self.layers:
            tokens = tokens + layer(tokens)
        return channels_first(self.norm(tokens).unflatten(1, (_TOKENS_ACROSS, _TOKENS_ACROSS)))


def _decoding(inputs: int, outputs: int) -> nn.Sequential:
    return normed(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False))


class _Doubling(nn.Module):
    def __init__(self, inputs: int, skip: int, outputs: int) -> None:
        super().__init__()
        self.sub_pixel = nn.Sequential(nn.Conv2d(inputs, inputs, 1), nn.PixelShuffle(2))
        self.body = nn.Sequential(
            _decoding(inputs // 4 + skip, outputs), _decoding(outputs, outputs)
        )

    def forward(self, maps: Tensor, skip: Tensor | None) -> Tensor:
        maps = self.sub_pixel(maps)
        decoded: Tensor = self.body(maps if skip is None else torch.cat([maps, skip], dim=1))
        return decoded
