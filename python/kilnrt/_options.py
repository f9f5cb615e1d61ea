"""Keyword arguments, and the words that the C ABI takes for them."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from ._errors import InputError

FilePath = str | os.PathLike[str]
Progress = Callable[[str, int, int], bool | None]


class CommonOptions(TypedDict, total=False):
    on_progress: Progress | None
    plugins: Sequence[FilePath]


class ModelOptions(CommonOptions, total=False):
    shapes: Mapping[str, Sequence[int]]
    outputs: Sequence[str]
    constants: Mapping[str, ArrayLike]
    weights: FilePath | None
    index_type: Literal["model", "i32"]
    fallback: bool


class DeviceOptions(CommonOptions, total=False):
    device: str
    threads: int
    timing_cache: FilePath | None
    resize: Literal["stretch", "crop", "letterbox"]
    filter: Literal["pillow-bilinear", "pillow-bicubic", "opencv-bilinear"]
    fill: int | Sequence[int]
    channels: Literal["rgb", "bgr", "grey"]
    scale: float
    mean: float | Sequence[float]
    std: float | Sequence[float]


class EngineOptions(DeviceOptions, total=False):
    find_nan: bool


class BuildOptions(ModelOptions, DeviceOptions, total=False):
    precision: Literal["fp32", "tf32", "fp16", "bf16", "int8"]
    io_type: Literal["model", "f16"]
    io_layout: Literal["model", "nhwc"]
    dims: Mapping[str, int | tuple[int, int, int]]
    effort: int
    kernels: Literal["all", "generated"]
    architectures: Sequence[str]
    score_threshold: float
    nms_threshold: float
    max_detections: int
    calibrate: Any
    save_ranges: FilePath | None
    ranges: FilePath | None
    keep_fp32: Sequence[str]
    tolerance: float
    memory_limit: int | str
    scratch_limit: int | str


def numbers(values: Any, separator: str = ",") -> str:
    return separator.join(map(str, np.ravel(values).tolist()))


def assignments(separator: str) -> Callable[[Any], Iterable[str]]:
    return lambda values: [f"{name}={numbers(value, separator)}" for name, value in values.items()]


def names(values: Any) -> Iterable[str]:
    return [values] if isinstance(values, str) else list(map(str, values))


# The others are one word, under the same name with dashes.
SPELLINGS: dict[str, tuple[str, Callable[[Any], Iterable[str]]]] = {
    "shapes": ("shape", assignments("x")),
    "dims": ("dim", assignments(":")),
    "constants": ("set", assignments(",")),
    "outputs": ("output", names),
    "architectures": ("arch", names),
    "keep_fp32": ("keep-fp32", names),
    "plugins": (
        "plugin",
        lambda paths: list(map(os.fsdecode, [paths] if isinstance(paths, str | os.PathLike) else paths)),
    ),
    "fallback": ("no-fallback", lambda allowed: ["0" if allowed else "1"]),
    "find_nan": ("find-nan", lambda wanted: ["1" if wanted else "0"]),
    **{
        keyword: (keyword.replace("_", "-"), lambda path: [os.fsdecode(path)])
        for keyword in ("timing_cache", "weights", "save_ranges", "ranges")
    },
    "fill": ("fill", lambda values: [numbers(values)]),
    "mean": ("mean", lambda values: [numbers(values)]),
    "std": ("std", lambda values: [numbers(values)]),
}


def encoded(text: FilePath) -> bytes:
    data = os.fsencode(text)
    if b"\0" in data:
        raise InputError(f"{text!r} holds a null character")
    return data


def words_of(options: Mapping[str, Any], kind: Any) -> list[bytes]:
    """Names and values in turn. `kind` is one of the classes above."""

    def pairs() -> Iterator[tuple[str, str]]:
        for keyword, value in options.items():
            if keyword not in kind.__annotations__:
                raise TypeError(f"there is no option {keyword!r} here; there are {', '.join(kind.__annotations__)}")
            if value is None or keyword in ("on_progress", "calibrate"):
                continue
            name, spell = SPELLINGS.get(keyword, (keyword.replace("_", "-"), lambda word: [str(word)]))
            try:
                yield from ((name, text) for text in spell(value))
            except (AttributeError, TypeError):
                wanted = kind.__annotations__[keyword].__forward_arg__
                raise TypeError(f"{keyword} must be {wanted}, not {value!r}") from None

    return [encoded(word) for pair in pairs() for word in pair]


def only(options: Mapping[str, Any], kind: Any) -> dict[str, Any]:
    return {keyword: value for keyword, value in options.items() if keyword in kind.__annotations__}


logger = logging.getLogger("kilnrt")


class Listener:
    """What the library calls during one piece of work."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.on_progress: Progress | None = options.get("on_progress")

    def message(self, severity: int, text: str) -> None:
        logger.log((logging.ERROR, logging.WARNING, logging.INFO, logging.DEBUG)[severity], "%s", text)

    def progress(self, stage: str, done: int, total: int) -> bool:
        answer = None if self.on_progress is None else self.on_progress(stage, done, total)
        return answer is None or bool(answer)
