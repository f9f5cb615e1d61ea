"""`python -m kilnrt` is the `kiln` command."""

import os
import signal
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path


def find_command() -> Path | None:
    """In the build tree that this package is part of, or else where pip put it."""
    packages = Path(__file__).parent.parent
    places = [packages.parent / "bin/kiln", packages / "bin/kiln"]
    with suppress(metadata.PackageNotFoundError):
        places += [Path(file.locate()) for file in metadata.files("kilnrt") or [] if file.name == "kiln"]
    return next((place for place in places if place.is_file()), None)


if __name__ == "__main__":
    command = find_command()
    if command is None:
        print("kiln: the command is missing; install kilnrt again", file=sys.stderr)
        sys.exit(3)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, which the command would inherit.
    os.execv(command, [str(command), *sys.argv[1:]])
