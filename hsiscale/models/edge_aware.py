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

# A guide so unlike any real one that its pixel has no weight.
_ABSENT = 1e5


def without(guide: Tensor, present: Tensor) -> Tensor:
    """The guide, changed so that no pixel takes in one that is not `present`."""
    return torch.where(present > 0, guide, _ABSENT)


def with_border(guide: Tensor) -> Tensor:
    return pad(guide, (1, 1, 1, 1), value=_ABSENT)


def smooth(image: Tensor, guide: Tensor, sharpness: Tensor, step: int) -> Tensor:
    """Average each pixel of (batch, y, x, channel) with the four that are `step` away."""
    batch, height, width, _ = image.shape
    weights = guide.new_zeros(5, batch, height, width)
    weights[0] = 1
    for axis, (ahead, behind) in ((-1, (1, 2)), (-2, (3, 4))):
        length = max(guide.shape[axis] - step, 0)
        near, far = 0, guide.shape[axis] - length
        difference = guide.narrow(axis, near, length) - guide.narrow(axis, far, length)
        likeness = _likeness(difference, sharpness)
        weights[ahead].narrow(axis, near, length).copy_(likeness)
        weights[behind].narrow(axis, far, length).copy_(likeness)
    taps = _cross_taps(batch * height * width, width, step, image.device)
    return _weighted_sum(image, taps, _shares(weights).movedim(0, -1)).view(image.shape)


def enlarge(
    cells: Tensor,
    cell_guide: Tensor,
    pixel_guide: Tensor,
    sharpness: Tensor,
    corner: tuple[int, int],
) -> Tensor:
    """Double the size of part of `cells`. Each pixel mixes the four cells nearest to it.

    `pixel_guide` is (batch, y, x, guide) for that part, whose first cell is at `corner`.
    `cell_guide` is from `with_border`.
    """
    batch, height, width, guides = pixel_guide.shape
    (top, left), rows, cols = corner, height // 2, width // 2
    # Both are views as (guide, tap y, tap x, batch, y in cell, x in cell, cell y, cell x).
    by_guide, by_image, by_row, by_col = cell_guide.stride()
    neighbours = cell_guide[..., top:, left:].as_strided(
        (guides, 2, 2, batch, 2, 2, rows, cols),
        (by_guide, by_row, by_col, by_image, by_row, by_col, by_row, by_col),
    )
    own = pixel_guide.reshape(batch, rows, 2, cols, 2, guides).permute(5, 0, 2, 4, 1, 3)
    difference = neighbours.new_empty(neighbours.shape)
    torch.sub(neighbours, own.contiguous()[:, None, None], out=difference)
    shares = _shares(_likeness(difference, sharpness).flatten(0, 1))
    first = top * cells.shape[2] + left
    taps = _corner_taps(batch, rows, cols, cells.shape[1], cells.shape[2], cells.device) + first
    taps.clamp_(0, cells.shape[:3].numel() - 1)
    return _weighted_sum(cells, taps, shares.permute(1, 4, 2, 5, 3, 0)).view(
        batch, height, width, -1
    )


def _likeness(difference: Tensor, sharpness: Tensor) -> Tensor:
    """Overwrites `difference`, which needs no gradient."""
    with torch.autocast(difference.device.type, enabled=False):  # the square overflows float16
        distance = (sharpness[None] @ difference.square_().flatten(1)).view(difference.shape[1:])
        return distance.square().add_(1).reciprocal()


def _shares(weights: Tensor) -> Tensor:
    return weights / weights.sum(0)


def _weighted_sum(image: Tensor, taps: Tensor, shares: Tensor) -> Tensor:
    """`shares` has the taps last. Those that point beyond an edge have no share."""
    table, by_pixel = image.reshape(-1, image.shape[-1]), shares.reshape(taps.shape)
    return embedding_bag(taps, table, mode="sum", per_sample_weights=by_pixel.to(image.dtype))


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
