"""The group's figures, as SVG. Each takes rows of a group table."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path

STYLE: Any = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "brainsage",
    "font.size": 9,
    "legend.frameon": False,
}
STYLE |= {"axes.spines.top": False, "axes.spines.right": False}
RED, BLUE, GREY = "#af192d", "#2150a0", "#9aa5b1"


def styled() -> AbstractContextManager[None]:
    """Draw inside this: it keeps users' labels from being read as formulas."""
    return matplotlib.rc_context(STYLE)


def _axes(x: str = "", y: str = "", size: tuple[float, float] = (5.2, 3.7)) -> Axes:
    return Figure(size, layout="constrained").add_subplot(xlabel=x, ylabel=y)


def _svg(axes: Axes) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # the browser has the glyphs that matplotlib's font lacks
        axes.figure.savefig(buffer, format="svg", dpi=160, metadata={"Date": None, "Creator": None})  # type: ignore[union-attr]
    return buffer.getvalue()


def _groups(rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    labels = rows.group.fillna("") if "group" in rows else pd.Series("", rows.index)
    for label in labels.value_counts().index[:10]:
        yield label or ("no group" if labels.nunique() > 1 else "everybody"), rows[labels == label]


def predicted_against_true(rows: pd.DataFrame) -> bytes:
    axes, groups = _axes("age (years)", "predicted age (years)"), dict(_groups(rows))
    dots = [
        axes.scatter(own.age, own.predicted_age, 14, alpha=0.65, lw=0, rasterized=len(rows) > 600)
        for own in groups.values()
    ]
    axes.axline((rows.age.mean(),) * 2, slope=1, color=GREY, lw=1)
    axes.legend(dots, [f" {label}" for label in groups])
    return _svg(axes)


def gaps_by_group(rows: pd.DataFrame) -> bytes:
    axes, groups = _axes(y="corrected gap (years)"), dict(_groups(rows))
    for n, own in enumerate(groups.values()):
        jitter = np.random.default_rng(0).uniform(-0.18, 0.18, len(own))
        axes.scatter(n + jitter, own.gap_corrected, 12, alpha=0.5, lw=0, rasterized=len(rows) > 600)
        axes.boxplot(own.gap_corrected, positions=[n], widths=0.5, showfliers=False, medianprops={"color": "black"})
    axes.set_xticks(range(len(groups)), list(groups))
    axes.axhline(0, color=GREY, lw=1)
    return _svg(axes)


def bars(labels: Sequence[str], values: Sequence[float], title: str) -> bytes:
    axes = _axes(title)
    axes.barh(range(len(labels)), values, color=[RED if value > 0 else BLUE for value in values], tick_label=labels)
    axes.invert_yaxis()
    axes.locator_params("x", nbins=4)  # long names leave little room
    return _svg(axes)


def intervals(scores: pd.DataFrame, title: str) -> bytes:
    axes = _axes(title, size=(5.2, max(2.2, 0.6 + 0.22 * len(scores))))
    scores = scores.round(6)  # or a perfect score's rounding errors would fill the axis
    axes.hlines(range(len(scores)), scores.ci_low, scores.ci_high, GREY)
    axes.scatter(scores.value, range(len(scores)), color=BLUE, zorder=3)
    axes.set_yticks(
        range(len(scores)),
        [f"{row.model} ({row.features if len(row.features) < 26 else 'all inputs'})" for row in scores.itertuples()],
    )
    axes.set_ylim(len(scores) - 0.5, -0.5)
    return _svg(axes)


def roc(rows: pd.DataFrame, classes: Sequence[str]) -> bytes:
    axes, shown = _axes("1 - specificity", "sensitivity"), classes[1:] if len(classes) == 2 else classes
    for label in shown:
        counts = pd.crosstab(-rows[f"p_{label}"], rows.label == label).reindex(columns=[False, True], fill_value=0)
        axes.plot(*np.vstack([[0, 0], counts.cumsum() / counts.sum()]).T)
    axes.legend(axes.lines[: len(shown)], [f" {label} against the rest" for label in shown], loc="lower right")
    axes.plot([0, 1], [0, 1], color=GREY, lw=1)
    return _svg(axes)


def confusion(rows: pd.DataFrame, classes: Sequence[str]) -> bytes:
    axes = _axes("predicted", "true")
    counts = pd.crosstab(rows.label, rows.predicted).reindex(index=classes, columns=classes, fill_value=0).to_numpy()
    axes.imshow(counts, "Blues", vmin=0, vmax=1.6 * counts.max())
    for (row, column), count in np.ndenumerate(counts):
        axes.text(column, row, str(count), ha="center", va="center", size=12)
    axes.set_xticks(range(len(classes)), classes)
    axes.set_yticks(range(len(classes)), classes)
    return _svg(axes)


def chords(connections: pd.DataFrame) -> bytes:
    axes, names = _axes(size=(6, 6)), sorted({*connections.source, *connections.target})
    angles = dict(zip(names, np.linspace(0, 2 * np.pi, len(names), endpoint=False), strict=True))
    places = {name: np.array([np.cos(angle), np.sin(angle)]) for name, angle in angles.items()}
    for row in connections.itertuples():
        a, b, colour = places[row.source], places[row.target], RED if row.weight > 0 else BLUE
        curve = Path([a, (a + b) / 8, b], [Path.MOVETO, Path.CURVE3, Path.CURVE3])
        width = 4 * (row.weight / connections.weight.abs().max()) ** 2
        axes.add_patch(PathPatch(curve, fill=False, color=colour, lw=max(width, 0.6), alpha=0.25 + 0.7 * row.stability))
        if row.directed:
            axes.annotate(
                "", tuple(b), tuple(b + 0.1 * ((a + b) / 8 - b)), arrowprops={"arrowstyle": "-|>", "color": colour}
            )
    for name, angle in angles.items():
        left = np.cos(angle) < 0
        turn = {
            "rotation": np.degrees(angle) + 180 * left,
            "rotation_mode": "anchor",
            "ha": "right" if left else "left",
        }
        axes.text(
            1.05 * np.cos(angle),
            1.05 * np.sin(angle),
            name if len(name) < 34 else f"{name[:19]}…{name[-13:]}",
            va="center",
            size=7.5,
            **turn,
        )
    axes.plot(*np.array(list(places.values())).T, "ko", ms=3)
    reach = 1.2 + 0.04 * min(max(map(len, names)), 33)
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect=1)
    axes.axis("off")
    return _svg(axes)


def curves(table: pd.DataFrame, x: str, y: str, by: str, log: bool = False) -> bytes:
    axes, groups = _axes(x.replace("_", " "), y.replace("_", " ")), dict(list(table.groupby(by, sort=False)))
    axes.legend([axes.plot(own[x], own[y], "o-", ms=4)[0] for own in groups.values()], list(groups))
    axes.set(yscale="log" if log and (table[y] > 0).any() else "linear", xticks=table[x].unique())
    return _svg(axes)
