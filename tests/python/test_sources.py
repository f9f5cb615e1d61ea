"""Faults of the C++ sources that neither the compiler nor the linker reports."""

import re
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2]
LINES = re.compile(r"^(?:namespace (\S*) ?\{|(\}  // namespace)|(?:struct|class) (\w+) [^;\n]*\{)", re.M)


def test_no_type_is_defined_twice():
    """The linker would keep one type's inline functions, and use them on the other."""
    files = defaultdict(list)
    for path in (path for folder in ("src", "cli", "tests") for path in (ROOT / folder).rglob("*.[ch]*")):
        if path.suffix not in (".h", ".cpp"):
            continue
        spaces = []
        for line in LINES.finditer(path.read_text()):
            if line[1] is not None:
                spaces.append(line[1])
            elif line[2]:
                spaces.pop()
            elif "" not in spaces:
                files["::".join([*spaces, line[3]])].append(path.name)
    assert "kiln::Graph" in files
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}
