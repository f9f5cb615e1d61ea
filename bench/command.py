"""Runs the command `kiln`."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping
from typing import Any

THREADS = len(os.sched_getaffinity(0))


def output_of(*words: object) -> str:
    return subprocess.run(list(map(str, words)), check=True, stdout=subprocess.PIPE, text=True).stdout


def shapes_of(feed: Mapping[str, Any]) -> list[str]:
    """The options that fix the inputs at these arrays' shapes."""
    return [f"--shape={key}={'x'.join(map(str, value.shape))}" for key, value in feed.items()]
