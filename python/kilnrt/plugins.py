"""Operators of your own. Each holds for all later builds and loads in the process. See docs/plugins.md."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar

from . import _plugin_abi as abi
from ._options import FilePath, encoded
from ._plugin_calls import ARRAYS, Call, register
from ._shape_rules import FromData, Launch, Rule, Spec

__all__ = ["FromData", "Launch", "Spec", "cuda_plugin", "load_library", "plugin", "unregister"]

Function = TypeVar("Function", bound=Callable[..., Any])


def _asked_for(function: Callable[..., Any], attributes: Mapping[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return {name: value for name, value in attributes.items() if takes_all or name in parameters}


def plugin(
    name: str,
    *,
    domain: str = "",
    shapes: Callable[..., Any] | None = None,
    arrays: Literal["numpy", "torch", "cupy"] = "numpy",
    version: int = 0,
) -> Callable[[Function], Function]:
    """Makes `function(*inputs, **attributes)` the operator of that name. It returns results, or writes to `out`.

    `shapes` takes a `Spec` for each input, and the attributes that it names. It gives a shape or a `Spec`, a list of
    those, or None to leave the node to the built-in operator. Without it, every output is like the first input.
    """
    if arrays not in ARRAYS:
        raise ValueError(f"arrays is one of {', '.join(ARRAYS)}, not {arrays!r}")
    if not isinstance(name, str):
        raise TypeError('give the operator\'s name, as in @kilnrt.plugin("Name")')

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        writes = "out" in signature.parameters

        def infer(rule: Rule) -> None:
            if shapes is None:
                outputs: Any = [next(each for each in rule.inputs if each)] * rule.output_count
            elif (outputs := shapes(*rule.inputs, **_asked_for(shapes, rule.attributes))) is None:
                return
            # An attribute that it does not take might have changed the result.
            signature.bind(*rule.inputs, **rule.attributes, **({"out": None} if writes else {}))
            rule.set_outputs(outputs)

        def create(attributes: dict[str, Any]) -> Callable[[Call], None]:
            def run(call: Call) -> None:
                if writes:
                    outputs = call.outputs()
                    function(*call.inputs(), **attributes, out=outputs[0] if len(outputs) == 1 else tuple(outputs))
                else:
                    results = function(*call.inputs(), **attributes)
                    call.give(results if isinstance(results, tuple | list) else [results])

            return run

        register(domain, name, version, infer, create, arrays)
        return function

    return decorate


def cuda_plugin(name: str, source: str, *, domain: str = "", version: int = 0) -> Callable[[Function], Function]:
    """Makes the kernel in `source` the operator of that name, compiled into each plan.

    The decorated function takes a `Spec` for each input, and the attributes. It gives a `Launch`, or None to leave the
    node to the built-in operator.
    """
    entries = re.findall(
        r"__global__\s+(?:__launch_bounds__\([^)]*\)\s*)?void\s+(?:__launch_bounds__\([^)]*\)\s*)?(\w+)", source
    )
    if len(entries) != 1:
        raise ValueError(f'the source must have one extern "C" __global__ function, not {len(entries)}')

    def decorate(function: Function) -> Function:
        def infer(rule: Rule) -> None:
            if (launch := function(*rule.inputs, **rule.attributes)) is not None:
                rule.set_kernel(source, entries[0], launch)

        register(domain, name, version, infer, None)
        return function

    return decorate


def load_library(path: FilePath) -> None:
    """Registers the plugins of a native library."""
    abi.call("kiln_register_plugin_library", encoded(path))


def unregister(name: str, *, domain: str = "") -> None:
    """Engines that have the plugin keep it."""
    abi.call("kiln_unregister_plugin", encoded(domain), encoded(name))
