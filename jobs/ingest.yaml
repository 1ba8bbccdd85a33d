# The arguments of `hsiscale ingest`. Paths are relative to this file.
source: demo:indian-pines
cube: ../runs/cube.zarr
overwrite: true
