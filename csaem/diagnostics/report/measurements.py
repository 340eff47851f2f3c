"""The report's sections on the measurements, and on their predictions and residuals."""

from functools import partial

from ..plots import painting
from .panels import gallery
from .parts import Painter, Section, picture
from .shown import Shown, of_output


def data(shown: Shown) -> Section:
    painters = [
        partial(painting.series, table=of_output(shown.seen, name), time=shown.time, output=name)
        for name in shown.measured
    ]
    caption = f"A line joins a subject's measurements.{_censoring(shown)}"
    return Section("Data", [picture(painters, 2, 3.4, caption)])


def paths(shown: Shown) -> Section:
    caption = (
        "{} against {}. Blue is the subject's own prediction, with its 90% band; the dashed "
        "line is the population's.{}"
    )
    censoring = " Orange values are censored, at their limits." * ("censored" in shown.seen)
    galleries = [
        gallery(
            of_output(shown.curves, name),
            of_output(shown.seen, name),
            caption.format(name, shown.time, censoring),
        )
        for name in shown.outputs
    ]
    return Section("Individual paths", [], galleries=galleries)


def predictions(shown: Shown) -> Section:
    painters = [
        partial(
            painting.agreement, table=of_output(shown.table, name), prediction=kind, output=name
        )
        for name in shown.outputs
        for kind in ("population", "individual")
    ]
    caption = "The individual predictions have seen the measurements, so they flatter the model."
    return Section(
        "Observed and predicted", [picture(painters, 2, 3.4, caption + _censoring(shown))]
    )


def residuals(shown: Shown) -> Section:
    pictures, rows = [], [["output", "kind", "mean", "SD", "lag-1 correlation"]]
    for name in shown.scored:
        table, painters = of_output(shown.table, name), list[Painter]()
        for kind in ["residual", "npde"][: 1 + (name in shown.outputs)]:
            scores = table[kind].to_numpy()
            scatter = partial(
                painting.scatter_of, scores=scores, kind=kind, censored=table.get("censored", 0)
            )
            painters += [
                partial(scatter, x=table["time"].to_numpy(), x_name=shown.time),
                partial(scatter, x=table["population"].to_numpy(), x_name="population prediction"),
                partial(painting.normality, scores=scores, kind=kind),
                partial(painting.autocorrelation, table=table, kind=kind),
            ]
            pairs = table[kind] * table.groupby("subject")[kind].shift()
            figures = (
                table[kind].mean(),
                table[kind].std(),
                pairs.mean() / (table[kind] ** 2).mean(),
            )
            rows.append([name, kind, *(f"{x:z.2f}".replace("nan", "") for x in figures)])
        caption = (
            f"{name}: residuals one step ahead, and below them NPDE. If the model is right, "
            "both are standard normal, with no trend (orange). Autocorrelation beyond the grey "
            "band suggests system noise."
        )
        if name not in shown.outputs:  # an event's residual always follows its time
            painters = painters[2:]
            caption = (
                f"{name}: residuals of the time since the last row. If the model is right, "
                "they are standard normal and independent."
            )
        pictures.append(picture(painters, 4, 2.4, caption))
    return Section("Residuals", pictures, rows)


def _censoring(shown: Shown) -> str:
    return " Orange triangles are censored values, at their limits." * ("censored" in shown.seen)
