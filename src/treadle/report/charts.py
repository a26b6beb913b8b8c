"""A chart's axes and lines as SVG. Titles and legends stay in the page, where any name is plain text."""

import io

from matplotlib import rc_context
from matplotlib.figure import Figure

from treadle.report.figures import Chart

# Okabe and Ito's colours, which people with any kind of colour vision can tell apart, and two more.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999", "#7b3294")
STYLE = {
    "svg.fonttype": "none",
    "font.size": 9,
    "text.parse_math": True,
    "axes.grid": True,
    "grid.color": "#e8e8e8",
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-4, 6),
    "axes.formatter.useoffset": False,
}
MOST_POINTS_WITH_MARKERS = 15


def colour(series: int) -> str:
    return COLOURS[series % len(COLOURS)]


def svg(chart: Chart) -> str:
    with rc_context(STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(4.4, 2.8))
        axes = figure.add_axes((0.16, 0.16, 0.8, 0.77), xlabel=chart.x, ylabel=chart.y)
        for number, (xs, ys) in enumerate(chart.series.values()):
            if chart.style == "agreement":
                axes.plot(xs, ys, ".", color=colour(number), alpha=0.5, markersize=4)
                axes.axline((xs[0], xs[0]), slope=1, color="#888888", linewidth=0.8)
            else:
                axes.plot(xs, ys, ".-" if len(xs) <= MOST_POINTS_WITH_MARKERS else "-", color=colour(number))
        if chart.style == "log-x":
            axes.set_xscale("log")
        figure.savefig(
            text := io.StringIO(), format="svg", metadata=dict.fromkeys(["Date", "Creator", "Type", "Format"])
        )
    return text.getvalue()
