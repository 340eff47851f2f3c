"""The `csaem` command."""

import sys
from collections.abc import Sequence

from .parser import parser

BAD_INPUT, INTERRUPTED = 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    try:
        return arguments.run(arguments)
    except ValueError as error:
        print(f"csaem: {error}", file=sys.stderr)
        return BAD_INPUT
    except OSError as error:
        print(
            f"csaem: Cannot write {error.filename or 'the file'}: {error.strerror}.",
            file=sys.stderr,
        )
        return BAD_INPUT
    except MemoryError:
        print("csaem: there is not enough memory for this model and table.", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt as interrupt:
        options = [f"--start {name}={x!r}" for name, x in getattr(interrupt, "start", {}).items()]
        place = f" The fit had got to:\n{' '.join(options)}" if options else ""
        print(f"csaem: interrupted.{place}", file=sys.stderr)
        return INTERRUPTED
