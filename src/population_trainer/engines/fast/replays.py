"""Repeats some turns of the first network in a real fit, while a backend makes all turns of all networks.

So whatever the module and the callbacks log reaches the logger, and each of those turns also proves that the
trace still matches the fit. Lightning always gets the samples as they were drawn, never merged rows.
"""

import inspect
import math
from collections.abc import Iterator
from typing import Any

import torch
from lightning.pytorch.callbacks import LearningRateMonitor

from population_trainer.capture import access, run_ahead
from population_trainer.capture.data_arrays import flattened
from population_trainer.capture.rewrites import plain_attention
from population_trainer.capture.schedule import GRADIENTS
from population_trainer.capture.trace import Trace, Turn, first_inputs
from population_trainer.core import metrics
from population_trainer.core.errors import Unsupported
from population_trainer.core.fit import LOGGED_POINTS, TrueSteps, is_acting
from population_trainer.core.loop import handover
from population_trainer.core.loop.loop_internals import SteppedFit, logging_place
from population_trainer.core.loop.seeded_draws import SeededDraws
from population_trainer.core.state import named
from population_trainer.core.state.snapshot import Snapshot
from population_trainer.core.system.threads import using_threads
from population_trainer.core.tensors import Tensors, add_prefix, picked, set_weights, strip_prefix, weights_of
from population_trainer.engines.fast.backend import Backend
from population_trainer.engines.fast.runner import Runner
from population_trainer.engines.group import Group

UNLOGGED_POINTS = 4  # with no logger, the replays only check the trace
FIRST_CHECKED_STEPS = 3
LARGE_UPDATE = 10_000_000  # operations; above it, a replay costs about as much as five updates
UPDATES_FOR_A_REPLAY = 50
NETWORKS_IN_THE_CACHE = 100_000  # with more, each pause reads them all from memory again
UPDATES_FOR_A_PAUSE = 200
LONGEST_GAP = 2**20  # turns between two replays, since the schedule is worked out that far ahead
SMALL_UPDATE = 1_000_000  # operations; below it, PyTorch's threads only wait for each other


def fit(group: Group, trace: Trace, backend: Backend) -> None:
    runner = Runner(group, trace, backend)
    if runner.is_finished:
        runner.finish()
    else:
        replays = Replays(runner)
        is_small = trace.unmerged["update"].operations < SMALL_UPDATE
        # Adam would magnify the different rounding of fused attention where the true gradient is zero.
        threads = using_threads(1 if is_small else runner.threads)
        with threads, plain_attention(), replays.draws.drawing, replays.loop.running():
            replays.run()
    group.hand_back()


class Replays:
    def __init__(self, runner: Runner) -> None:
        self.runner, self.trace, self.fit, population = runner, runner.trace, runner.fit, runner.population
        fit, settings, source = self.fit, population.settings_of(0), self.fit.data_source
        self.module, self.draws = population.factory.build(settings), SeededDraws(settings["seed"])
        set_weights(self.module, picked(population.weights, 0))
        source.serve(picked(population.settings, 0))
        self.is_logged = bool(fit.logger and runner.group.has_first)
        logging = fit.logging_interval(LOGGED_POINTS if self.is_logged else UNLOGGED_POINTS)
        self.logging = logging * (1 if fit.options.get("log_every_n_steps") else self._thinning(logging))
        # Some of the validations that Lightning would make.
        is_asked = isinstance(fit.options.get("val_check_interval"), int) and fit.cadence.accumulated == 1
        self.validation = fit.validation_interval * (
            1 if is_asked else math.ceil(self.logging / fit.validation_interval)
        )
        options = fit.own_options(settings) | (
            {} if self.trace.validates_in_turn else {"num_sanity_val_steps": 0}
        )
        if fit.options.get("overfit_batches"):
            options["limit_val_batches"] = fit.options["overfit_batches"]
        own: list[Any] = [self.draws] * self.trace.draws  # which slows each op
        self.trainer = fit.stepped_trainer(own, runner.group.has_first, only_acting=False, **options)
        if self.trace.reads_data:
            access.show_data(self.trainer, source)
        vars(self.trainer).update(log_every_n_steps=self.logging)
        val = source.loader("val_dataloader") if source.sampled else source.probed.val
        self.loop = SteppedFit(self.trainer, self.module, source.data, fit.cadence.batches, val or [])
        self.has_state = any(name.startswith(named.STATE) for name in self.trace.arrays)
        if self.trace.epoch_scores:
            self._log_steps_only()

    def _thinning(self, interval: int) -> int:
        """By default there are fewer replays where they would slow the run."""
        networks = len(self.runner.population)
        if self.trace.unmerged["update"].operations > LARGE_UPDATE:
            return math.ceil(UPDATES_FOR_A_REPLAY / (interval * networks))
        return math.ceil(UPDATES_FOR_A_PAUSE / interval) if networks > NETWORKS_IN_THE_CACHE else 1

    def _log_steps_only(self) -> None:
        """Lightning sees only some updates, so what it would log for an epoch would be wrong."""
        log = self.module.log

        def log_steps_only(*arguments: Any, **keywords: Any) -> None:
            given = inspect.signature(log).bind(*arguments, **keywords).arguments
            _, on_step, on_epoch, *_ = logging_place(self.module, given.get("on_step"), given.get("on_epoch"))
            if not (self.trainer.training and on_epoch):
                return log(**given)
            log(**given | {"logger": False})  # which hooks may still read
            if on_step:
                log(**given | {"name": f"{given['name']}_step", "on_epoch": False})

        self.module.__class__ = type(
            type(self.module).__name__, (type(self.module),), {"log": staticmethod(log_steps_only)}
        )

    def run(self) -> None:
        runner, trace, loop = self.runner, self.trace, self.loop
        loop.start()
        device = self.module.device
        if not trace.steps_schedulers:
            loop.leave_schedulers_alone()  # `_hand_over` sets what they would
        self.programs = {
            name: p.to(device) for name, p in trace.unmerged.items() if name.startswith("update")
        }
        self.fixed = {
            n: t.to(device) for n, t in (first_inputs(trace.arrays) | flattened(trace.first_data)).items()
        }
        self._catch_up()
        for step in self._steps():
            runner.advance(step)
            if runner.all_stopped:
                break
            if not (trace.has_own_state and runner.has_first_stopped):
                self._replay(step)
        runner.advance(trace.schedule.last)
        self._hand_over()
        if any(turn.items for turn in trace.turns):
            runner.store_lists()
            named.extend_lists(self._snapshot(), runner.population.extras.get(0, {}).get("lists", {}))
        self._go_to(runner.step)
        if not loop.starts_epoch:
            loop.end_epoch()
        loop.end()
        runner.finish()

    def _steps(self) -> Iterator[int]:
        """The first few, the last before each log and validation, and those that change the structure."""
        start = step = self.runner.step
        schedule, watches_epochs = (
            self.trace.schedule,
            any(type(c) is LearningRateMonitor for c in self.fit.callbacks),
        )
        while step < schedule.last:
            yield step
            step += 1
            logged = schedule.turns_for((schedule.updates_after(step) // self.logging + 1) * self.logging)
            regular = (
                min(
                    schedule.last, step + LONGEST_GAP, logged, (step // self.validation + 1) * self.validation
                )
                - 1
            )
            is_wanted = step < start + FIRST_CHECKED_STEPS or (watches_epochs and step % self.validation == 0)
            if step < schedule.last and not is_wanted:
                step = self.trace.first_where(_changes_structure, step, regular)

    def _catch_up(self) -> None:
        """A resumed fit gets its structure from one turn on each path that led to it, with no logs."""
        step, route = 0, list[Turn]()
        while (step := self.trace.first_where(_changes_structure, step, self.runner.step)) < self.runner.step:
            turn, step = self.trace.turn_at(step), step + 1
            earlier = [other.structures[0] for other in route]
            route = (
                route[: earlier.index(turn.structures[1])]
                if turn.structures[1] in earlier
                else [*route, turn]
            )
        loggers, self.trainer.loggers = self.trainer.loggers, []
        for turn in route:
            self._hand_over(turn, turn.start)
            self._train(int(turn.start["step"]))
            self._end_turn(turn)
        self.trainer.loggers = loggers

    def _replay(self, step: int) -> None:
        runner, turn = self.runner, self.trace.turn_at(step)
        before = self._hand_over(turn)
        expected = self.programs[turn.update](before)
        self._train(step)
        if turn.after:
            self._compare(before, expected)
            self._end_turn(turn)
        else:
            self._end_turn(turn)
            self._compare(before, expected)
        runner.advance(step + 1)
        if not self.trace.validates_in_turn and runner.step % self.validation == 0 and self._shows_validation:
            self._hand_over()
            self._go_to(runner.step, is_within_epoch=True)
            self.loop.validate()
        if (
            self.trace.epoch_scores
            and runner.step >= self.fit.cadence.updates
            and runner.updates % self.logging == 0
        ):
            scores = strip_prefix("scores", runner.backend.read(self.trace.epoch_scores, [0]))
            self.trainer.loggers[0].log_metrics(
                {name: float(t) for name, t in scores.items()}, runner.updates
            )

    @property
    def _shows_validation(self) -> bool:
        return self.trainer.enable_validation and bool(self.is_logged or self.fit.callbacks)

    def _go_to(self, step: int, is_within_epoch: bool = False) -> None:
        updates, batches = self.trace.schedule.clock.counts(step, lambda name: int(self.given[name]))
        self.loop.go_to(updates, batches, is_within_epoch)
        self.loop.log_as_after(self.trace.schedule.updates_after(step + 1) - 1)

    def _train(self, step: int) -> None:
        sampler, loop = self.trace.sampler, self.loop
        self._go_to(step)
        if loop.starts_epoch:
            loop.start_epoch()
        data = self.runner.first_data
        self.ends_epoch = loop.train(
            lambda count, is_last: sampler.batch(
                data, torch.tensor(count), is_last and sampler.has_short_batch
            )
        )

    def _end_turn(self, turn: Turn) -> None:
        if turn.after:
            self.loop.validate()
        if self.ends_epoch:
            self.loop.end_epoch()
        places = self._snapshot().places if turn.items else {}
        for item in turn.items:  # at the end these lists get the items of all turns
            places[item.path].value.pop()

    def _compare(self, before: Tensors, expected: Tensors) -> None:
        found = add_prefix("weights", weights_of(self.module))
        if self.has_state:
            places = named.places_of(expected, self._snapshot())
            found |= {
                name: torch.as_tensor(place.value, dtype=expected[name].dtype)
                for name, place in places.items()
            }
        is_coarse = self.trace.unmerged["update"].rounds_to_bfloat16
        if is_coarse:  # Muon magnifies one last bit to a good part of an update, but not in its momentum
            found |= add_prefix("optimizer", handover.slots_of(self.module, self.trainer.optimizers))
        for name in (name for name in found if name in expected and name in before and found[name].numel()):
            if name.startswith(f"{named.STATE}callback_metrics"):  # Lightning's own are of the replayed turns
                continue
            share = 1 if is_coarse and not name.startswith("optimizer/") else 1e-3
            actual, wanted, old = (
                t.detach().double().cpu() for t in (found[name], expected[name], before[name])
            )
            # Only the optimiser's rounding may differ: a hair of the update, or the last bits of a weight.
            if ((actual - wanted).abs() > share * (wanted - old).abs().max() + 1e-6 * wanted.abs()).any():
                update = self.trainer.global_step
                raise Unsupported(
                    f"update {update} differs from the traced one, so it depends on Python state"
                )

    def _snapshot(self) -> Snapshot:
        users = (c for c in vars(self.trainer)["callbacks"] if type(c) not in (SeededDraws, TrueSteps))
        callbacks = list(filter(is_acting, users))
        return named.snapshot_of(
            self.module, self.trainer, callbacks, callback_metrics=self.loop.callback_metrics
        )

    def _hand_over(self, turn: Turn | None = None, counters: Tensors | None = None) -> Tensors:
        """Puts the first network into the real fit, and returns its arrays."""
        runner, module, device = self.runner, self.module, self.module.device
        state = runner.backend.read(("weights/", "optimizer/", "metrics/"), [0]) | runner.given_by_turn
        tensors = self.fixed | {name: values[0].to(device) for name, values in state.items()}
        self.given = tensors = tensors | {"step": torch.tensor(runner.step, device=device)} | (counters or {})
        step = int(tensors["step"])
        set_weights(module, strip_prefix("weights", tensors))
        metrics.set_states(module, strip_prefix("metrics", tensors))
        counts = {name: pace * step for name, pace in self.trace.step_counts.items()}
        handover.refill_slots(module, self.trainer.optimizers, strip_prefix("optimizer", tensors) | counts)
        for name, parameter in module.named_parameters():
            gradient = (
                tensors.get(f"{GRADIENTS}/{name}", parameter.detach())
                if turn and name in turn.gradients
                else None
            )
            parameter.grad = None if gradient is None else gradient.clone()
        if self.has_state:
            named.put_values(self._snapshot(), tensors)
        if not self.trace.steps_schedulers:
            handover.set_traced_schedule(self.trainer, step)
            options = run_ahead.values_at(tensors, tensors["step"])
            if self.trace.plateau:
                options = {f"{group}/lr": rate for group, rate in enumerate(tensors["rates"])}
            for name, value in options.items():
                run_ahead.set_option(self.trainer.optimizers[0], name, value.item())
        return tensors


def _changes_structure(turn: Turn) -> bool:
    return turn.structures[0] != turn.structures[1]
