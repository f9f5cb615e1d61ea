"""Makes a failing case smaller for as long as it fails in the same way."""

import copy
import time
from dataclasses import replace

from .judge import judge
from .runtimes import KilnError


def results_of(case):
    return [name for node in case.nodes for name in node.output if name in case.tensors]


def fewer_outputs(case, _server):
    """The earliest tensor that is wrong by itself comes first."""
    for name in results_of(case):
        if [name] != case.outputs:
            yield replace(case, outputs=[name])
    for name in case.outputs if len(case.outputs) > 1 else ():
        yield replace(case, outputs=[other for other in case.outputs if other != name])


def fewer_runs(case, _server):
    for feed in case.feeds if len(case.feeds) > 1 else ():
        yield replace(case, feeds=[feed])


def plainer_options(case, _server):
    if case.reload:
        yield replace(case, reload=False)
    for name, plain in {"effort": 0, "threads": 1, "dim": False, "precision": "fp32"}.items():
        if case.options.get(name, plain) != plain:
            yield replace(case, options=case.options | {name: plain})


def inputs_for_results(case, server):
    """An inner tensor becomes an input, with the values that it had."""
    inner = [node.output[0] for node in case.nodes if len(node.output) == 1 and node.output[0] not in case.outputs]
    inner = [name for name in inner if name in case.tensors]
    try:
        server.load(replace(case, outputs=inner).model().SerializeToString(), case.flags())
        values = [server.reference(feed) for feed in case.feeds]
    except KilnError:
        return
    for name in reversed(inner):
        if case.tensors[name].is_real or values[0][name].size > 8:  # Not what spells a shape.
            yield replace(case, feeds=[feed | {name: run[name]} for feed, run in zip(case.feeds, values, strict=True)])


def bypassed_nodes(case, _server):
    for position, node in enumerate(case.nodes):
        y = case.tensors.get(node.output[0])
        if y is None or len(node.output) > 1 or node.op_type == "Identity":
            continue
        for x in filter(None, map(case.tensors.get, node.input)):
            if (x.dtype, x.shape) == (y.dtype, y.shape):
                identity = copy.copy(node)
                identity.op_type, identity.input[:] = "Identity", [x.name]
                identity.ClearField("attribute")
                yield replace(case, nodes=[*case.nodes[:position], identity, *case.nodes[position + 1 :]])


def shrink(case, fault, server, seconds):
    """The smaller case, and its fault."""
    deadline = time.monotonic() + seconds
    for step in (fewer_runs, plainer_options, fewer_outputs, inputs_for_results, bypassed_nodes, fewer_outputs):
        progress = True
        while progress:
            progress = False
            for candidate in step(case, server):
                if time.monotonic() > deadline:
                    return case, fault
                smaller = candidate.pruned()
                found = judge(smaller, server)
                if found and found.culprit == fault.culprit:
                    case, fault, progress = smaller, found, True
                    break
    return case, fault
