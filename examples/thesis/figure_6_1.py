"""Figure 6.1: one interval imputed step by step, and jointly given the measurement at its end."""

import common
import numpy as np
import pandas as pd

import csaem

SUBSTEPS, DRAWS, SHOWN = 10, 2000, 15
STEP = common.SPARSE.gap / SUBSTEPS
# A known subject, measured precisely enough for the two ways to differ plainly.
PARAMS = common.named(common.SPARSE.truth) | {"w_tau": 0, "w_k": 0, "sigma": 0.01}
LEFT, MEASURED = 1.8, 1.9


def main(options: common.Options) -> None:
    model = common.euler_model(STEP, "X(0) = left")

    def impute(table: pd.DataFrame) -> np.ndarray:
        table = table.assign(y=np.where(table.time == table.time.max(), MEASURED, np.nan))
        drawn = csaem.samplers.ffbs(model, table, PARAMS, seed=1, threads=options.threads)
        return drawn["X"].to_numpy().reshape(DRAWS, -1)

    grid = common.design(range(SUBSTEPS + 1), DRAWS).assign(left=LEFT)
    joint = impute(grid)
    blind = csaem.simulate(model, grid, PARAMS, seed=1, hidden=True)
    stepwise = blind.X.to_numpy(copy=True).reshape(DRAWS, -1)
    stepwise[:, -1:] = impute(common.design([1], DRAWS).assign(left=stepwise[:, -2]))

    ways = {"Step by step": stepwise, "Jointly": joint}
    figure, rows = common.new_figure(3.4, f"{SHOWN} imputations of {SUBSTEPS} sub-steps"), []
    for axes, (name, paths) in zip(figure.subplots(1, 2, sharey=True), ways.items()):
        axes.plot(STEP * np.arange(SUBSTEPS + 1), paths[:SHOWN].T, color="C0", linewidth=0.7)
        axes.plot(common.SPARSE.gap, MEASURED, "ko", label="measurement")
        axes.set(title=name, xlabel="time", ylabel="X")
        sizes = np.sqrt((np.diff(paths) ** 2).mean(axis=0))
        rows.append([name, *(f"{x:.3f}" for x in (paths[:, -1].mean(), sizes[0], sizes[-1]))])
    title = f"Figure 6.1, for which the thesis has no numbers: from {LEFT} to a measured {MEASURED}"
    common.print_table(title, ["Drawn", "Mean end", "RMS first step", "RMS last step"], rows)
    common.save(figure, "6.1", options)


if __name__ == "__main__":
    main(common.command_line(__doc__))
