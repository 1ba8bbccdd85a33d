"""Cubes, results and models: the only code that knows what hsiscale keeps on disk."""
