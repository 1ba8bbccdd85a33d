"""Recipes, splits, sampling and the loop. Takes arrays and callables, never paths."""
