"""Maps drawn with matplotlib."""

from collections.abc import Sequence

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from hsiscale.analysis.area_rows import UNFAMILIAR
from hsiscale.analysis.area_text import date_text
from hsiscale.analysis.map_view import MapView, scale_bar, view_grid
from hsiscale.analysis.mosaic import Mosaic, is_unfamiliar, number_of
from hsiscale.analysis.pictures import add_legend
from hsiscale.errors import InputError
from hsiscale.formats.overlay import grid_bounds

_PANELS_ACROSS = 3
_LONGEST_PIXELS = 600


def plot_maps(mosaics: Sequence[Mosaic], axes: Axes | None) -> Figure:
    """A panel for each mosaic, all on one grid, and a legend of the classes that occur."""
    if axes is not None and len(mosaics) > 1:
        raise InputError("One axes holds one map. Select a time first, or leave out `ax`.")
    grid = view_grid(mosaics[0].grid, _LONGEST_PIXELS)
    views = [MapView.of(each, grid) for each in mosaics]
    panels = [axes] if axes is not None else _new_panels(len(views), grid.height / grid.width)
    for view, panel in zip(views, panels, strict=True):
        _draw(view, panel)
    classes = mosaics[0].classes.classes
    numbers = np.unique(np.concatenate([np.unique(number_of(each.cells)) for each in views]))
    shown = [classes[number - 1] for number in numbers if number]
    handles = [Patch(color=each.color, label=each.name) for each in shown]
    if any(is_unfamiliar(each.cells).any() for each in views):
        handles.append(Patch(facecolor="white", edgecolor="black", hatch="////", label=UNFAMILIAR))
    figure = panels[0].get_figure(root=True)
    assert figure is not None
    add_legend(axes or figure, handles)
    return figure


def _new_panels(count: int, aspect: float) -> list[Axes]:
    across = min(count, _PANELS_ACROSS)
    down, side = -(-count // across), 5.5 if count == 1 else 3.2
    size = across * side + 2, down * (side * min(max(aspect, 0.4), 1.5) + 0.5)
    figure = pyplot.figure(figsize=size, layout="constrained")
    return [figure.add_subplot(down, across, place + 1) for place in range(count)]


def _draw(view: MapView, axes: Axes) -> None:
    grid = view.grid
    if grid.georeferenced:
        west, south, east, north = grid_bounds(grid).tolist()
        aspect = (east - west) / grid.width / ((north - south) / grid.height)
        axes.imshow(view.crops(), extent=(west, east, south, north), aspect=aspect)
    else:
        height, width = view.mosaic.grid.shape
        axes.imshow(view.crops(), extent=(0, width, height, 0))
    axes.set(xticks=[], yticks=[], title=date_text(view.mosaic.date, view.mosaic.date_guessed))
    if (bar := scale_bar(grid)) is not None:
        share, words = bar
        axes.add_artist(
            AnchoredSizeBar(
                axes.transAxes, share, words, "lower left", 0.3, 0.4, size_vertical=0.006
            )
        )
