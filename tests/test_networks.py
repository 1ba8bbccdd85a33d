import subprocess
import sys

import numpy as np
import pytest
import torch

from hsiscale.grid import Window
from hsiscale.models import build_network, edge_aware

SHAPES = {
    "light": ("light", {}),
    "fusion": ("dual-tunnel", {"components": 3, "spectral_kernel": 1}),
    "wide spectral": ("dual-tunnel", {"components": 3, "spectral_kernel": 9}),
    "spatial": ("dual-tunnel", {"components": 3}),
    "spectral": ("dual-tunnel", {"spectral_kernel": 1}),
}


def spectra(side, scale=1.0):
    values = scale * torch.randn(1, side, side, 8, generator=torch.Generator().manual_seed(1))
    return torch.cat([values, torch.ones(1, side, side, 1)], dim=-1)


@pytest.fixture(params=SHAPES)
def network(request):
    torch.manual_seed(0)
    name, shape = SHAPES[request.param]
    built = build_network(name, {"inputs": 8, "classes": 5, **shape})
    built.initialise(torch.randn(8, 3) if "components" in shape else None)
    with torch.no_grad():
        built(spectra(32))  # gives the batch norms statistics to fold
    return built.eval()


def test_nothing_beyond_the_reach_affects_a_window(network):
    core = Window(64, 64, network.stride, network.stride)
    image = spectra(132, scale=0.05).requires_grad_()
    logits = network(image)[..., *core.slices]
    (gradient,) = torch.autograd.grad(logits.sum(), image)
    touched = gradient[0].abs().sum(-1) > 0
    assert touched[core.grown(network.reach // 2).slices].any()
    touched[core.grown(network.reach).slices] = False
    assert not touched.any()
    # Gradients miss what passes through the guides, so the ground beyond is also replaced.
    changed = 3 * torch.randn_like(image)
    changed[..., -1] = 1
    changed[0, *core.grown(network.reach).slices] = image[0, *core.grown(network.reach).slices]
    assert torch.allclose(network(changed)[..., *core.slices], logits, atol=1e-6)


def test_folding_for_inference_changes_no_logit(network):
    image = spectra(48)
    image[0, :9, :13] = 0
    with torch.no_grad():
        assert torch.allclose(network.for_inference()(image), network(image), atol=1e-4)


def test_stored_gabor_maps_give_what_filtering_gives(network):
    image = spectra(48)
    with torch.no_grad():
        stored = network.gabor_maps(network.features(image))
        assert torch.allclose(network(image, stored), network(image))


def test_training_in_mixed_precision_gives_finite_gradients(network):
    image = spectra(16)
    image[0, :5, :7] = 0
    with torch.autocast("cpu", torch.float16):
        logits = network.train()(image)
    logits.float().square().mean().backward()
    assert all(each.grad.isfinite().all() for each in network.parameters())


def test_the_papers_network_treats_no_data_as_it_treats_an_edge():
    network = build_network("dual-tunnel", {"inputs": 8, "classes": 5, **SHAPES["fusion"][1]})
    network.initialise(torch.randn(8, 3))
    image = spectra(32)
    padded = torch.nn.functional.pad(image, (0, 0, 8, 8, 8, 8))
    with torch.no_grad():
        assert torch.allclose(network.eval()(padded)[..., 8:-8, 8:-8], network(image), atol=1e-5)


def test_edge_aware_smoothing_and_enlarging_equal_their_formulas():
    random = torch.Generator().manual_seed(0)
    cells, guide = (
        torch.randn(2, 5, 6, 3, generator=random),
        torch.randn(4, 2, 5, 6, generator=random),
    )
    present = (torch.rand(2, 5, 6, generator=random) > 0.2).float()
    pixel_guide, sharpness = (
        torch.randn(2, 6, 8, 4, generator=random),
        torch.rand(4, generator=random),
    )

    def mean_of(batch, places, own_guide, start=(0, 0)):
        total, weight = start
        for row, col in places:
            if 0 <= row < 5 and 0 <= col < 6 and present[batch, row, col]:
                likeness = 1 / (1 + (sharpness @ (guide[:, batch, row, col] - own_guide) ** 2) ** 2)
                total, weight = total + likeness * cells[batch, row, col], weight + likeness
        return total / weight if weight else None

    smoothed = edge_aware.smooth(cells, edge_aware.without(guide, present), sharpness, 2)
    for b, r, c in np.argwhere(present.numpy()):
        cross = [(r - 2, c), (r + 2, c), (r, c - 2), (r, c + 2)]
        expected = mean_of(b, cross, guide[:, b, r, c], (cells[b, r, c], 1))
        assert torch.allclose(smoothed[b, r, c], expected, atol=1e-5)
    bordered = edge_aware.with_border(edge_aware.without(guide, present))
    enlarged = edge_aware.enlarge(cells, bordered, pixel_guide, sharpness, (0, 2))
    for b, r, c in np.ndindex(2, 6, 8):
        nearest = [((r - 1) // 2 + i, 2 + (c - 1) // 2 + j) for i in (0, 1) for j in (0, 1)]
        expected = mean_of(b, nearest, pixel_guide[b, r, c])
        assert expected is None or torch.allclose(enlarged[b, r, c], expected, atol=1e-5)


def test_networks_the_loop_and_the_tile_function_import_without_ray_zarr_or_rasterio():
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['ray', 'zarr', 'rasterio', 'xarray']));"
        "import hsiscale.training.loop, hsiscale.inference.tile, hsiscale.models.light;"
        "print('imported')"
    )
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ran.stdout == "imported\n", ran.stderr
