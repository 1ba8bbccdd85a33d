# The arguments of `hsiscale train`. Paths are relative to this file.
cubes: [demo:indian-pines]
model: ../runs/model
recipe: default
set: {}  # such as {steps: 2000}
overwrite: true
