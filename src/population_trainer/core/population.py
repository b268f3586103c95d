"""The state of many networks. Every engine fills one in, and all results and figures read one."""

import copy
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from population_trainer.core import metrics, scoring
from population_trainer.core.building import sameness
from population_trainer.core.building.factory import NetworkFactory, has_setup
from population_trainer.core.errors import InputError, Unsupported, one_of, refuse, whole_number
from population_trainer.core.grid.settings import groups_of, labels_of, settings_of, values_of
from population_trainer.core.history import History, is_logarithmic
from population_trainer.core.mapping import on_one_network, on_stacked_weights
from population_trainer.core.state import named, saving
from population_trainer.core.state.copying import copy_of
from population_trainer.core.state.snapshot import Snapshot
from population_trainer.core.statistics import divergence, fingerprints, results
from population_trainer.core.tensors import Ragged, Tensors, add_prefix, picked, set_weights
from population_trainer.core.torch_internals import tree_flatten_with_path, tree_map

STACKED = "settings", "weights", "progress", "optimizer", "metrics", "scores"
OWN_STATE = {
    "attributes",
    "lists",
    "extra_state",
    "whole_module",
}  # the extras that make a network more than its weights


@dataclass
class WholeModule:
    """Stands in a network's extras if training made it something that cannot be built again."""

    module: torch.nn.Module

    def __deepcopy__(self, _memo: Any) -> "WholeModule":
        return self  # it is copied when it is given out


@dataclass(repr=False)
class Population:
    """Every tensor has the networks along its first axis.

    If they differ in shape, their weights, optimiser and metrics are `Ragged`. An engine gets one shape.
    """

    settings: Tensors  # "seed", and each key of a grid
    weights: Tensors  # the module's parameters and buffers
    progress: Tensors  # "steps", "first_solved_step", "diverged_step", "stopped"
    optimizer: Tensors = field(default_factory=dict)  # "parameter name/slot"
    metrics: Tensors = field(default_factory=dict)  # what metrics carry from one step to the next
    scores: Tensors = field(default_factory=dict)  # whatever the module judges or validates
    history: History = field(default_factory=History)
    extras: dict[int, dict[str, Any]] = field(default_factory=dict)  # what only the eager engine has
    engine: str = ""
    notes: dict[str, Any] = field(default_factory=dict)  # of the run that trained it, such as its config
    given_weights: Tensors = field(default_factory=dict)  # the starting values that `fit` was given
    #: In a sweep, what the first network of each setting has logged, by network and step. It is not saved.
    logs: dict[int, dict[int, dict[str, float]]] = field(default_factory=dict)
    #: A checkpoint cannot hold this, so whoever opens one supplies it.
    factory: NetworkFactory = None  # type: ignore[assignment]

    @classmethod
    def untrained(cls, factory: NetworkFactory, settings: Tensors, given: Tensors) -> Self:
        progress = scoring.no_progress(len(settings["seed"]))
        weights = _overridden(factory.initial_weights(settings), given)
        slots, states = (_empty_like(weights) for _ in range(2))
        return cls(settings, weights, progress, slots, states, given_weights=given, factory=factory)

    def __len__(self) -> int:
        return len(self.settings["seed"])

    def __repr__(self) -> str:
        return f"{self._title}\n{self._shown}"

    def _repr_html_(self) -> str:
        return f"<p>{self._title}</p>{self._shown.to_html(max_rows=20, notebook=True)}"

    @property
    def _title(self) -> str:
        return (
            f"Population of {len(self):,} network{'s' * (len(self) > 1)}, trained by the {self.engine} engine"
        )

    @property
    def _shown(self) -> pd.DataFrame:
        return self.results().drop(columns=["fingerprint", "engine", "checkpoint"]).set_index("replica")

    @property
    def is_ragged(self) -> bool:
        return isinstance(self.weights, Ragged)

    @property
    def shapes(self) -> Tensor:
        """A number for each network, which it shares with those of its shape."""
        return (
            self.weights.which
            if isinstance(self.weights, Ragged)
            else torch.zeros_like(self.settings["seed"])
        )

    @cached_property
    def initial_weights(self) -> Tensors:
        """Drawn again from the seeds, so they take no room in a checkpoint."""
        return _overridden(self.factory.initial_weights(self.settings), self.given_weights)

    def settings_of(self, replica: int) -> dict[str, Any]:
        whole_number("replica", replica, 0, len(self) - 1)
        return settings_of(self.settings, self.factory.choices, replica)

    def epoch_of(self, replica: int) -> int:
        if saved := self.extras.get(replica, {}).get("resume"):
            return saved["epoch"]
        data_source = self.factory.data_source.of_network(self.settings_of(replica))
        return int(self.progress["steps"][replica]) // data_source.batches_per_epoch

    def module(self, replica: int = 0) -> Any:
        """One network as an ordinary module, in evaluation mode."""
        return self.trainable(int(replica)).eval()

    def trainable(self, replica: int) -> Any:
        """One network, with each of its parts in the mode that it trains in."""
        if whole := self.extras.get(replica, {}).get("whole_module"):
            return copy_of(whole.module)
        module = self.factory.build(self.settings_of(replica))
        self.load_into(module, replica)
        return module

    def check_weights_fit(self) -> None:
        """Building a network refuses a module that has other weights."""
        for members in groups_of(self.shapes):
            self.module(int(members[0]))

    def load_into(self, module: torch.nn.Module, replica: int) -> None:
        extras = self.extras.get(replica, {})
        set_weights(module, picked(self.weights, replica))
        metrics.set_states(module, picked(self.metrics, replica))
        saving.apply(extras.get("attributes", {}), module)
        if "turns" in extras:  # a fast engine's
            named.put_values(
                snapshot := Snapshot(module), add_prefix("metrics", picked(self.metrics, replica))
            )
            named.extend_lists(snapshot, extras.get("lists", {}))
        module.load_state_dict(copy.deepcopy(extras.get("extra_state", {})), strict=False)

    def data(self, replica: int = 0) -> Any:
        """The data module, serving what one network is trained and judged on."""
        data_source = self.factory.data_source
        data_source.serve(picked(self.settings, replica))
        return copy.copy(data_source.data)

    @torch.no_grad()
    def predict(self, x: Any) -> Tensor:
        """Each network's output for the same rows, as [networks, rows, ...]."""
        x = torch.as_tensor(x)
        x = x.to(self.factory.data_source.dtype) if x.is_floating_point() else x
        return self.map(lambda module: module(x))

    def map(self, function: Callable[[Any], Any]) -> Any:
        """Stacks what `function` gives for each network's module: numbers or tensors, in any containers."""
        alike = self.factory.group_settings_of(self.settings)
        keys = [key for key in alike.keys if key not in alike.unread]
        return self._in_groups(
            labels_of(self.settings, keys) * len(self) + self.shapes, lambda part: part._mapped(function)
        )

    def _in_groups(self, labels: Tensor, measure: Callable[[Self], list[Any]]) -> Any:
        """Joins the pieces that `measure` gives for the networks of each label, in the networks' order."""
        groups = groups_of(labels)
        pieces = [piece for members in groups for piece in measure(self.part(members))]
        if len({str([(path, t.shape[1:]) for path, t in tree_flatten_with_path(p)[0]]) for p in pieces}) > 1:
            raise InputError(
                "map: the function gives different shapes for different networks; reduce them to one shape, "
                "or choose some of the networks, as with population.where(width=8)."
            )
        order = torch.cat(groups).argsort()
        return tree_map(lambda *values: torch.cat(values)[order], *pieces)

    def _mapped(self, function: Callable[[Any], Any]) -> list[Any]:
        """All at once, unless the networks differ in more than their weights, or vmap cannot run it."""
        seeds = self.settings["seed"]
        each = (on_one_network(function, self.module(k), int(seeds[k])) for k in range(len(self)))
        first = next(each)
        if len(self) > 1 and self.differs_only_in_weights:
            with suppress(Exception):  # such as a use of autograd, or of a tensor's value
                return [on_stacked_weights(function, self.module(0), self.weights, first)]
        return [first, *each]

    @property
    def differs_only_in_weights(self) -> bool:
        """Whether one module can stand for all these networks, if they have one setting."""
        if any(extras.keys() & OWN_STATE for extras in self.extras.values()):
            return False
        if has_setup(self.module(0)) and len(self.factory.data_source.groups_in(self.settings)) > 1:
            return False
        try:
            sameness.check_networks(self.factory, self.settings["seed"], self.settings_of(0))
        except Unsupported:
            return False
        return True

    def where(self, **values: Any) -> Self:
        """The networks that have these settings."""
        is_kept = torch.ones(len(self), dtype=torch.bool)
        for key, value in values.items():
            column = self.settings[one_of("where", key, list(self.settings))]
            is_kept &= torch.tensor([own == value for own in values_of(key, column, self.factory.choices)])
            if not is_kept.any():
                raise refuse(key, value, "no network has this; population.results() lists their settings.")
        return self.part(is_kept.nonzero().flatten())

    def results(self) -> pd.DataFrame:
        """A row for each network: its settings, its status and its scores."""
        choices = self.factory.choices
        settings = {
            key: list(map(results.cell_of, values_of(key, values, choices)))
            if key in choices
            else values.numpy()
            for key, values in self.settings.items()
        }
        scores, progress = (
            {name: _numbers(t) for name, t in part.items()} for part in (self.scores, self.progress)
        )
        return results.table_of(settings, scores, progress, self.has_diverged()).assign(
            fingerprint=self.fingerprints(),
            engine=self.engine,
            checkpoint="",
            replica=np.arange(len(self)),
        )

    def has_diverged(self) -> np.ndarray:
        """Whether each network is unsolved, with a score that is not finite."""
        scores = {name: _numbers(t) for name, t in self.scores.items() if not t.isfinite().all()}
        if not scores:
            return np.zeros(len(self), bool)
        measured_from = {
            name: divergence.first_measured(self.history.marks, curve.numpy())
            for name, curve in self.history.curves.items()
            if name in scores
        }
        diverged = divergence.has_diverged(scores, self.progress["steps"].numpy(), measured_from)
        if math.inf in measured_from.values():  # they may have diverged before it was first measured
            for members in groups_of(self.shapes):
                for weights in picked(self.weights, members).values():
                    diverged[members.numpy()] |= weights.isnan().reshape(len(members), -1).any(1).numpy()
        return diverged & ~self.scores["solved"].numpy() if "solved" in self.scores else diverged

    def fingerprints(self) -> np.ndarray:
        if self.is_ragged:
            return self._in_groups(self.shapes, lambda part: [torch.tensor(part.fingerprints())]).numpy()
        return fingerprints.of(self.weights, self.scores, self.history, self.progress["steps"])

    def curves(self) -> pd.DataFrame:
        """A row for each network and recorded step, with a column for each score."""
        steps, networks = self.curve_steps, self.results()[["replica", *self.settings]]
        rows = networks.loc[networks.index.repeat(len(steps))].reset_index(drop=True)
        scores = {name: self.curve(name).T.flatten().numpy() for name in self.history.curves}
        return rows.assign(step=np.tile(steps, len(self)), **scores)

    def part(self, members: Tensor) -> Self:
        """A copy of some networks, which must be listed in order."""
        places = {member: k for k, member in enumerate(members.tolist())} if self.extras or self.logs else {}
        stacked: dict[str, Any] = {
            name: picked(getattr(self, name), members) for name in (*STACKED, "given_weights")
        }
        return replace(
            self,
            **stacked,
            history=self.history.part(members),
            extras={places[k]: copy.deepcopy(extras) for k, extras in self.extras.items() if k in places},
            logs={places[k]: dict(rows) for k, rows in self.logs.items() if k in places},
        )

    def twin(self) -> "Population":
        """With a history of its own. Its other tensors can be replaced, but are shared until then."""
        stacked: dict[str, Any] = {name: dict(getattr(self, name)) for name in STACKED}
        history = self.history.part(torch.arange(len(self)))
        return replace(
            self, **stacked, history=history, extras=copy.deepcopy(self.extras), logs=dict(self.logs)
        )

    def put_one(self, replica: int, part: str, values: Tensors) -> None:
        """Writes one network's values into one of the `STACKED` parts."""
        stacked = getattr(self, part)
        for name, value in values.items():
            if name not in stacked:
                stacked[name] = blank(part, value, len(self))
            stacked[name][replica] = value.detach()

    def put(self, members: Tensor, part: "Population") -> None:
        """Takes over the state of the networks in `part`, which are these `members` and have one shape."""
        for name in STACKED:
            stacked, rows, count = getattr(self, name), members, len(self)
            if isinstance(stacked, Ragged):
                rows, count = stacked.rows_of(members), int((self.shapes == self.shapes[members[0]]).sum())
                stacked = stacked.stacks[int(self.shapes[members[0]])]
            for key, values in getattr(part, name).items():
                if key not in stacked:
                    stacked[key] = blank(name, values[0], count)
                stacked[key][rows] = values
        self.history.put(members, part.history, len(self))
        for k, member in enumerate(members.tolist() if self.extras or part.extras else ()):
            self.extras.pop(member, None)
            self.extras |= {member: part.extras[k]} if k in part.extras else {}
        self.logs |= {int(members[k]): rows for k, rows in part.logs.items()}
        self.engine = "+".join(sorted({*self.engine.split("+"), part.engine} - {""}))

    @property
    def curve_steps(self) -> list[int]:
        """The steps of `curve`: the history's marks, then the last step."""
        last = int(self.progress["steps"].max())
        return [*(step for step in self.history.marks if step < last), last]

    @property
    def snapshot_steps(self) -> list[int]:
        *marks, last = self.curve_steps
        return [*filter(is_logarithmic, marks), last]

    def curve(self, name: str) -> Tensor:
        """A score at each of `curve_steps` [steps, networks]. A network that stopped keeps its last score."""
        final = self.scores.get(name, torch.full((len(self),), torch.nan))
        return self._ending_in(self.curve_steps, self.history.curves[name], final)

    def snapshots(self, replica: int) -> Tensors:
        """The weights [steps, ...] at `snapshot_steps`, for a replica below `history.snapshot_networks`."""
        kept = self.history.snapshot_networks
        return {
            name: self._ending_in(self.snapshot_steps, values, self.weights[name][:kept])[:, replica]
            for name, values in self.history.snapshots.items()
        }

    def _ending_in(self, steps: list[int], recorded: Tensor, final: Tensor) -> Tensor:
        result = torch.cat([recorded[: len(steps) - 1], final[None].to(recorded.dtype)])
        is_over = torch.tensor(steps)[:, None] >= self.progress["steps"][: len(final)]
        return torch.where(is_over.view(*is_over.shape, *[1] * (final.dim() - 1)), result[-1], result)


def blank(part: str, like: Tensor, networks: int) -> Tensor:
    """What stands in one of the `STACKED` parts for the networks that have no such value yet."""
    value = torch.nan if part == "scores" and like.is_floating_point() else 0
    return torch.full((networks, *like.shape), value, dtype=like.dtype)


def _numbers(values: Tensor) -> np.ndarray:
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy()


def _empty_like(weights: Tensors | Ragged) -> Any:
    return Ragged(weights.which, [{} for _ in weights.stacks]) if isinstance(weights, Ragged) else {}


def _overridden(weights: Tensors | Ragged, given: Tensors) -> Any:
    if isinstance(weights, Ragged):
        stacks = enumerate(weights.stacks)
        return Ragged(
            weights.which, [_overridden(own, picked(given, weights.which == k)) for k, own in stacks]
        )
    for name, values in given.items():
        if name not in weights or values.shape != weights[name].shape:
            shapes = ", ".join(f"{name} {list(values.shape)}" for name, values in weights.items())
            raise refuse(
                f"weights.{name}", list(values.shape), f"with the networks first, the weights are {shapes}."
            )
    return weights | {name: values.to(weights[name].dtype, copy=True) for name, values in given.items()}
