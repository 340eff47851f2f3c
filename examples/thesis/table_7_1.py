"""Table 7.1: the thesis's six methods on sparse data, then SaemDa() and the maxima."""

import common


def main(options: common.Options) -> None:
    found = common.reproduce(common.SPARSE, common.METHODS, options)
    found[common.EULER] = common.euler_maxima(common.SPARSE, common.SUBSTEPS, options)
    common.compare("Table 7.1", common.SPARSE, common.TABLE_7_1, found)


if __name__ == "__main__":
    main(common.command_line(__doc__))
