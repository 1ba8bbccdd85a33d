"""Gabor filtering, as one convolution."""

import math

import torch
from torch import Tensor, nn


class GaborFilter(nn.Module):
    """Filters each of `channels` maps with the real part of one Gabor kernel.

    The kernel's wavelength is `size` - 1 pixels, with σ = 0.56 of it (one octave of bandwidth),
    γ = 0.5, θ = 45° and φ = 0. It is scaled to a sum of absolute values of 1.
    """

    kernel: Tensor

    def __init__(self, channels: int, size: int) -> None:
        super().__init__()
        self.reach = size // 2
        # A stored model brings its own kernel, so only a new one needs OpenCV.
        self.register_buffer("kernel", torch.zeros(channels, 1, size, size))

    def draw_kernel(self) -> None:
        import cv2

        size = self.kernel.shape[-1]
        wavelength = size - 1
        kernel = cv2.getGaborKernel(
            (size, size), 0.56 * wavelength, math.pi / 4, wavelength, 0.5, 0
        )
        self.kernel.copy_(torch.from_numpy(kernel / abs(kernel).sum()))

    def forward(self, maps: Tensor) -> Tensor:
        """(batch, channel, y, x) in and out, with zeros beyond the edge."""
        return nn.functional.conv2d(maps, self.kernel, padding=self.reach, groups=len(self.kernel))
