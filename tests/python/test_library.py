"""libkiln.so as a file to ship, and the example that links it."""

import re

import pytest
from models import DEMO, DIGITS, ROOT
from shipped import declared_functions, output_of

RUNTIMES = ("libstdc++", "libm.", "libgcc_s", "libc.", "libdl", "libpthread", "ld-linux")


@pytest.fixture
def library(kiln):
    path = kiln.path.parent.parent / "lib/libkiln.so"
    if not path.exists():
        pytest.skip("the command under test is not in a build folder")
    return path


def test_the_library_exports_its_header_and_nothing_else(library):
    exported = output_of("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split()
    assert sorted(exported) == declared_functions(ROOT / "include")


def test_only_the_c_and_cpp_runtimes_are_needed(kiln, library):
    for path in (library, kiln.path):
        needed = re.findall(r"NEEDED +(\S+)", output_of("objdump", "-p", path))
        assert needed
        assert [name for name in needed if not name.startswith(RUNTIMES)] == []


def test_the_example_reads_the_digit(kiln, library):
    program = library.parent.parent / "bin/classify"
    assert output_of(program, DIGITS, "m.plan", DEMO / "seven.png", env=kiln.env).startswith("class 7,")
