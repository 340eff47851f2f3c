"""Figure 3.1: how often PIMH accepts on the growth model, by particles and length of series."""

import common

import csaem

PUBLISHED = {(50, 200): 0.60, (50, 2000): 0.85}  # by length and particles
LENGTHS, PARTICLES = [10, 25, 50, 100], [20, 50, 100, 200, 500, 1000, 2000]


def main(options: common.Options) -> None:
    draws = 30 if options.quick else 10_000
    series = csaem.simulate(common.GROWTH, common.design(range(1, max(LENGTHS) + 1)), seed=1)

    def acceptance(length: int, particles: int) -> float:
        bound = csaem.ParticleFilter(
            common.GROWTH, series[:length], particles=particles, resample="always", threads=1
        )
        return csaem.samplers.pimh(bound, draws=draws, seed=1).acceptance

    rates = {(length, n): acceptance(length, n) for length in LENGTHS for n in PARTICLES}
    figure = common.new_figure(3.6, f"PIMH over {draws:,} iterations")
    axes = figure.subplots()
    for length in LENGTHS:
        axes.plot(PARTICLES, [rates[length, n] for n in PARTICLES], ".-", label=f"T = {length}")
    axes.plot([n for _, n in PUBLISHED], list(PUBLISHED.values()), "k*", label="thesis, T = 50")
    axes.set(xscale="log", xlabel="particles", ylabel="acceptance", ylim=(0, 1))
    axes.set_xticks(PARTICLES, map(str, PARTICLES))
    common.print_table(
        "Figure 3.1: acceptance",
        ["Measurements", "Particles", "Thesis", "csaem"],
        ([*size, f"{rate:.0%}", f"{rates[size]:.0%}"] for size, rate in PUBLISHED.items()),
    )
    common.save(figure, "3.1", options)


if __name__ == "__main__":
    main(common.command_line(__doc__))
