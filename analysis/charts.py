"""What all figures share: their style, legend and files."""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart. Markers differ too, for print.
_COLOURS = {"o": "#0072B2", "D": "#009E73", "^": "#CC79A7", "v": "#E69F00", "P": "#56B4E9"}
LINE_STYLES: list[dict[str, Any]] = [{"marker": marker, "color": colour} for marker, colour in _COLOURS.items()]
GUIDE: dict[str, Any] = {"color": "#444444", "linewidth": 0.8, "linestyle": ":"}
_STYLE: Any = {
    "text.parse_math": False,  # a user's name for something may hold dollar signs
    "text.usetex": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
}
_LEGEND_ROW_CHARACTERS = 62


class Chart(Figure):
    """A matplotlib figure with a caption, which a notebook shows without pyplot."""

    caption = ""

    def render(self, file_format: str) -> bytes:
        buffer = io.BytesIO()
        metadata = {"CreationDate": None} if file_format == "pdf" else None  # so that equal figures are equal files
        with _style():
            if engine := self.get_layout_engine():  # laid out once, or each file would be drawn twice
                engine.execute(self)
                self.set_layout_engine(None)
            self.savefig(buffer, format=file_format, dpi=200, metadata=metadata)
        return buffer.getvalue()

    def _repr_png_(self) -> bytes:
        return self.render("png")


@contextmanager
def _style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _legend(axes: Axes) -> None:
    # Lines are passed by hand, because matplotlib would skip a user's name that begins with an underscore.
    lines = [line for line in axes.lines if line.get_label() and not str(line.get_label()).startswith("_child")]
    labels = [f" {line.get_label()!s:.70}" for line in lines]
    columns = min(max(_LEGEND_ROW_CHARACTERS // (max(map(len, labels), default=0) + 4), 1), 3)
    if lines:
        axes.legend(lines, labels, fontsize=9, loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, borderaxespad=0)


def chart_of(drawing: Callable[[Axes], str | None]) -> Chart | None:
    """A drawing gives its caption, or None if it has no data."""
    with _style():
        chart = Chart(figsize=(5.6, 3.7), layout="constrained")
        axes = chart.add_subplot()
        if (caption := drawing(axes)) is None:
            return None
        _legend(axes)
        chart.caption = caption
        return chart
