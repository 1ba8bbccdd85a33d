# The arguments of `hsiscale train`. Paths are relative to this file.
cubes: [demo:indian-pines]
model: ../runs/model
recipe: default
set:
  steps: 600
overwrite: true
