"""Per-pixel spectral arithmetic, projections and Gabor filtering."""
