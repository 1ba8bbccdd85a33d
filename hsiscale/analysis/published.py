"""The paper's own figures on UAV-HSI-Crop. They are quoted, and none was measured here.

A. Calvin and L. Rahadianti, IJECE 16(4), 2026, doi:10.11591/ijece.v16i4.pp2074-2086.
"""

# κ, OA and AA, each as a mean and its standard deviation.
ACCURACY: dict[str, tuple[tuple[float, float | None], ...]] = {
    "hsi-transunet": ((0.8347, 0.0033), (0.8605, 0.0026), (0.4108, None)),
    "spectral": ((0.8624, 0.0033), (0.8838, 0.0027), (0.4736, 0.0174)),
    "lsp-fusion": ((0.8517, 0.0016), (0.8749, 0.0012), (0.4702, 0.0142)),
    "spatial-lsp": ((0.7797, 0.0020), (0.8157, 0.0014), (0.3631, 0.0074)),
    "pca-fusion": ((0.8582, 0.0036), (0.8800, 0.0033), (0.4918, 0.0020)),
    "spatial-pca": ((0.8076, 0.0024), (0.8386, 0.0019), (0.3978, 0.0006)),
}

# Parameters, peak memory, training time and inference time.
COSTS = {
    "hsi-transunet": ("41.4M", "11.0 GB", "7200 s", "120 s"),
    "spectral": ("222.4K", "9.1 GB", "504 s", "24 s"),
    "lsp-fusion": ("271.1K", "9.1 GB", "507 s", "26 s"),
    "spatial-lsp": ("182.5K", "9.1 GB", "473 s", "23 s"),
    "pca-fusion": ("271.1K", "9.1 GB", "507 s", "26 s"),
    "spatial-pca": ("182.5K", "9.1 GB", "473 s", "23 s"),
}

# κ, OA and AA of pca-fusion, by its number of components.
SWEEP = {
    3: (0.8557, 0.8784, 0.4614),
    5: (0.8551, 0.8779, 0.4562),
    10: (0.8553, 0.8780, 0.4634),
    20: (0.8530, 0.8761, 0.4528),
}
