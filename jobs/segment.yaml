# The arguments of `hsiscale segment`. Paths are relative to this file.
source: demo:indian-pines
model: ../runs/model
out: ../runs/result.zarr
overwrite: true
