"""What every plot shares: a figure in the house style, safe labels, and a scatter for any number of points."""

from __future__ import annotations

import textwrap
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.errors import BetahatWarning, OptionError
from betahat.extras import require
from betahat.report.rounding import level
from betahat.report.term_selection import labelled

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from numpy.typing import ArrayLike

INK = "#22272e"
MUTED = "#6b7480"
GRID = "#e6e9ed"
# Okabe and Ito's colours, which stay distinct under colour blindness.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
BLUE, ORANGE = PALETTE[:2]

MOST_POINTS = 5_000  # beyond this, markers only hide one another
_CELLS = (170, 125)  # about one marker wide in a panel
_NO_GLYPHS = (
    "The plot's font lacks some characters of the names, which are drawn as boxes. Add a font that has them, "
    "as in matplotlib.rcParams['font.family'] = ['DejaVu Sans', 'Noto Sans CJK JP']."
)
_SPARSE = 2  # a cell with no more points than this shows them singly


def mpl(module: str) -> ModuleType:
    """Import one of matplotlib's modules, or say how to install it."""
    return require(f"matplotlib.{module}", "plot", "Plotting")


def new_figure(
    rows: int = 1,
    columns: int = 1,
    *,
    size: tuple[float, float] | None = None,
    shown: bool = True,
    ax: Any = None,
    count: int | None = None,
) -> tuple[Figure, list[Axes]]:
    """Return a figure and its `count` panels, row by row; by default all. `size` is in inches.

    A `shown` figure belongs to pyplot, so `plt.show()` opens it and a notebook displays it, once. Any other is only
    for saving, and leaves pyplot alone. With a user's `ax`, the figure is theirs.
    """
    count = count or rows * columns
    if ax is not None:
        panels = _given(ax, rows, columns, count)
        return panels[0].figure.figure, panels  # the outermost, from within a subfigure
    size = size or ((6.4, 4.4) if rows == columns == 1 else (4.9 * columns, 3.7 * rows))
    figure: Figure
    if shown:
        figure = mpl("pyplot").figure(figsize=size, layout="constrained")
        vars(figure)["_repr_mimebundle_"] = partial(_withdraw, figure)
    else:
        figure = mpl("figure").Figure(figsize=size, layout="constrained")
    return figure, [_styled(figure.add_subplot(rows, columns, slot + 1)) for slot in range(count)]


def _given(ax: Any, rows: int, columns: int, count: int) -> list[Axes]:
    """Return the user's axes, in their own style. One subplot is divided if there are several panels."""
    panels = list(np.ravel(np.array(ax, dtype=object)))
    if not all(isinstance(each, mpl("axes").Axes) for each in panels):
        raise OptionError(f"ax must be matplotlib axes, as from plt.subplots(), not a {type(ax).__name__}.")
    if len(panels) == 1 < count and (slot := panels[0].get_subplotspec()):
        room = {} if panels[0].figure.figure.get_layout_engine() else {"wspace": 0.45, "hspace": 0.75}
        parts = slot.subgridspec(rows, columns, **room)
        panels[0].set_subplotspec(parts[0])
        panels += [panels[0].figure.add_subplot(parts[k]) for k in range(1, count)]
    if len(panels) != count:
        raise OptionError(f"ax holds {len(panels)} axes, but this plot has {count}. Give as many, or one subplot.")
    return panels


def _withdraw(figure: Figure, **_: object) -> None:
    """Stop a notebook that is displaying a cell's value from showing it again among the cell's open figures."""
    pyplot = mpl("pyplot")
    if "inline" in pyplot.get_backend():
        pyplot.close(figure)


def _styled(axes: Axes) -> Axes:
    axes.set_prop_cycle(color=PALETTE)
    axes.set_axisbelow(True)
    axes.grid(color=GRID, linewidth=0.7)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(MUTED)
    axes.tick_params(color=MUTED, labelsize=9, length=3)
    return axes


def caption(axes: Axes, title: str, x: str = "", y: str = "") -> None:
    """Name a panel and its axes, on as many lines as its size calls for. The texts may hold users' words."""
    width, height = np.array(axes.bbox.size) / axes.figure.dpi
    axes.set_title(wrapped(title, 10.5 * width), loc="left", fontsize=11, fontweight="bold", wrap=True)
    axes.set_xlabel(wrapped(x, 14 * width), fontsize=10, wrap=True)
    axes.set_ylabel(wrapped(y, 14 * height), fontsize=10)


def wrapped(text: str, characters: float) -> str:
    """As `label`, on up to four lines."""
    width = max(20, int(characters))
    return "\n".join(label(line, width) for line in textwrap.wrap(text, width, max_lines=4, placeholder=" …"))


def renamer(labels: Mapping[str, str] | None) -> Callable[[str], str]:
    """Return what gives a column or term the name to show: a user's `labels`, read as a table reads them."""
    if not isinstance(labels, Mapping | None) or not all(isinstance(each, str) for each in (labels or {}).values()):
        raise OptionError(f"labels must map names to the text to show, as in {{'x': 'Age'}}, and is {labels!r}.")
    return partial(labelled, labels=labels or {})


def spelled(value: object) -> str:
    """Return a level or a typical value as text."""
    return level(value) if isinstance(value, float) else str(value).removesuffix(" 00:00:00")


def equations(values: Mapping[str, str], rename: Callable[[str], str]) -> str:
    """Return "a = 1, b = 2"."""
    return ", ".join(f"{rename(name)} = {value}" for name, value in values.items())


def date_axis(axes: Axes) -> None:
    """Mark the x axis with dates. Its numbers are days since 1970."""
    dates = mpl("dates")
    axes.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=8))
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))


def label(text: object, width: int = 40) -> str:
    """Return users' text as matplotlib must get it to show it literally, on one line of at most `width` characters."""
    plain = "".join(character if character.isprintable() else " " for character in str(text))
    if len(plain) > width:
        plain = f"{plain[: width // 2]}…{plain[len(plain) - (width - 1) // 2 :]}"
    plain = plain if plain.isascii() else _drawable(plain)
    # Dollars would open mathematics, and a legend skips a label that starts with an underscore.
    return ("\u200b" if plain.startswith("_") else "") + plain.replace("$", r"\$")


def _drawable(text: str) -> str:
    """Put boxes for the characters that no font in use has, and say so: matplotlib would warn of each."""
    fonts = mpl("font_manager")
    families = fonts.FontProperties().get_family()
    faces = [fonts.get_font(fonts.findfont(fonts.FontProperties(family=[family]))) for family in families]
    drawn = "".join(each if any(face.get_char_index(ord(each)) for face in faces) else "□" for each in text)
    if drawn != text:
        warnings.warn(_NO_GLYPHS, BetahatWarning, stacklevel=1)  # from one place, so that Python drops repeats
    return drawn


def scatter(axes: Axes, x: ArrayLike, y: ArrayLike, color: str = BLUE) -> None:
    """Draw the finite points. Where there are many, crowds become shading and only stragglers remain markers."""
    across, up = np.asarray(x, dtype=float), np.asarray(y, dtype=float)
    if not (finite := np.isfinite(across) & np.isfinite(up)).all():
        across, up = across[finite], up[finite]
    if len(across) <= MOST_POINTS:
        size, alpha = (22, 0.75) if len(across) <= 100 else (14, 0.55) if len(across) <= 1_000 else (7, 0.35)
        axes.scatter(across, up, s=size, alpha=alpha, color=color, linewidths=0)
        return
    (column, x_edges), (row, y_edges) = _binned(across, _CELLS[0]), _binned(up, _CELLS[1])
    cell = row * _CELLS[0] + column
    counts = np.bincount(cell, minlength=_CELLS[0] * _CELLS[1])
    alone = np.flatnonzero((counts <= _SPARSE)[cell])
    axes.scatter(across[alone], up[alone], s=5, alpha=0.4, color=color, linewidths=0, rasterized=True)
    colors = mpl("colors")
    shades = colors.LinearSegmentedColormap.from_list("crowd", [colors.to_rgba(color, 0.45), color, INK])
    crowds = np.ma.masked_less_equal(counts.reshape(_CELLS[::-1]), _SPARSE)
    scale = colors.LogNorm(_SPARSE, max(counts.max(), 50))
    mesh = axes.pcolormesh(x_edges, y_edges, crowds, cmap=shades, norm=scale, rasterized=True)
    mesh.sticky_edges.x.clear()
    mesh.sticky_edges.y.clear()


def _binned(values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each value's cell among `count` equal ones that cover them all, and the cells' edges."""
    low, high = values.min(), values.max()
    if low == high:
        low, high = low - (reach := abs(low) / 20 or 0.05), high + reach
    cells = ((values - low) * (count / (high - low))).astype(np.intp)
    return np.minimum(cells, count - 1, out=cells), np.linspace(low, high, count + 1)
