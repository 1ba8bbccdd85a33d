"""The usual way to segment a scene: load it whole, and run MONAI's sliding window over it."""

import torch
import zarr
from monai.inferers import sliding_window_inference
from torch.nn.functional import conv2d, max_pool2d

from hsiscale.location import Location
from hsiscale.store.model import read_model

_WINDOWS_AT_ONCE = 4


def load(cube, model, *, channels_last=False):
    """The scene as normalised (1, band, y, x), and a function from such windows to logits."""
    trained = read_model(Location.of(model))
    scene = torch.from_numpy(zarr.open_array(f"{cube}/reflectance", mode="r")[...]).float()
    basis = trained.normaliser.basis
    matrix, offset = torch.tensor(basis.matrix).float(), torch.tensor(basis.offset).float()
    if trained.normaliser.by_brightness:
        network = trained.network
        return scene.permute(2, 0, 1)[None], lambda windows: _light(network, trained, windows)
    scene = scene.mul_(matrix.diagonal()).add_(offset).permute(2, 0, 1)[None]
    layout = torch.channels_last if channels_last else torch.contiguous_format
    network = trained.network.to(memory_format=layout)
    return scene, lambda windows: _papers(network, windows.contiguous(memory_format=layout))


@torch.inference_mode()
def slide(scene, predict, overlap):
    mode = "gaussian" if overlap else "constant"
    logits = sliding_window_inference(scene, (96, 96), _WINDOWS_AT_ONCE, predict, overlap, mode)
    return logits.argmax(1)[0]


def _papers(network, bands):
    """The paper's layers one after another, with none of hsiscale's masks or folding."""
    spatial = network.gabor(conv2d(bands, network.projection.T[..., None, None]))
    maps = torch.cat([spatial, network.spectral_out(network.spectral_in(bands).relu())], dim=1)
    for layer in network.encoder:
        maps = max_pool2d(layer(maps), 2)
    for layer in network.decoder:
        maps = layer(maps)
    return network.classifier(torch.cat([maps, network.reconstruction(maps)], dim=1))


def _light(network, trained, windows):
    spectra = torch.from_numpy(trained.normaliser(windows.permute(0, 2, 3, 1).numpy())).float()
    return network(torch.nn.functional.pad(spectra, (0, 1), value=1))
