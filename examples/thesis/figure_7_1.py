"""Figure 7.1: one subject's imputed path as DA1 iterates, against the path that made the data."""

import common
import numpy as np

import csaem

STUDY = common.SPARSE
STEP = STUDY.gap / common.SUBSTEPS
ITERATIONS = [0, 10, 100]


def main(options: common.Options) -> None:
    steps = np.arange(1, STUDY.measurements * common.SUBSTEPS + 1)
    fine = common.design(STEP * steps, common.SUBJECTS)
    fine = csaem.simulate(common.OU, fine, common.named(STUDY.truth), seed=1, hidden=True)
    is_measured = np.tile(steps % common.SUBSTEPS == 0, common.SUBJECTS)
    fine["y"] = fine.y.where(is_measured)
    fit = options.method(common.METHODS["DA1"]).fit(
        common.OU,
        fine[is_measured],
        start=common.named(STUDY.start),
        seed=1,
        threads=options.threads,
    )

    subject, model = fine[fine.id == 0], common.euler_model(STEP)
    figure, rows = common.new_figure(3.4, "A path imputed at DA1's successive estimates"), []
    for axes, iteration in zip(figure.subplots(1, len(ITERATIONS), sharey=True), ITERATIONS):
        params = common.named(fit.trace[common.NAMES].iloc[iteration])
        table = common.in_steps(subject, STEP)
        paths = csaem.samplers.ffbs(model, table, params, draws=200, seed=1)["X"].to_numpy()
        axes.plot(subject.time, paths[:, 0], label="imputed")
        axes.plot(subject.time, subject.X, color="black", linewidth=1, label="true")
        axes.plot(subject.time, subject.y, ".", color="C3", label="measured")
        axes.set(title=f"iteration {iteration}", xlabel="time")
        distance = np.sqrt(((paths.T - subject.X.to_numpy()) ** 2).mean())
        rows.append(
            [iteration, *(f"{x:.3f}" for x in (params["gamma"], params["sigma"], distance))]
        )
    header = ["Iteration", "gamma", "sigma", "RMS distance from the true path"]
    common.print_table("Figure 7.1, for which the thesis has no numbers", header, rows)
    common.save(figure, "7.1", options)


if __name__ == "__main__":
    main(common.command_line(__doc__))
