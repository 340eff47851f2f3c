"""Draws the diagnostics' tables on axes. Names from a model or a table are never read as maths."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from scipy.interpolate import RectBivariateSpline
from scipy.ndimage import gaussian_filter1d
from scipy.special import ndtri

from ...runtime.arrays import Floats

INK, MODEL, OTHER, FAINT = "#22303c", "#1f6fb2", "#d1600f", "#8a97a3"
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
MOST_LINES, LONGEST_LINE = 300, 2000  # subjects in a plot of the data, and points
LOG_BEYOND = 60  # positive values get a log scale if the largest is so many times the lowest tenth
LAGS, MOST_TICKS = 8, 10


def label(ax: Axes, x: str, y: str, title: str = "") -> None:
    ax.set_xlabel(shortened(x), **PLAIN)
    ax.set_ylabel(shortened(y), **PLAIN)
    ax.set_title(shortened(title), fontsize="medium", **PLAIN)
    ax.spines[["top", "right"]].set_visible(False)


def shortened(text: object, most: int = 36) -> str:
    words = " ".join(str(text).split())
    return words if len(words) <= most else f"{words[: most - 1]}…"


def wants_log(values: "pd.Series[float] | Floats") -> bool:
    known = np.asarray(values)[np.isfinite(values)]
    if not len(known) or known.min() <= 0:
        return False
    return bool(known.max() > LOG_BEYOND * np.quantile(known, 0.1))


def use_log(ax: Axes, which: str) -> None:
    for name in which:
        ax.set(**{f"{name}scale": "log"})
        axis = getattr(ax, f"{name}axis")
        axis.set_major_locator(LogLocator(numticks=7))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_formatter(NullFormatter())


def legend(ax: Axes, columns: int = 3) -> None:
    """Above the axes, where it hides nothing."""
    shown = ax.legend(
        loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, frameon=False, fontsize="small",
        borderaxespad=0.2, columnspacing=1.2, handlelength=1.5,
    )  # fmt: skip
    for text in shown.get_texts():
        text.set(**PLAIN)


def dots(ax: Axes, x: Any, y: Any, censored: Any = 0, color: str = INK) -> None:
    """Smaller and fainter the more there are. A censored value points to where it lies."""
    x, y = np.asarray(x), np.asarray(y)
    crowd, side = max(len(x) / 150, 1), np.broadcast_to(censored, x.shape)
    style: dict[str, Any] = {"s": max(14 / crowd**0.4, 2), "alpha": max(0.75 / crowd**0.35, 0.08)}
    style |= {"linewidths": 0, "rasterized": crowd > 3, "zorder": 3}
    for code, marker, shade in (0, "o", color), (1, "v", OTHER), (-1, "^", OTHER):
        if (own := side == code).any():
            ax.scatter(x[own], y[own], marker=marker, color=shade, **style)


def trend(ax: Axes, x: Floats, y: Floats) -> None:
    """The means of up to ten equal groups."""
    points = pd.DataFrame({"x": x, "y": y})[np.isfinite(x + y)]
    if (count := min(len(points) // 10, 10)) > 1:
        cuts = np.quantile(points["x"], np.arange(1, count) / count, method="higher")
        means = points.groupby(np.searchsorted(cuts, points["x"], "right")).mean()
        ax.plot(means["x"], means["y"], color=OTHER, lw=1.6, zorder=4)


def series(ax: Axes, table: pd.DataFrame, time: str, output: str) -> None:
    keys = [name for name in ("subject", "course") if name in table]
    courses = [rows for _, rows in table.groupby(keys, sort=False)]
    shown = courses[:: -(-len(courses) // MOST_LINES) or 1]
    lines = [rows[["time", "observed"]].to_numpy() for rows in shown]
    alpha = min(0.7, 2.5 / max(len(lines), 1) ** 0.5)
    # In pieces, since Matplotlib's rasteriser needs memory for all the pixels that a line crosses.
    lines = [x[k : k + LONGEST_LINE + 1] for x in lines for k in range(0, len(x), LONGEST_LINE)]
    ax.add_collection(
        LineCollection(lines, colors=MODEL, lw=0.7, alpha=alpha, rasterized=len(table) > 2000)
    )
    dots(ax, table["time"], table["observed"], table.get("censored", 0))
    if wants_log(table["observed"]):
        use_log(ax, "y")
    label(ax, time, output)


def path(
    ax: Axes, curve: pd.DataFrame, seen: pd.DataFrame, time: str, output: str, *, is_log: bool
) -> None:
    """One subject's predictions and measurements."""
    courses = curve.groupby("course") if "course" in curve else [(1, curve)]
    for k, (_, rows) in enumerate(courses):
        names = ["population", "individual", "its band"] if not k else [None] * 3
        ax.plot(rows["time"], rows["population"], color=FAINT, lw=1, ls="--", label=names[0])
        ax.plot(rows["time"], rows["individual"], color=MODEL, lw=1.3, label=names[1])
        ax.fill_between(
            rows["time"], rows["lower"], rows["upper"], color=MODEL, alpha=0.2, lw=0, label=names[2]
        )
    dots(ax, seen["time"], seen["observed"], seen.get("censored", 0))
    if is_log and len(seen):
        use_log(ax, "y")
        ax.set_ylim(
            seen["observed"].min() / 3, max(seen["observed"].max(), curve["upper"].max()) * 1.5
        )
    label(ax, time, output, f"subject {curve['subject'].iloc[0]}")


def agreement(ax: Axes, table: pd.DataFrame, prediction: str, output: str) -> None:
    dots(ax, table[prediction], table["observed"], table.get("censored", 0))
    both = np.append(table[prediction], table["observed"])
    if wants_log(table["observed"]):
        use_log(ax, "xy")
        both = both[both > table["observed"].min() / 30]
    ends = [np.nanmin(both), np.nanmax(both)]
    ax.plot(ends, ends, color=MODEL, lw=1.2, zorder=4)
    if ax.get_xscale() == "log":
        ax.set_xlim(ends[0] / 1.5, ends[1] * 1.5)
    label(ax, f"{prediction} prediction", f"observed {output}")


def scatter_of(
    ax: Axes, x: Floats, scores: Floats, x_name: str, kind: str, censored: Any = 0
) -> None:
    dots(ax, x, scores, censored)
    for height in -1.96, 0, 1.96:
        ax.axhline(height, color=FAINT, lw=0.8, ls="--" if height else "-")
    trend(ax, x, scores)
    if wants_log(x):
        use_log(ax, "x")
    label(ax, x_name, kind)


def normality(ax: Axes, scores: Floats, kind: str) -> None:
    ordered = np.sort(scores[np.isfinite(scores)])
    dots(ax, ndtri((np.arange(len(ordered)) + 0.5) / len(ordered)), ordered)
    ax.axline((0, 0), slope=1, color=MODEL, lw=1.2)
    label(ax, "normal quantile", kind)


def autocorrelation(ax: Axes, table: pd.DataFrame, kind: str) -> None:
    """Within subjects. The band holds 95% of what independent residuals would give."""
    scores, by_subject = table[kind], table.groupby("subject", sort=False)[kind]
    products = [(scores * by_subject.shift(lag)).dropna() for lag in range(1, LAGS + 1)]
    products = [x for x in products if len(x) >= 10]
    lags, limit = np.arange(1, len(products) + 1), 1.96 / np.sqrt([len(x) for x in products])
    ax.bar(lags, 2 * limit, 1, -limit, color=FAINT, alpha=0.25, lw=0)
    ax.bar(lags, [x.mean() / (scores**2).mean() for x in products], 0.4, color=MODEL)
    ax.axhline(0, color=INK, lw=0.8)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if not products:
        ax.text(0.5, 0.7, "too few pairs", ha="center", color=FAINT, transform=ax.transAxes)
    label(ax, "lag, in measurements", f"autocorrelation of {kind}")


def effect_against(ax: Axes, scores: "pd.Series[float]", covariate: "pd.Series[Any]") -> None:
    known = scores.notna() & covariate.notna()
    y, values = scores[known].to_numpy(np.float64), covariate[known]
    if values.dtype.kind == "f" and values.nunique() > 4:
        dots(ax, values, y)
        trend(ax, np.asarray(values, np.float64), np.asarray(y, np.float64))
    else:
        codes, levels = pd.factorize(values, sort=True)
        dots(ax, codes + 0.3 * (np.arange(len(y)) * 0.618 % 1 - 0.5), y)
        places = np.arange(len(levels))
        ax.hlines(pd.Series(y).groupby(codes).mean(), places - 0.3, places + 0.3, OTHER)
        names = [shortened(f"{x:g}" if isinstance(x, float) else x, 12) for x in levels]
        is_crowded = sum(map(len, names)) > 20
        slant: dict[str, Any] = {"rotation": 40, "ha": "right"} if is_crowded else {}
        step = -(-len(places) // MOST_TICKS) or 1
        ax.set_xticks(places[::step])
        ax.set_xticklabels(names[::step], **PLAIN | slant)
    ax.axhline(0, color=FAINT, lw=0.8)
    label(ax, str(covariate.name), f"{scores.name}, in SDs")


def effect_distribution(ax: Axes, scores: "pd.Series[float]") -> None:
    known = scores.dropna().to_numpy(np.float64)
    reach = np.ceil(np.abs(known).max(initial=3))
    if len(known):
        heights, edges = np.histogram(
            known, 4 * (3 + len(known) // 100), (-reach, reach), density=True
        )
        ax.stairs(heights, edges, fill=True, color=MODEL, alpha=0.4)
    z = np.linspace(-reach, reach, 81)
    ax.plot(z, np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi), color=INK, lw=1)
    ax.set_yticks([])
    label(ax, f"{scores.name}, in SDs", "")


def effect_pair(ax: Axes, x: "pd.Series[float]", y: "pd.Series[float]") -> None:
    dots(ax, x, y)
    trend(ax, np.asarray(x, np.float64), np.asarray(y, np.float64))
    label(ax, str(x.name), str(y.name))


def predictive_check(ax: Axes, table: pd.DataFrame, x_name: str, y_name: str) -> None:
    for k, (percentile, rows) in enumerate(table.groupby("percentile")):
        color, name = (
            (OTHER, "simulated median") if percentile == 50 else (MODEL, "simulated tails")
        )
        style: dict[str, Any] = {"color": color, "alpha": 0.25, "label": name if k < 2 else None}
        if len(rows) > 1:
            ax.fill_between(rows["x"], rows["lower"], rows["upper"], lw=0, **style)
        else:
            ax.vlines(rows["x"], rows["lower"], rows["upper"], lw=20, **style)
        line, shown = "o-" if percentile == 50 else "o--", "observed" if k == 1 else None
        ax.plot(rows["x"], rows["observed"], line, ms=3, lw=1.2, color=INK, label=shown)
        if len(drawn := rows[rows["imputed"]]):
            hollow: dict[str, Any] = {"mec": INK, "mfc": "white", "ms": 5}
            is_named = "censored" in ax.get_legend_handles_labels()[1]
            ax.plot(
                drawn["x"], drawn["observed"], "o", label=None if is_named else "censored", **hollow
            )
    places = np.unique(table["x"])
    if places[0] > 0 and places[-1] > 8 * np.median(places):
        use_log(ax, "x")
    if wants_log(np.append(table["observed"], table["lower"])):
        use_log(ax, "y")
    label(ax, x_name, y_name)
    legend(ax, columns=2)


def course_of(ax: Axes, trace: pd.DataFrame, name: str) -> None:
    """A parameter through the iterations, with the final maximisation shaded."""
    values = trace.iloc[:, 2:][name]
    ax.plot(trace.index, values, color=MODEL, lw=1.3)
    if (is_finish := trace.iloc[:, 0] == "finish").any():
        ax.axvspan(
            trace.index[is_finish][0] - 0.5, trace.index[-1] + 0.5, color=FAINT, alpha=0.2, lw=0
        )
    ax.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    ax.ticklabel_format(axis="y", useOffset=False)
    label(ax, "iteration", name)


def contours(ax: Axes, grid: pd.DataFrame, top: float, estimate: tuple[float, float]) -> None:
    falls = np.nan_to_num(top - grid.to_numpy(), nan=1e6, posinf=1e6).clip(0, 1e6)
    levels = [0, 0.5, 1, 2, 3, 5, 10, 20]
    x, y = grid.columns.to_numpy(), grid.index.to_numpy()
    fine = np.linspace(x[0], x[-1], 100), np.linspace(y[0], y[-1], 100)
    # Smoothed on a log scale, so that a steep corner does not ring through the rest.
    degree = min(len(x) - 1, 3)
    spline = RectBivariateSpline(y, x, np.log1p(falls / 10), kx=degree, ky=degree)
    smooth = 10 * np.expm1(spline(fine[1], fine[0]))
    shades = colormaps["Blues"](np.linspace(0.85, 0.1, len(levels) - 1))
    filled = ax.contourf(*fine, smooth.clip(0), levels, colors=shades)
    ax.contour(*fine, smooth, [3], colors=OTHER, linewidths=1.2)
    ax.plot(*estimate, "+", color="white", ms=9, mew=1.5, clip_on=False)
    ax.figure.colorbar(filled, ax=ax, label="fall in log-likelihood", format="%g")
    ax.xaxis.set_major_locator(MaxNLocator(5))
    label(ax, str(grid.columns.name), str(grid.index.name))


def density(ax: Axes, draws: Floats, name: str, legend_name: str | None) -> None:
    """A smoothed histogram. It is reflected at the outermost draws, so it crosses no bound."""
    span = np.quantile(draws, [0.0002, 0.9998])
    heights, edges = np.histogram(draws, 400, (span[0], span[1]), density=True)
    width = 0.8 * np.ptp(np.quantile(draws, [0.25, 0.75])) * draws.size**-0.2
    smooth = gaussian_filter1d(heights, max(width / (edges[1] - edges[0]), 1))
    ax.plot((edges[1:] + edges[:-1]) / 2, smooth, label=legend_name)
    ax.autoscale(axis="y")
    ax.set_ylim(bottom=0)
    label(ax, name, "posterior density")
    if legend_name:
        legend(ax)


def against_band(
    ax: Axes, table: pd.DataFrame, x_name: str, y_name: str, *, is_stepped: bool = False
) -> None:
    """An observed share or chance, against the same in simulated studies."""
    x = table["x"]
    ax.fill_between(x, table["lower"], table["upper"], color=MODEL, alpha=0.2, lw=0)
    ax.plot(x, table["simulated"], color=MODEL, lw=1.2)
    style: dict[str, Any] = {"drawstyle": "steps-mid"} if is_stepped else {"marker": "o", "ms": 3}
    ax.plot(x, table["observed"], color=INK, lw=1.2, **style)
    ax.set_ylim(-0.02, 1.02 if is_stepped else None)
    label(ax, x_name, y_name)
