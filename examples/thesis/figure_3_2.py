"""Figures 3.2 and 3.3: PMMH's traces on the growth model, whole and after the burn-in."""

import common
import numpy as np

import csaem

TRUTH = {"sigma_v": np.sqrt(2), "sigma_w": np.sqrt(3)}
START = {"sigma_v": 10, "sigma_w": 10}
STEP = {"sigma_v": 0.15, "sigma_w": 0.08}


def main(options: common.Options) -> None:
    draws = 3000 if options.quick else 50_000
    burn_in = draws // 10
    series = csaem.simulate(common.GROWTH, common.design(range(1, 51)), TRUTH, seed=1)
    bound = csaem.ParticleFilter(common.GROWTH, series, particles=100, resample="always", threads=1)
    chain = csaem.samplers.pmmh(bound, STEP, start=START, draws=draws, seed=1)

    figure, rows = common.new_figure(4.2, f"PMMH, which accepted {chain.acceptance:.0%}"), []
    for panels, (name, truth) in zip(figure.subplots(2, 2, sharex="col"), TRUTH.items()):
        whole = chain.values[name]
        kept = whole.iloc[burn_in:]
        for axes, trace in zip(panels, [whole, kept]):
            axes.plot(trace, linewidth=0.5, label="chain")
            axes.axhline(truth, color="red", label="truth")
            axes.set(ylabel=name)
        low, high = kept.quantile([0.025, 0.975])
        rows.append([name, f"{truth:.2f}", f"{kept.mean():.2f}", f"{low:.2f} to {high:.2f}"])
    for axes, label in zip(panels, ["iteration", f"iteration, from {burn_in:,} on"]):
        axes.set(xlabel=label)
    header = ["Parameter", "Thesis settles near", "Posterior mean", "95% interval"]
    common.print_table("Figures 3.2 and 3.3", header, rows)
    common.save(figure, "3.2", options)


if __name__ == "__main__":
    main(common.command_line(__doc__))
