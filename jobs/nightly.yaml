# The config of `hsiscale nightly`. Paths are relative to this file.
# Flights go in a folder for each site, such as inbox/north/2024-06-30/.
inbox: ../inbox
model: ../runs/model
archive: ../runs/archive
