"""Reproduces the poster of Sánchez Ibáñez and Núñez Antonio, with LISA added.

Usage: python examples/poster.py [FOLDER], which gets the figures.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import csaem
from csaem.circular import ProjectedNormal, plots, projected_normal

SHARDS, DRAWS = 5, 10_000
METHODS = {
    "whole": {},
    "consensus": {"shards": SHARDS, "combine": "consensus"},
    "LISA": {"shards": SHARDS, "combine": "lisa"},
}
PUBLISHED = {
    "whole, published": ["1.987 (1.910, 2.062)", "0.969 (0.901, 1.027)"],
    "consensus, published": ["1.995 (1.918, 2.074)", "0.977 (0.906, 1.043)"],
}


def turtle_figure() -> Figure:
    degrees = pd.read_csv(Path(__file__).with_name("turtles.csv")).degrees
    figure = Figure((10.5, 4.2), layout="constrained")
    left, middle, right = figure.subplots(1, 3, subplot_kw={"projection": "polar"})
    plots.points(degrees, "compass", ax=left).set_title("76 turtles")
    plots.means(degrees, "compass", ax=middle).set_title("Two means")
    plots.rose(degrees, "compass", ax=right).set_title("Fitted densities")
    for covariance, color in ("identity", "C0"), ("general", "C1"):
        law = projected_normal.fit(degrees, covariance, units="compass")
        plots.density(law, ax=right, color=color, label=f"{covariance} covariance")
    right.legend(loc="upper center", bbox_to_anchor=(0.5, -0.08), frameon=False, fontsize="small")
    return figure


def overlays(posteriors: dict[str, csaem.Posterior]) -> Figure:
    figure = Figure((8, 3), layout="constrained")
    for ax, name in zip(figure.subplots(1, 2), ["mu1", "mu2"]):
        for label, posterior in posteriors.items():
            csaem.plots.posterior(posterior, name, label=label, ax=ax)
    return figure


def show(header: list[str], rows: dict[str, list[str]]) -> None:
    for row in header, ["---"] * len(header), *([name, *cells] for name, cells in rows.items()):
        print("|", " | ".join(row), "|")
    print()


def main(folder: Path) -> None:
    angles = projected_normal((2, 1)).rvs(1000, random_state=0)
    posteriors = {
        name: csaem.sample(ProjectedNormal(10), angles, draws=DRAWS, seed=1, threads=1, **options)
        for name, options in METHODS.items()
    }
    form = "{median:.3f} ({lower:.3f}, {upper:.3f})"
    estimates = {
        name: [form.format(**row) for row in posterior.summary(0.9).to_dict("records")]
        for name, posterior in posteriors.items()
    }
    show(["Method", "mu1", "mu2"], estimates | PUBLISHED)
    times = {}
    for name, options in METHODS.items():
        alone = posteriors[name]
        spread = csaem.sample(ProjectedNormal(10), angles, draws=DRAWS, seed=1, **options)
        seconds = np.max([shard.seconds for shard in alone.shards]), alone.seconds, spread.seconds
        times[name] = [f"{x:.2f}" for x in seconds]
    show(["Method", "Slowest shard", "By the clock, one core", "All cores"], times)
    folder.mkdir(parents=True, exist_ok=True)
    turtle_figure().savefig(folder / "turtles.png", dpi=90)
    overlays(posteriors).savefig(folder / "shards.png", dpi=90)


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "."))
