"""Where a run parts from another computation of the same thing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from .recording import Run, Step
from .sketches import Pool

LEAST_BOUND = 1e-5
MARGIN = 10  # Over how far noise of the size of rounding moves a tensor.


def pool_of(run: Run) -> Pool:
    return Pool({str(step.index): step.sketch for step in run.steps if step.sketch})


def step_bounds(run: Run, shaken: Run) -> list[float]:
    """Where the noise has sent the run another way, the last bound holds on."""
    bounds = []
    for step, other in zip(run.steps, shaken.steps, strict=False):
        if (step.op, step.shape) != (other.op, other.shape):
            break
        moved = step.sketch.distance(other.sketch) if step.sketch and other.sketch else 0
        bounds.append(max(LEAST_BOUND, MARGIN * moved))
    return bounds + [max(bounds[-20:], default=LEAST_BOUND)] * (len(run.steps) - len(bounds))


class Alignment:
    """A step without a match is not wrong by that alone, since an exporter may have merged it with the next.

    The `suspects` are those from which a way without any match leads to an output that differs, in the run's order.
    """

    def __init__(
        self,
        run: Run,
        wrong_outputs: Iterable[int],
        pool: Pool,
        bounds: Sequence[float] = (),
        same_shapes: bool = False,
    ) -> None:
        self.run, self.pool, self.bounds, self.same_shapes = run, pool, bounds, same_shapes
        self.known: dict[Step, list[str]] = {}
        self.ends = [step for index in wrong_outputs for step in run.ends[index]]
        self.suspects = sorted(
            (step for step in self.ancestry(self.ends) if not self.matches(step)), key=lambda step: step.index
        )

    def matches(self, step: Step) -> list[str]:
        if step not in self.known:
            bound = self.bounds[step.index] if self.bounds else LEAST_BOUND
            self.known[step] = self.pool.matches(step.sketch, bound, self.same_shapes) if step.sketch else []
        return self.known[step]

    def ancestry(self, steps: Iterable[Step]) -> Iterator[Step]:
        """These and those that they come from, as far back as the first matches."""
        waiting, seen = list(steps), set()
        while waiting:
            step = waiting.pop()
            if step.from_data and step not in seen:
                seen.add(step)
                yield step
                waiting += [] if self.matches(step) else step.inputs

    def anchors(self, step: Step) -> list[str]:
        """The other side's tensors that still agree, just before a step."""
        return [name for each in self.ancestry([step]) for name in self.matches(each)]

    @property
    def first(self) -> Step:
        """If nothing is suspect, the other side has this run's output, and goes on from there."""
        computed = (step for step in self.suspects if step.op != "input" and (self.same_shapes or not step.is_view))
        return next(computed, self.suspects[0] if self.suspects else (self.ends or self.run.steps)[-1])

    def agreed(self) -> set[str]:
        """The other side's tensors that the run has too."""
        return {name for step in self.run.steps for name in self.matches(step)}
