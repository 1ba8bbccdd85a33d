"""The paper's network (Calvin and Rahadianti, 2026), with either tunnel or both."""

from typing import Self

import torch
from torch import Tensor, nn

from hsiscale.features.gabor import GaborFilter
from hsiscale.grid import Window, round_up
from hsiscale.models.base import GroundMask, Network, channels_first, channels_last, normed

_GABOR_SIZE = 7
_SPECTRAL_WIDTHS = 32, 64
_MAPS = 50
# Of the encoder, the decoder and the reconstruction together, for windows aligned to the stride.
_FUSION_REACH = 10


class DualTunnel(Network):
    """`components` is 0 for no spatial tunnel, and `spectral_kernel` 0 for no spectral one."""

    stride = 4
    block = 192, 384
    head_rows = 32
    projection: Tensor

    def __init__(
        self, inputs: int, classes: int, components: int = 0, spectral_kernel: int = 0
    ) -> None:
        super().__init__()
        self.components = components
        self.register_buffer("projection", torch.zeros(inputs, components))
        self.gabor = GaborFilter(components, _GABOR_SIZE) if components else None
        self.spectral_in: nn.Module | None = None
        self.spectral_out: nn.Conv2d | None = None
        narrow, wide = _SPECTRAL_WIDTHS
        self.rectified = narrow if spectral_kernel else 0
        if spectral_kernel:
            self.spectral_in = nn.Sequential(nn.Conv2d(inputs, narrow, 1), nn.BatchNorm2d(narrow))
            self.spectral_out = nn.Conv2d(narrow, wide, spectral_kernel, padding="same")
        fused = components + (wide if spectral_kernel else 0)
        self.encoder = nn.ModuleList(
            normed(nn.Conv2d(width, _MAPS, 5, padding=2)) for width in (fused, _MAPS)
        )
        self.decoder = nn.ModuleList(
            normed(nn.ConvTranspose2d(*widths, 3, stride=2, padding=1, output_padding=1))
            for widths in ((_MAPS, 2 * _MAPS), (2 * _MAPS, _MAPS))
        )
        self.reconstruction = nn.Sequential(
            nn.Conv2d(_MAPS, _MAPS, 3, padding=1), nn.ReLU(inplace=True)
        )
        self.classifier = nn.Conv2d(2 * _MAPS, classes, 1)
        tunnel_reach = max(_GABOR_SIZE if components else 0, spectral_kernel) // 2
        self.reach = round_up(_FUSION_REACH + tunnel_reach, self.stride)
        self._spectral_out_is_folded = False

    def initialise(self, projection: Tensor | None) -> None:
        super().initialise(projection)
        if projection is not None:
            self.projection.copy_(projection)

    def front(self, spectra: Tensor) -> Tensor:
        parts = [spectra @ self.projection]
        if self.spectral_in is not None:
            parts.append(channels_last(self.spectral_in(channels_first(spectra))))
        return torch.cat(parts, dim=-1)

    def gabor_maps(self, features: Tensor) -> Tensor | None:
        if self.gabor is None:
            return None
        components = channels_first(features[..., : self.components]).contiguous()
        return channels_last(self.gabor(components))

    def context(self, features: Tensor, gabor: Tensor | None = None) -> tuple[Tensor, Tensor]:
        on_ground = GroundMask(channels_first(features[..., -1:]))
        tunnels = []
        spatial = self.gabor_maps(features) if gabor is None else gabor
        # Patches that are shared with another variant may bring maps that this one has no use for.
        if self.components and spatial is not None:
            tunnels.append(spatial)
        if self._spectral_out_is_folded:
            tunnels.append(features[..., self.components :])
        elif self.spectral_out is not None:
            activations = channels_first(features[..., self.components : -1])
            tunnels.append(channels_last(self.spectral_out(activations)))
        maps = on_ground(channels_first(torch.cat(tunnels, dim=-1)))
        for layer in self.encoder:
            maps = nn.functional.max_pool2d(on_ground(layer(maps)), 2)
        for layer in self.decoder:
            maps = on_ground(layer(maps))
        return maps, self.reconstruction(maps)

    def head(self, features: Tensor, context: tuple[Tensor, Tensor], window: Window) -> Tensor:
        rows, cols = window.slices
        logits: Tensor = self.classifier(torch.cat([m[..., rows, cols] for m in context], dim=1))
        return logits

    def for_inference(self) -> Self:
        """Also folds a 1×1 spectral output layer, which is linear, into the first convolution.

        Its bias becomes the weight of the mask channel, so that no data still contributes nothing.
        """
        folded = super().for_inference()
        if folded.spectral_out is not None and folded.spectral_out.kernel_size == (1, 1):
            first = folded.get_submodule("encoder.0.0")
            assert isinstance(first, nn.Conv2d) and folded.spectral_out.bias is not None
            spatial, spectral = first.weight.split([self.components, _SPECTRAL_WIDTHS[1]], dim=1)
            mixing = torch.column_stack(
                [folded.spectral_out.weight.flatten(1), folded.spectral_out.bias]
            )
            weight = torch.cat([spatial, torch.einsum("oiyx,ij->ojyx", spectral, mixing)], dim=1)
            weight = weight.contiguous(memory_format=torch.channels_last)
            first.weight = nn.Parameter(weight, requires_grad=False)
            folded._spectral_out_is_folded = True
        return folded
