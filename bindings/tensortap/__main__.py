"""python -m tensortap: converts trials to and from other tools' formats."""

import argparse
import os
import sys

from . import _core
from .exceptions import Error


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tensortap")
    commands = parser.add_subparsers(dest="command", required=True)
    export = commands.add_parser(
        "tensorboard", help="write a trial's scalars and histograms for TensorBoard"
    )
    export.add_argument("source", metavar="TRIAL")
    export.add_argument("destination", metavar="LOGDIR")
    convert = commands.add_parser("import-smdebug", help="convert a trial that smdebug wrote")
    convert.add_argument("source", metavar="SRC", type=os.path.expanduser)
    convert.add_argument("destination", metavar="DST", type=os.path.expanduser)
    arguments = parser.parse_args()
    try:
        if arguments.command == "tensorboard":
            from ._tensorboard import export_trial

            export_trial(arguments.source, arguments.destination)
        else:
            from ._smdebug import import_trial

            import_trial(arguments.source, arguments.destination)
    except (Error, OSError) as error:
        _core.warn(str(error))
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
