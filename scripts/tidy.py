"""Runs clang-tidy on the project's C++, or on the given files and folders.

Most of its time goes into the standard headers, so files are checked many to a translation unit, sorted so that their
private names do not clash. Any that still do are checked again apart. A file that has passed is skipped until it or its
headers change.

Within a folder that the build compiles in batches, a clash is an error: a call could reach a neighbour's function.
"""

from __future__ import annotations

import argparse
import functools
import hashlib
import itertools
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SETTINGS = ROOT / ".clang-tidy"
INCLUDE = re.compile(r'^#include (?:"|<(?=kiln/))([^">]+)', re.MULTILINE)
FINDING = re.compile(r"^(.+?):\d+:\d+: (?:fatal )?error: ", re.MULTILINE)
DECLARED = re.compile(
    r"^(?!return|namespace|template|static_assert|TEST|INSTANTIATE)\w[^=({\n]*?\b(?<!::)(\w+) ?(?:[=({]|: |final)",
    re.MULTILINE,
)
RAW_STRING = re.compile(r'R"(\w*)\(.*?\)\1"', re.DOTALL)
USED = re.compile(r"(?<![.>:\w])(\w+)[(<{]")
PRIVATE = re.compile(r"^namespace \{$.*?^\}  // namespace$", re.MULTILINE | re.DOTALL)
FILES_IN_A_UNIT = (32, 8, 1)  # At the first try, the second, and so on.


@functools.cache
def included_by(path: Path) -> list[Path]:
    folders = (path.parent, ROOT / "src", ROOT / "include", ROOT / "tests")
    places = (folder / name for name in INCLUDE.findall(path.read_text()) for folder in folders)
    return [place for place in places if place.is_file()]


def files_behind(source: Path) -> list[Path]:
    """The file and the project's headers that it needs."""
    needed = [source]
    for path in needed:
        needed += [header for header in included_by(path) if header not in needed]
    return needed


@functools.cache
def names_in(path: Path) -> set[str]:
    return set(DECLARED.findall(RAW_STRING.sub("", path.read_text())))


@functools.cache
def private_names_in(source: Path) -> set[str]:
    return set(DECLARED.findall("\n".join(PRIVATE.findall(RAW_STRING.sub("", source.read_text())))))


@functools.cache
def private_and_seen_names(source: Path) -> tuple[set[str], set[str]]:
    """A private name that already lives beside one in the file's own headers does no harm."""
    of_headers = {name for header in files_behind(source)[1:] for name in names_in(header)}
    return private_names_in(source) - of_headers, of_headers | names_in(source)


def clash(a: Path, b: Path) -> bool:
    (private_a, seen_a), (private_b, seen_b) = private_and_seen_names(a), private_and_seen_names(b)
    return bool(private_a & seen_b or private_b & seen_a)


def compiled_files(build: Path) -> Iterator[tuple[Path, str, Path | None]]:
    """Each file, its command, and the folder of batches that it is compiled in."""
    for entry in json.loads((build / "compile_commands.json").read_text()):
        path = Path(entry["file"]).resolve()
        if path.is_relative_to(build / "batches"):
            yield from ((Path(name), entry["command"], path.parent) for name in INCLUDE.findall(path.read_text()))
        else:
            yield path, entry["command"], None


def clashes_in_batches(build: Path) -> Iterator[str]:
    """Whole folders are compared, since a new file moves the borders between their batches."""
    neighbours = defaultdict(list)
    for path, _, batches in compiled_files(build):
        if batches:
            neighbours[batches, path.parent].append(path)
    for paths in neighbours.values():
        for other in paths:
            needed = names_in(other) | private_and_seen_names(other)[1] & set(USED.findall(other.read_text()))
            for path in paths:
                for name in sorted(private_names_in(path) & needed) if path != other else ():
                    yield f"{path}: error: {other.name} uses the private name '{name}' for something else; rename it"


@dataclass(frozen=True)
class Source:
    path: Path
    flags: tuple[str, ...]
    record: Path  # Exists once the file has passed.

    def family(self) -> tuple[bool, bool, bool, list[str]]:
        """Tests share GoogleTest. The public header, Python's, each standard and instruction set need own units."""
        public = ROOT / "include/kiln/kiln.hpp" in files_behind(self.path)
        tests, python = (self.path.is_relative_to(ROOT / folder) for folder in ("tests", "python"))
        return tests, python, public, [flag for flag in self.flags if flag.startswith(("-m", "-std"))]


def unchecked_sources(build: Path, wanted: list[Path]) -> list[Source]:
    # A file that is compiled several times, once for each instruction set, is checked once.
    commands = {path: command for path, command, _ in compiled_files(build)}
    sources = []
    for path, command in sorted(commands.items()):
        if path.suffix == ".cpp" and not path.is_relative_to(build) and any(map(path.is_relative_to, wanted)):
            words = shlex.split(command.replace("-isystem ", "-isystem"))
            flags = tuple(word for word in words if word.startswith(("-D", "-I", "-isystem", "-std", "-march")))
            inputs = repr((flags, [file.read_bytes() for file in (SETTINGS, *files_behind(path))]))
            sources.append(Source(path, flags, build / "tidy" / hashlib.sha256(inputs.encode()).hexdigest()))
    return [source for source in sources if not source.record.exists()]


def units_of(sources: list[Source], most: int) -> Iterator[list[Source]]:
    for _, group in itertools.groupby(sorted(sources, key=Source.family), Source.family):
        units: list[list[Source]] = []
        for source in group:
            fits = (unit for unit in units if len(unit) < most and not any(clash(source.path, x.path) for x in unit))
            if (unit := next(fits, None)) is None:
                units.append(unit := [])
            unit.append(source)
        yield from units


def check(build: Path, unit: list[Source]) -> tuple[str, list[Source]]:
    """Returns the findings, or else the files that did not compile in this company."""
    flags = dict.fromkeys(flag for source in unit for flag in source.flags)
    with tempfile.NamedTemporaryFile("w", suffix=".cpp", dir=build / "tidy") as file:
        print(*(f'#include "{source.path}"' for source in unit), sep="\n", file=file, flush=True)
        command = ["clang-tidy-19", "--quiet", f"--config-file={SETTINGS}", file.name, "--", *flags]
        done = subprocess.run([*command, "-w", "-ferror-limit=0"], cwd=build, capture_output=True, text=True)
    blamed = {(build / place).resolve() for place in FINDING.findall(done.stdout)}
    placed = blamed <= {source.path for source in unit} and bool(blamed) == bool(done.returncode)
    suspects = [source for source in unit if source.path in blamed or not placed or "file not found" in done.stdout]
    for source in set(unit) - set(suspects):
        source.record.touch()
    if len(unit) > 1 and "[clang-diagnostic-error]" in done.stdout:
        cause = next(line for line in done.stdout.splitlines() if "[clang-diagnostic-error]" in line)
        print(f"clang-tidy: checking {len(suspects)} files again, because of {cause}", flush=True)
        return "", suspects
    return (done.stdout or done.stderr or "clang-tidy failed\n") if done.returncode else "", []


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a finished build, for its flags and generated headers")
    parser.add_argument("paths", type=Path, nargs="*", default=[ROOT])
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    build = options.build.resolve()
    if clashes := list(clashes_in_batches(build)):
        print(*clashes, sep="\n")
        return 1
    (build / "tidy").mkdir(exist_ok=True)
    sources = unchecked_sources(build, [path.resolve() for path in options.paths])
    failed = False
    with ThreadPoolExecutor(options.jobs) as pool:
        for most in FILES_IN_A_UNIT:
            units = sorted(units_of(sources, most), key=len, reverse=True)
            if units:
                print(f"clang-tidy: {len(sources)} files in {len(units)} units", flush=True)
            sources = []
            for findings, again in pool.map(functools.partial(check, build), units):
                print(findings, end="", flush=True)
                failed |= bool(findings)
                sources += again
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
