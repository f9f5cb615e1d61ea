"""The first stage: whether PyTorch gives one answer, and the one that inference should."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .._difference import Difference
from .alignment import LEAST_BOUND, Alignment, pool_of
from .recording import Event, Run, Step
from .sketches import gaps
from .state import belongings
from .subject import Subject
from .traces import spelled

# Python's own generators cannot be tilted. This many seeds miss a chance of one in ten 3% of the time.
SEEDS = 32


def wrong_outputs(run: Run, other: Run) -> list[int]:
    return [index for index, gap in enumerate(gaps(run.outputs, other.outputs)) if gap > LEAST_BOUND]


def parting(subject: Subject, one: dict[str, Any], other: dict[str, Any]) -> tuple[Run, Step]:
    """The first step of the one run that the other lacks."""
    run, second = subject.run(sketching=True, **one), subject.run(sketching=True, **other)
    wrong = [index for index in wrong_outputs(run, second) if index < len(run.ends)]
    return run, Alignment(run, wrong, pool_of(second)).first


def last_draw(run: Run, step: Step) -> Event | None:
    return next((draw for draw in reversed(run.draws) if draw.index <= step.index), None)


def find_training_mode(subject: Subject, plain: Run) -> Difference | None:
    if not subject.in_training:
        return None
    given = subject.run(evaluating=False)
    if given.failure:
        return blame_training(subject, given.failure.module, f"PyTorch fails ({given.failure.what})")
    for tilt in (None, "low", "high") if given.draws else (None,):
        runs = (subject.run(evaluating=False, tilt=tilt), subject.run(tilt=tilt)) if tilt else (given, plain)
        if wrong_outputs(*runs):
            run, step = parting(subject, {"evaluating": False, "tilt": tilt}, {"tilt": tilt})
            # A module that skips its work shows only in the next one's.
            recent = [each.module for each in reversed(run.events) if each.index <= step.index]
            module = next((name for name in [step.module, *recent] if trainees(subject, name)), step.module)
            change = max(gaps(given.outputs, plain.outputs))
            effect = "its outputs may change" if tilt else f"eval() changes the outputs by {change:.2g}"
            return blame_training(subject, module, effect if change <= 2 else "the outputs have other shapes")
    return None


def trainees(subject: Subject, module: str) -> list[Any]:
    """It, and the parts that it holds without having registered them, if they were given in training mode."""
    part, registered = subject.parts[module], set(subject.parts.values())
    held = [each for key, each in vars(part).items() if key != "_modules"]
    hidden = [each for each in belongings(held) if callable(each) and each not in registered]
    return [each for each in (part, *hidden) if each in subject.in_training]


def blame_training(subject: Subject, module: str, effect: str) -> Difference:
    parts = trainees(subject, module)
    if stubborn := [part for part in parts if part in subject.stubborn]:
        if subject.parts[module] in stubborn:
            message = "it stays in training mode after eval(), since a train() method is overridden"
            remedy = "make that train() pass its mode on, or set training = False on this module"
        else:
            message = f"it holds a {type(stubborn[0]).__name__} that is no submodule, so eval() does not reach it"
            remedy = "keep it in an nn.ModuleList or nn.ModuleDict, rather than in a list or dict"
        return subject.blame(module, "pytorch", "ignores_eval", message, remedy)
    scope = "The whole model is" if subject.module in subject.in_training else "This module is"
    message = (
        f"{scope} in training mode: {effect}, beginning here. An export is made as for inference, so the file shows no "
        "sign of this."
    )
    return subject.blame(module, "pytorch", "training_mode", message, "call eval() on the model before you run it")


def other_luck(plain: Run) -> Iterator[dict[str, Any]]:
    yield {"seed": 1}
    if plain.draws:
        yield from ({"tilt": "low"}, {"tilt": "high"})
    if plain.leaks:
        yield from ({"seed": seed} for seed in range(2, SEEDS))


def find_randomness(subject: Subject, plain: Run) -> Difference | None:
    """A draw counts only if it can reach an output: some models draw in any mode, and use it only in training."""
    for luck in other_luck(plain):
        other = subject.run(**luck)
        if not other.failure and wrong_outputs(plain, other):
            run, step = parting(subject, luck, {})
            draw = last_draw(run, step)
            if draw is None:
                message = f"two calls with the same inputs differ from its {step.op} on ({spelled(step.line)})"
                remedy = "look there for a generator of its own, or for state that is kept outside the module"
                return subject.blame(step.module, "pytorch", "random", message, remedy)
            source = f"{draw.what}, {spelled(draw.line)}" if draw.line[1] else draw.what
            message = f"it draws random numbers even after eval() ({source}), so two calls give different outputs"
            remedy = (
                "draw only if self.training: pass training=self.training to F.dropout and its like, and make an "
                "nn.Dropout in __init__ rather than in forward"
            )
            return subject.blame(draw.module, "pytorch", "ignores_eval", message, remedy)
    return None
