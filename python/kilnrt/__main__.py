"""The `kiln` command of the package, which is also `python -m kilnrt`."""

import os
import signal
import sys

from ._command import environment, find_command


def main() -> None:
    command = find_command()
    if command is None:
        print("kiln: the command is missing; install kilnrt again", file=sys.stderr)
        sys.exit(3)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, which the command would inherit.
    os.execve(command, [str(command), *sys.argv[1:]], environment())


if __name__ == "__main__":
    main()
