"""A size is an int, or an `Open` that knows its value in each run of a case."""

import itertools
import math
from dataclasses import dataclass

RUNS = 3
_measurements = itertools.count(1)


class Unfit(Exception):
    """A move does not suit the tensors at hand."""


def need(condition):
    if not condition:
        raise Unfit


@dataclass(frozen=True)
class Open:
    runs: tuple
    # If not 0, the size depends on data: it equals only itself, and `runs` are upper bounds.
    measurement: int = 0


def runs_of(size):
    return size.runs if isinstance(size, Open) else (size,) * RUNS


def is_fixed(*sizes):
    return not any(isinstance(size, Open) for size in sizes)


def is_measured(*sizes):
    return any(isinstance(size, Open) and size.measurement for size in sizes)


def measured(bound):
    return Open(runs_of(bound), next(_measurements))


def least(size):
    return 0 if is_measured(size) else min(runs_of(size))


def most(size):
    return max(runs_of(size))


def derive(formula, *sizes):
    if is_fixed(*sizes):
        return formula(*sizes)
    size = Open(tuple(formula(*run) for run in zip(*map(runs_of, sizes), strict=True)))
    return measured(size) if is_measured(*sizes) else size


def product(sizes):
    sizes = [size for size in sizes if size != 1]
    return sizes[0] if len(sizes) == 1 else derive(lambda *factors: math.prod(factors), *sizes)


def total(sizes):
    return derive(lambda *terms: sum(terms), *sizes)


def replaced(shape, axis, *sizes):
    axis %= len(shape)
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def broadcast(*shapes):
    result = []
    for sizes in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        others = set(sizes) - {1}
        need(len(others) <= 1)
        result.append(others.pop() if others else 1)
    return tuple(reversed(result))


def fits(shape, into):
    """Whether `shape` broadcasts to `into`."""
    return len(shape) <= len(into) and all(a in (1, b) for a, b in zip(shape[::-1], into[::-1], strict=False))
