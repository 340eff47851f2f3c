"""Figure 1.1: ten Ornstein-Uhlenbeck paths, by Euler-Maruyama and by the exact transition."""

import common
import numpy as np

from csaem import ou

K, TAU, GAMMA = 1, 1.8, 0.05
TIMES = np.arange(101)


def main(options: common.Options) -> None:
    # The thesis gives no numbers here, so the paths are held to the stationary laws.
    schemes = {
        "Euler-Maruyama": (1, GAMMA / np.sqrt(1 - (1 - 1 / TAU) ** 2)),
        "Exact": (None, np.sqrt(ou.covariance(TIMES[-1], TAU, GAMMA).item())),
    }
    figure, rows = common.new_figure(3.2, "Ten paths, in steps of 1"), []
    for axes, (name, (steps, sd)) in zip(figure.subplots(1, 2, sharey=True), schemes.items()):
        paths = ou.simulate(TIMES, K, TAU, GAMMA, paths=10, euler_steps=steps, seed=1)
        axes.plot(TIMES, paths.T, linewidth=0.7)
        axes.set(title=name, xlabel="time", ylabel="X")
        late = paths[:, TIMES > 10 * TAU]
        rows.append([name, *(f"{x:.4f}" for x in (K * TAU, late.mean(), sd, late.std()))])
    header = ["Scheme", "Mean, theory", "Mean, csaem", "SD, theory", "SD, csaem"]
    common.print_table("Figure 1.1, once the start is forgotten", header, rows)
    common.save(figure, "1.1", options)


if __name__ == "__main__":
    main(common.command_line(__doc__))
