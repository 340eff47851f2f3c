"""The report's sections that set the data against simulated studies."""

from collections.abc import Callable
from functools import partial

from ...model.families.family import Family
from .. import bins, outcomes
from ..plots import painting
from ..vpc import Layout, predictive_checks
from .parts import Section, picture
from .shown import Shown, of_output


def vpc(shown: Shown) -> Section | None:
    """With doses, subjects differ by design, so the check is also shown corrected for that."""
    records = shown.scene.problem.binding.records
    if not (outputs := [name for name in shown.outputs if not shown.families[name].n_levels]):
        return None
    layouts = [Layout("time", corrected=False)]
    if records.is_dose.any() and (shown.table["population"] >= 0).all():
        is_repeated = shown.scene.timeline.doses_before().max() > 1
        layouts.append(Layout("tad" if is_repeated else "time", corrected=True))
    tables = predictive_checks(shown.scene, layouts, 0.9, None)
    painters = [
        partial(
            painting.predictive_check,
            table=of_output(table, name),
            x_name=bins.axis_name(shown.fit, layout.x),
            y_name=name + ", prediction-corrected" * layout.corrected,
        )
        for name in outputs
        for table, layout in zip(tables, layouts)
    ]
    caption = (
        "The data's 5th, 50th and 95th percentiles should lie mostly within the bands, which "
        "hold 95% of the same in simulated studies."
    )
    if any(table["imputed"].any() for table in tables):
        caption += (
            " A hollow point lies among the censored values. Those are drawn from the model, "
            "so it is no evidence that the model fits."
        )
    return Section("Predictive check", [picture(painters, 2, 3.6, caption)])


def events(shown: Shown) -> Section | None:
    if shown.fit.model.equations.reset_by_events:  # which cannot be simulated
        return None
    paint = partial(painting.against_band, x_name="time at risk", is_stepped=True)
    painters = [
        partial(
            paint,
            table=outcomes.survival_check(shown.scene, k, 200),
            y_name=f"share free of {name}",
        )
        for k, name in _numbered(shown, lambda family: family.most_events)
    ]
    caption = (
        "The Kaplan-Meier curve of the time to a first event (black) should lie mostly "
        "within the band, which holds 95% of the same in 200 simulated studies. An event "
        "that is known only to an interval counts at its middle."
    )
    return Section("Events", [picture(painters, 2, 3.6, caption)]) if painters else None


def levels(shown: Shown) -> Section | None:
    pictures = []
    for k, name in _numbered(shown, lambda family: family.n_levels):
        painters = [
            partial(
                painting.against_band,
                table=rows,
                x_name=shown.time,
                y_name=f"share with {name} = {level}",
            )
            for level, rows in outcomes.level_shares(shown.scene, k, 500).groupby("level")
        ]
        caption = (
            f"The share of each level of {name} (black) should lie mostly within the band, "
            "which holds 95% of the same in 500 simulated studies."
        )
        pictures.append(picture(painters, 3, 2.4, caption))
    return Section("Levels over time", pictures) if pictures else None


def _numbered(shown: Shown, is_wanted: Callable[[Family], object]) -> list[tuple[int, str]]:
    outputs = enumerate(shown.scene.outputs)
    return [(k, x.name) for k, x in outputs if x.name in shown.families and is_wanted(x.family)]
