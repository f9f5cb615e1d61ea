"""Why an output differs. The engine's part is the command's work."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from ._arrays import on_host
from ._command import environment, find_command
from ._difference import Diff, difference_of
from ._errors import InputError, MachineError, error_of
from ._export import ExportOptions, is_module
from ._network import Network
from ._options import BuildOptions, FilePath, ModelOptions, only, words_of
from ._samples import Samples
from ._sources import Model, content_of

if TYPE_CHECKING:
    from ._export import Module


class CommandOptions(BuildOptions, total=False):
    reduce: FilePath | None
    html: FilePath | None


class FileOptions(CommandOptions, total=False):
    expect: Any
    image: FilePath | None


class ModuleOptions(CommandOptions, ExportOptions, total=False):
    onnx: Model | None


class DiffOptions(FileOptions, ModuleOptions, total=False):
    pass


def diff(model: Model | Module, example_inputs: Any = None, **options: Unpack[DiffOptions]) -> Diff:
    """Names the first place at which results differ by more than rounding, the cause, and the remedy.

    A PyTorch module is compared with itself, then with its export (or with the file `onnx`, if you have exported it),
    and that with the engine. It is left as it was. For a model file this is `kiln diff`: the inputs and `expect` are
    each a dict of arrays, arrays in the model's order, or the path of an .npz.
    """
    kind = ModuleOptions if is_module(model) else FileOptions
    # A slip is found now, rather than after a long export.
    words_of({keyword: None if keyword in ("onnx", "expect") else value for keyword, value in options.items()}, kind)
    with tempfile.TemporaryDirectory(prefix="kilnrt-") as name:
        folder = Path(name)
        if not is_module(model):
            report = run_command(as_file(model, folder), example_inputs, options, folder)
            return Diff(tuple(map(difference_of, report["findings"])), {"engine": report["summary"]}, report)
        if example_inputs is None:
            raise TypeError("a PyTorch module needs example_inputs")
        from ._torch.stages import diff_module

        result = diff_module(model, example_inputs, {**options, "html": None}, folder)
    if page := options.get("html"):
        write_page(Path(page), type(model).__name__, result)
    return result


def write_page(path: Path, title: str, result: Diff) -> None:
    data = json.dumps({"command": "diff", "file": title, "report": result.to_dict()}).replace("<", "\\u003c")
    blank = (Path(__file__).parent / "_page.html").read_text("utf-8")
    path.write_text(blank.replace("{{data}}", data, 1), "utf-8")


def as_file(model: Any, folder: Path) -> Path:
    if isinstance(model, str | os.PathLike):
        return Path(model)
    (folder / "model").write_bytes(content_of(model))
    return folder / "model"


def save_arrays(arrays: Mapping[str, Any], path: Path) -> None:
    """`np.savez` takes some names, such as "file", for its own."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, on_host(array.cpu() if hasattr(array, "cpu") else array))


def by_name(arrays: Any, side: str, model: Path, options: Mapping[str, Any]) -> Mapping[str, Any]:
    if isinstance(arrays, Mapping):
        return arrays
    names = [port.name for port in getattr(Network.load(model, **only(options, ModelOptions)), side)]
    arrays = arrays if isinstance(arrays, tuple | list) else [arrays]
    if len(arrays) != len(names):
        raise InputError(f"the model's {side} are {', '.join(names)}, but there are {len(arrays)} arrays for them")
    return dict(zip(names, arrays, strict=True))


def run_command(model: Path, inputs: Any, options: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    command = find_command()
    if command is None:
        raise MachineError("the command kiln is missing; install kilnrt again")
    flags = {**only(options, FileOptions), "inputs": inputs}
    for flag, side in (("inputs", "inputs"), ("expect", "outputs")):
        if not isinstance(flags.get(flag), str | os.PathLike | None):
            save_arrays(by_name(flags[flag], side, model, options), folder / f"{flag}.npz")
            flags[flag] = folder / f"{flag}.npz"
    if not isinstance(flags.get("calibrate"), str | os.PathLike | None):
        ports = Network.load(model, **only(options, ModelOptions)).inputs
        (folder / "samples").mkdir(exist_ok=True)
        for number, sample in enumerate(Samples(flags["calibrate"], ports, options).all):
            save_arrays(sample, folder / f"samples/{number:06}.npz")
        flags["calibrate"] = folder / "samples"
    files = [(name.encode(), os.fsencode(path)) for name in ("inputs", "calibrate") if (path := flags.pop(name, None))]
    words = words_of(flags, FileOptions)
    spelled = []
    for name, value in [*files, *zip(words[::2], words[1::2], strict=True)]:
        spelled += [b"--" + name + b"=" + value] if value else [b"--" + name, value]
    line: list[Any] = [command, "diff", "--json", "-q", *spelled, "--", model]
    done = subprocess.run(line, capture_output=True, check=False, env=environment())
    if done.returncode not in (0, 1):
        message = done.stderr.decode(errors="replace").strip().removeprefix("kiln: ").removeprefix("error: ")
        raise error_of(done.returncode, message or f"kiln diff ended with status {done.returncode}")
    return json.loads(done.stdout)
