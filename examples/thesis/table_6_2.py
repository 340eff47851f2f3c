"""Table 6.2: data augmentation with gamma drawn, by a random walk or from its conditional."""

import common


def main(options: common.Options) -> None:
    found = common.reproduce(common.SPARSE, common.TABLE_6_2, options)
    common.compare("Table 6.2", common.SPARSE, common.TABLE_6_2, found)


if __name__ == "__main__":
    main(common.command_line(__doc__))
