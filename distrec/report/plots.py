"""Each plot of the report, as an SVG image in a data URL."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from distrec.errors import require

matplotlib = require("matplotlib", "report")
figure = require("matplotlib.figure", "report")

Series = Mapping[str, tuple[Sequence[Any], Sequence[float]]]
"""The x and y values of each line, by its label."""
BASELINES = ("bias baseline", "popularity")
_STYLE = {
    "text.parse_math": False,  # names are the user's text
    "axes.formatter.use_mathtext": False,
    "svg.fonttype": "none",
    "font.family": "sans-serif",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e8e8e8",
    "axes.axisbelow": True,
    "legend.frameon": False,
}


def lines(series: Series, x_label: str, y_label: str, from_zero: bool = False) -> str:
    def draw(axes: Any) -> None:
        drawn = []
        for label, (x, y) in series.items():
            style = {"color": "#888", "linestyle": "--"} if label.endswith(BASELINES) else {}
            drawn += axes.plot(
                x, y, marker="o" if len(x) < 15 and not style else "", markersize=3, **style
            )
        axes.legend(drawn, list(series))
        if from_zero:
            axes.set_ylim(bottom=0)

    return _image(draw, x_label, y_label)


def scatter(values: Sequence[Any], scores: Sequence[float], x_label: str, y_label: str) -> str:
    """The first point is the winner's."""

    def draw(axes: Any) -> None:
        numeric = all(type(value) in (int, float) for value in values)
        x = list(values) if numeric else list(map(str, values))
        axes.scatter(x, scores, s=18)
        axes.scatter(x[:1], scores[:1], s=70, facecolors="none", edgecolors="#d62728")
        if numeric and min(values) > 0 and max(values) > 20 * min(values):
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter("")
        elif not numeric:
            axes.tick_params("x", rotation=25)

    return _image(draw, x_label, y_label)


def _image(draw: Callable[[Any], None], x_label: str, y_label: str) -> str:
    with matplotlib.rc_context(_STYLE):
        axes = figure.Figure(figsize=(4.6, 2.9), layout="constrained").subplots()
        draw(axes)
        axes.set(xlabel=x_label, ylabel=y_label)
        svg = io.BytesIO()
        axes.figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
