"""Figure 5.1: SAEM-MCMC's estimates over the data sets of study C1."""

import common


def main(options: common.Options) -> None:
    common.histograms("5.1", "SAEM-MCMC", options)


if __name__ == "__main__":
    main(common.command_line(__doc__))
