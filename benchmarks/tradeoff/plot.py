"""The picture: a panel for each workload. It has no background, and its colours show on light and dark pages."""

import math

import matplotlib.pyplot as plt
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from tradeoff.points import BY_HAND, COMPILED, ON_DISK, OURS, PYTORCH, SERIES

_COLUMNS = 3
_INK, _AMBER = "#787f88", "#d9730d"
_LOOKS = {
    OURS: {"color": _AMBER, "marker": "o", "linewidth": 2, "zorder": 3},
    ON_DISK: {"color": _AMBER, "marker": "o", "linewidth": 1.2, "linestyle": "--", "markerfacecolor": "none"},
    PYTORCH: {"color": "#3b82e0", "marker": "s", "linestyle": "none"},
    BY_HAND: {"color": "#1a9a78", "marker": "^", "linestyle": "none", "markersize": 7},
    COMPILED: {"color": "#b062d0", "marker": "D", "linewidth": 1.2},
}
_STYLE = {
    **dict.fromkeys(["text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"], _INK),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titleweight": "bold",
    "axes.titlesize": 11,
    "axes.grid": True,
    "grid.color": _INK,
    "grid.alpha": 0.2,
    "lines.markersize": 5.5,
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "svg.fonttype": "none",  # Text stays text, which keeps the file small.
    "svg.hashsalt": "curves",  # The same measurements give the same file.
}


def draw(measurements, workloads, path):
    workloads = [name for name in workloads if measurements.measured(name, *SERIES)]
    rows = math.ceil((len(workloads) + 1) / _COLUMNS)
    with plt.rc_context(_STYLE):
        figure = plt.figure(figsize=(9, 2.35 * rows), layout="constrained")
        figure.get_layout_engine().set(hspace=0.08, wspace=0.05)
        *panels, key = (figure.add_subplot(rows, _COLUMNS, place + 1) for place in range(len(workloads) + 1))
        for name, panel in zip(workloads, panels, strict=True):
            _draw_panel(panel, measurements, name)
        key.axis("off")
        lines = [Line2D([], [], label=title, **_LOOKS[series]) for series, title in SERIES.items()]
        key.legend(handles=lines, loc="center", frameon=False, handlelength=2.8, labelspacing=0.8)
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, format="svg", transparent=True, metadata={"Date": None})
        plt.close(figure)


def _draw_panel(panel, measurements, name):
    points = measurements.measured(name, *SERIES)
    slowest = max(point.seconds for point in points)
    least, most = (extreme(point.memory for point in points) for extreme in (min, max))
    scale, unit = (1e3, "ms") if slowest < 0.1 else (1, "s")
    for series, look in _LOOKS.items():
        if curve := measurements.curve(name, series):
            panel.plot([point.memory for point in curve], [point.seconds * scale for point in curve], **look)
    panel.set(xscale="log", xlim=(least / 1.3, most * 1.3), ylim=(0, slowest * scale * 1.12))
    panel.set(title=name, xlabel="Process memory, MiB", ylabel=f"Step, {unit}")
    panel.xaxis.set_major_locator(LogLocator(subs=(1, 3) if most > 20 * least else (1, 2, 5)))
    panel.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    panel.xaxis.set_minor_locator(NullLocator())
    panel.yaxis.set_major_locator(MaxNLocator(5, steps=(1, 2, 5, 10)))
