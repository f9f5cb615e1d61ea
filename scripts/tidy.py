"""Runs clang-tidy on the project's C++, or on the given files and folders.

Most of its time goes into the standard headers, so files that lie together are checked as one translation unit. Those
whose private names clash are checked again apart. A file that has passed is skipped until it or its headers change.
"""

from __future__ import annotations

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SETTINGS = ROOT / ".clang-tidy"
INCLUDE = re.compile(r'^#include (?:"|<(?=kiln/))([^">]+)', re.MULTILINE)
FINDING = re.compile(r"^(.+?):\d+:\d+: (?:fatal )?error: .*\[([\w.-]+)[^\]]*\]$", re.MULTILINE)


@functools.cache
def included_by(path: Path) -> list[Path]:
    folders = (path.parent, ROOT / "src", ROOT / "include", ROOT / "tests")
    places = (folder / name for name in INCLUDE.findall(path.read_text()) for folder in folders)
    return [place for place in places if place.is_file()]


def fingerprint(source: Path, flags: tuple[str, ...]) -> str:
    needed = [source]
    for path in needed:
        needed += [header for header in included_by(path) if header not in needed]
    return hashlib.sha256(repr((flags, [path.read_bytes() for path in (SETTINGS, *needed)])).encode()).hexdigest()


@dataclass
class Batch:
    build: Path
    flags: tuple[str, ...]
    sources: list[Path]

    def record_of(self, source: Path) -> Path:
        return self.build / "tidy" / fingerprint(source, self.flags)

    def check(self, sources: list[Path]) -> str:
        """Returns the findings."""
        with tempfile.NamedTemporaryFile("w", suffix=".cpp", dir=self.build / "tidy") as unit:
            print(*(f'#include "{source}"' for source in sources), sep="\n", file=unit, flush=True)
            command = ["clang-tidy-19", "--quiet", f"--config-file={SETTINGS}", unit.name, "--", *self.flags]
            done = subprocess.run([*command, "-w", "-ferror-limit=0"], cwd=self.build, capture_output=True, text=True)
        findings = [(Path(place).resolve(), check) for place, check in FINDING.findall(done.stdout)]
        blamed = {place for place, _ in findings}
        placed = blamed <= set(sources) and bool(blamed) == bool(done.returncode) and "fatal error" not in done.stdout
        suspects = [source for source in sources if source in blamed or not placed]
        for source in set(sources) - set(suspects):
            self.record_of(source).touch()
        if len(sources) == 1 or all(check != "clang-diagnostic-error" for _, check in findings):
            return (done.stdout or done.stderr or "clang-tidy failed\n") if done.returncode else ""
        if len(suspects) < len(sources):
            return self.check(suspects)
        return self.check(sources[::2]) + self.check(sources[1::2])


def batches_of(build: Path, wanted: list[Path]) -> list[Batch]:
    # A file that is compiled several times, once for each instruction set, is checked once.
    commands = {Path(e["file"]): e["command"] for e in json.loads((build / "compile_commands.json").read_text())}
    batches: dict[tuple[Path, tuple[str, ...]], list[Path]] = defaultdict(list)
    for source, command in sorted(commands.items()):
        if source.suffix == ".cpp" and not source.is_relative_to(build) and any(map(source.is_relative_to, wanted)):
            words = shlex.split(command)
            flags = tuple(w for w in words if w.startswith(("-D", "-I", "-std", "-m", "-isystem/")))
            if not (build / "tidy" / fingerprint(source, flags)).exists():
                batches[source.parent, flags].append(source)
    return [Batch(build, flags, sources) for (_, flags), sources in batches.items()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a finished build, for its flags and generated headers")
    parser.add_argument("paths", type=Path, nargs="*", default=[ROOT])
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    build = options.build.resolve()
    (build / "tidy").mkdir(exist_ok=True)
    batches = batches_of(build, [path.resolve() for path in options.paths])
    batches.sort(key=lambda batch: -len(batch.sources))
    with ThreadPoolExecutor(options.jobs) as pool:
        findings = "".join(pool.map(lambda batch: batch.check(batch.sources), batches))
    print(findings, end="")
    print(f"clang-tidy: {sum(len(batch.sources) for batch in batches)} files checked")
    return int(bool(findings))


if __name__ == "__main__":
    sys.exit(main())
