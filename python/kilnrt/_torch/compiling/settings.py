"""What `options` and `mode` of `torch.compile` ask for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, get_args, get_type_hints

import torch

from ..._errors import InputError
from ..._options import BuildOptions, words_of

# The others of a build describe a model's ports, which here are PyTorch's tensors.
OF_BUILD = ("precision", "effort", "kernels", "threads", "timing_cache", "on_progress")
OWN = {"frozen": False, "fallback": True}
MODES = {"default": 2, "reduce-overhead": 2, "max-autotune": 3, "max-autotune-no-cudagraphs": 3}


@dataclass(frozen=True)
class Settings:
    build: dict[str, Any]
    frozen: bool
    fallback: bool


def expect_among(name: str, value: Any, choices: Any) -> None:
    if value not in choices:
        raise InputError(f"{name} is one of {', '.join(map(repr, choices))}, not {value!r}")


def allows_tf32() -> bool:
    setting = torch.backends.cuda.matmul.fp32_precision
    return bool((torch.backends.fp32_precision if setting == "none" else setting) == "tf32")


def settings_of(options: Mapping[str, Any], mode: str | None) -> Settings:
    """A slip is found now: in a build it would pass for something that Kiln cannot run."""
    for name in options:
        expect_among("an option of Kiln's back end", name, (*OF_BUILD, *OWN))
    expect_among("mode", mode or "default", MODES)
    build = {"effort": MODES[mode or "default"], "threads": torch.get_num_threads()}
    build |= {"precision": "tf32"} if allows_tf32() else {}
    build |= {name: value for name, value in options.items() if name in OF_BUILD and value is not None}
    words_of(build, BuildOptions)
    for name in {"precision", "kernels"} & set(build):
        expect_among(name, build[name], get_args(get_type_hints(BuildOptions)[name]))
    expect_among("effort", build["effort"], range(4))
    if not isinstance(build["threads"], int) or build["threads"] < 0:
        raise InputError(f"threads is a count, or 0 for every core, not {build['threads']!r}")
    own = {name: options.get(name, default) for name, default in OWN.items()}
    for name, value in own.items():
        expect_among(name, value, (False, True))
    return Settings(build, **own)
