"""The rates of a recorded fit's optimisers, and whatever else its schedulers change, as inputs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from population_trainer.capture import run_ahead
from population_trainer.capture.steps import StepRecorder
from population_trainer.core.loop import scheduling

#: Stands for a scheduled option outside the update. A program that reads it needs the real schedulers.
UNKNOWN_OPTION = "numbers/unknown option"


class Options:
    def __init__(self, steps: StepRecorder) -> None:
        self.steps = steps
        self.schedulers: list[Any] = []  # those that are not stepped in the recording

    @property
    def groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self.steps.trainer.optimizers for group in optimizer.param_groups]

    @contextmanager
    def as_inputs(self, is_for_update: bool) -> Iterator[None]:
        steps, groups, step = self.steps, self.groups, self.steps.inputs["step"]
        originals = [group.copy() for group in groups]
        schedule = scheduling.traced_factor(self.schedulers)
        for group, rate in zip(groups, steps.array("rates"), strict=False):
            if not isinstance(group["lr"], Tensor):  # or else it is a part of the state
                group["lr"] = (rate * schedule(step.double()) if schedule else rate).item()
        tables = {name: steps.array(name) for name in steps.given if name.startswith(run_ahead.TABLES)}
        self.scheduled = run_ahead.values_at(tables, step)
        for name, value in self.scheduled.items():
            run_ahead.set_option(steps.trainer.optimizers[0], name, number := value.item())
            steps.numbers.never_zero |= set() if name.endswith("/lr") else {id(number)}
        self.given = [group.copy() for group in groups]
        if not is_for_update:
            self.forget()
        yield
        self._check_unchanged()
        for group, given, original in zip(groups, self.given, originals, strict=False):
            group.update({key: original[key] for key in original if group[key] is given[key]})

    def forget(self) -> None:
        """The schedulers would step now. ReduceLROnPlateau does so after all the hooks."""
        if self.schedulers and not self.schedulers[0].reduce_on_plateau:
            self._check_unchanged()
            unknown = self.steps.array(UNKNOWN_OPTION, 1.0).item()
            for name in [*self.scheduled, *(f"{place}/lr" for place in range(len(self.groups)))]:
                run_ahead.set_option(self.steps.trainer.optimizers[0], name, unknown)
            self.given = [group.copy() for group in self.groups]

    def _check_unchanged(self) -> None:
        pairs = zip(self.groups, self.given, strict=False)
        is_changed = any(group[key] is not given[key] for group, given in pairs for key in given)
        if self.schedulers and (is_changed or len(self.groups) != len(self.given)):
            self.steps.findings.need("steps_schedulers")
