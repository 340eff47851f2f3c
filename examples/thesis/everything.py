"""Every figure and table in one process, so that those that use the same fits share them."""

from importlib import import_module
from pathlib import Path

import common


def main(options: common.Options) -> None:
    for script in sorted(Path(__file__).parent.glob("*_[0-9]_[0-9].py")):
        import_module(script.stem).main(options)


if __name__ == "__main__":
    main(common.command_line(__doc__))
