"""Figure 6.2: the error of data augmentation on sparse data, by the number M of sub-steps."""

import common
import pandas as pd

import csaem

STUDY = common.SPARSE
PUBLISHED_BOUND = 40  # per cent, on the effects' means and SDs, for M above 1
SLOW_COUNTS = [1, 2, 3, 4, 6, 10, 15]  # the added curves are smooth, and cost more


def errors(estimates: pd.DataFrame) -> "pd.Series[float]":
    """Of the mean over data sets, in per cent."""
    return 100 * (estimates.mean() / list(STUDY.truth) - 1)


def main(options: common.Options) -> None:
    counts = [1, common.SUBSTEPS] if options.quick else list(range(1, 16))
    few = [m for m in counts if m in SLOW_COUNTS]
    found = {
        "DA1": {m: options.estimates(STUDY, csaem.SaemDa.published("da1", m)) for m in counts},
        common.EULER: {m: common.euler_maxima(STUDY, m, options) for m in few},
        "SaemDa(substeps=M)": {m: options.estimates(STUDY, csaem.SaemDa(substeps=m)) for m in few},
    }
    curves = {name: pd.DataFrame(map(errors, at.values()), list(at)) for name, at in found.items()}
    exact = errors(options.estimates(STUDY, common.METHODS[common.EXACT]))

    figure = common.new_figure(5, f"Error of the mean over {options.sets(STUDY)} data sets, in %")
    for axes, parameter in zip(figure.subplots(2, 3, sharex=True).flat, common.NAMES):
        for name, curve in curves.items():
            axes.plot(curve[parameter], ".-", label=name)
        axes.axhline(exact[parameter], color="black", linestyle="--", label=common.EXACT)
        axes.set(title=parameter, xticks=counts[::2])
    for axes in figure.axes[3:]:
        axes.set(xlabel="M")

    rows = [
        [name, m, *(f"{x:+.0f}" for x in curve.loc[m])]
        for name, curve in curves.items()
        for m in curve.index
    ]
    rows.append([common.EXACT, "", *(f"{x:+.0f}" for x in exact)])
    common.print_table("Figure 6.2: errors in %", ["Method", "M", *common.NAMES], rows)
    sizes = curves["DA1"].abs()
    worst = sizes.iloc[1:, :4].to_numpy().max()
    claims: list[list[object]] = [
        ["Best M, by the mean size of the errors", common.SUBSTEPS, sizes.mean(axis=1).idxmin()],
        ["Worst error of the first four, M > 1", f"under {PUBLISHED_BOUND}%", f"{worst:.0f}%"],
    ]
    common.print_table("What the thesis reads from it", ["DA1", "Thesis", "csaem"], claims)
    common.save(figure, "6.2", options)


if __name__ == "__main__":
    main(common.command_line(__doc__))
