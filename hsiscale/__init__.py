"""Crop maps and hectares from drone hyperspectral flights."""
