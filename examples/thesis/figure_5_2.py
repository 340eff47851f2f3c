"""Figure 5.2: SAEM-PMCMC's estimates over the data sets of study C1."""

import common


def main(options: common.Options) -> None:
    common.histograms("5.2", "SAEM-PMCMC", options)


if __name__ == "__main__":
    main(common.command_line(__doc__))
