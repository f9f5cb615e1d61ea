"""The native command that comes with the package."""

import os
import sys
from pathlib import Path

from ._providers import installed


def find_command() -> Path | None:
    """Inside the package, or in the build tree that this is part of."""
    package = Path(__file__).parent
    return next((place for place in (package / "kiln", package.parent.parent / "bin/kiln") if place.is_file()), None)


def environment() -> dict[str, str]:
    """Tells the command where its providers are."""
    return {**os.environ, "KILN_PROVIDER_PYTHON": sys.executable, "KILN_PROVIDERS": ",".join(installed())}
