"""What the tests of the library on Linux and on Windows have in common."""

import re
import subprocess


def output_of(*words, **settings):
    return subprocess.run(words, capture_output=True, text=True, check=True, **settings).stdout


def declared_functions(include):
    """Those of the C headers under the folder, sorted."""
    headers = "".join(path.read_text() for path in (include / "kiln").glob("*.h"))
    return sorted(re.findall(r"^KILN_API .*?(\w+)\(", headers, re.MULTILINE))
