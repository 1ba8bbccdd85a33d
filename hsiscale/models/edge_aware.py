"""Averaging that stops at the edges of fields.

A pixel takes in a neighbour in proportion to how alike their *guides* are: a few components of
their spectra, as (guide, batch, y, x). `sharpness` weighs each guide's squared difference.

Each weighted sum is one `embedding_bag` over the image's pixels, which reads and writes the
channels once, where shifting and adding whole images would do so for every neighbour.
"""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

# Keeps a pixel with no neighbour at all from dividing by zero.
_LEAST_TOTAL = 1e-30


def smooth(image: Tensor, guide: Tensor, present: Tensor, sharpness: Tensor, step: int) -> Tensor:
    """Average each pixel of (batch, y, x, channel) with the four that are `step` away."""
    batch, height, width, _ = image.shape
    weights = guide.new_zeros(5, batch, height, width)
    weights[0] = 1
    for axis, (ahead, behind) in ((-1, (1, 2)), (-2, (3, 4))):
        length = max(present.shape[axis] - step, 0)
        near, far = 0, present.shape[axis] - length
        difference = guide.narrow(axis, near, length) - guide.narrow(axis, far, length)
        both = present.narrow(axis, near, length) * present.narrow(axis, far, length)
        likeness = _likeness(difference, sharpness, both)
        weights[ahead].narrow(axis, near, length).copy_(likeness)
        weights[behind].narrow(axis, far, length).copy_(likeness)
    taps = _cross_taps(batch * height * width, width, step, image.device)
    return _weighted_sum(image, taps, weights.flatten(1)).view(image.shape)


def enlarge(
    cells: Tensor,
    cell_guide: Tensor,
    cell_present: Tensor,
    pixel_guide: Tensor,
    sharpness: Tensor,
    corner: tuple[int, int],
) -> Tensor:
    """Double the size of part of `cells`. Each pixel mixes the four cells nearest to it.

    `pixel_guide` is (batch, y, x, guide) for that part, whose first cell is at `corner`.
    `cell_guide` and `cell_present` have a border of one cell, from `with_border`.
    """
    batch, height, width, guides = pixel_guide.shape
    (top, left), rows, cols = corner, height // 2, width // 2

    def around(bordered: Tensor) -> Tensor:
        """(..., batch, y, x) as (..., tap y, tap x, batch, y in cell, x in cell, cell y, cell x)."""
        part = bordered[..., top : top + rows + 2, left : left + cols + 2]
        shifts = part.unfold(-2, rows, 1).unfold(-2, cols, 1).unfold(-4, 2, 1).unfold(-4, 2, 1)
        return shifts.movedim((-2, -1), (-7, -6))

    by_cell = pixel_guide.reshape(batch, rows, 2, cols, 2, guides).permute(5, 0, 2, 4, 1, 3)
    neighbours = around(cell_guide)
    difference = neighbours.new_empty(neighbours.shape)
    torch.sub(neighbours, by_cell.contiguous()[:, None, None], out=difference)
    likeness = _likeness(difference, sharpness, around(cell_present))
    weights = likeness.flatten(0, 1).permute(0, 1, 4, 2, 5, 3)
    first = top * cells.shape[2] + left
    taps = _corner_taps(batch, rows, cols, cells.shape[1], cells.shape[2], cells.device) + first
    taps.clamp_(0, cells[..., 0].numel() - 1)
    return _weighted_sum(cells, taps, weights).view(batch, height, width, -1)


def with_border(planes: Tensor) -> Tensor:
    return pad(planes, (1, 1, 1, 1))


def _likeness(difference: Tensor, sharpness: Tensor, present: Tensor) -> Tensor:
    """Overwrites `difference`, which needs no gradient."""
    with torch.autocast(difference.device.type, enabled=False):  # the square overflows float16
        distance = (sharpness[None] @ difference.square_().flatten(1)).view(difference.shape[1:])
        return present / distance.square().add_(1)


def _weighted_sum(image: Tensor, taps: Tensor, weights: Tensor) -> Tensor:
    """`weights` has the taps first. Those that point beyond an edge have a weight of 0."""
    shares = weights / weights.sum(0).clamp(min=_LEAST_TOTAL)
    by_pixel = shares.movedim(0, -1).reshape(taps.shape).to(image.dtype)
    table = image.reshape(-1, image.shape[-1])
    return embedding_bag(taps, table, mode="sum", per_sample_weights=by_pixel)


@lru_cache(maxsize=16)
@torch.inference_mode(False)  # the cache serves training too
def _cross_taps(pixels: int, width: int, step: int, device: torch.device) -> Tensor:
    offsets = torch.tensor([0, step, -step, step * width, -step * width], dtype=torch.int32)
    taps = torch.arange(pixels, dtype=torch.int32)[:, None] + offsets
    return taps.clamp_(0, pixels - 1).to(device)


@lru_cache(maxsize=16)
def _corner_taps(
    batch: int, rows: int, cols: int, height: int, width: int, device: torch.device
) -> Tensor:
    tap = torch.arange(2)
    down, across = ((torch.arange(2 * cells)[:, None] - 1) // 2 + tap for cells in (rows, cols))
    in_image = down[:, None, :, None] * width + across[None, :, None, :]
    taps = torch.arange(batch).view(-1, 1, 1, 1, 1) * height * width + in_image
    return taps.reshape(-1, 4).to(device, torch.int32)
