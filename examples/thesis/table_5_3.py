"""Table 5.3: SAEM-MCMC and SAEM-PMCMC on studies C1 and C2, and the exact maximum."""

import common


def main(options: common.Options) -> None:
    for study, published in common.TABLE_5_3.items():
        found = common.reproduce(study, [*published, common.EXACT], options)
        common.compare("Table 5.3", study, published, found)


if __name__ == "__main__":
    main(common.command_line(__doc__))
