"""The state of many networks. Every engine fills one in, and all results and figures read one."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from gatelab.data import GateDataModule
from gatelab.errors import InputError, whole_number
from gatelab.heads.initialisers import SeededHead
from gatelab.history import History
from gatelab.module import GateModule
from gatelab.recipe import Recipe
from gatelab.state import saving

MAX_NETWORKS = 2_000_000
MAX_VALUES = 200_000_000  # networks times parameters, and networks times data cells
NEVER = -1

Tensors = dict[str, Tensor]


@dataclass
class Population:
    """Every tensor has the networks along its first axis."""

    recipe: Recipe
    settings: Tensors  # "seed", and each other config key that differs between networks
    weights: Tensors  # the module's parameters and buffers
    progress: Tensors  # "steps", "first_solved_step", "diverged_step", "stopped"
    optimizer: Tensors = field(default_factory=dict)  # "parameter name/slot"
    scores: Tensors = field(default_factory=dict)  # "loss", "accuracy", "solved", and "val_loss" and so on
    history: History = field(default_factory=History)
    extras: dict[int, dict[str, Any]] = field(default_factory=dict)  # what only the eager engine has
    engine: str = ""

    @classmethod
    def untrained(cls, recipe: Recipe, settings: Tensors) -> "Population":
        count = len(settings["seed"])
        progress = {
            "steps": torch.zeros(count, dtype=torch.int64),
            "first_solved_step": torch.full((count,), NEVER),
            "diverged_step": torch.full((count,), NEVER),
            "stopped": torch.zeros(count, dtype=torch.bool),
        }
        return cls(recipe.with_table_kept(), settings, _initial_weights(recipe, settings), progress)

    def __len__(self) -> int:
        return len(self.settings["seed"])

    def settings_of(self, replica: int) -> dict[str, Any]:
        whole_number("replica", replica, 0, len(self) - 1)
        return {key: values[replica].item() for key, values in self.settings.items()}

    def module(self, replica: int = 0) -> GateModule:
        """One network as an ordinary module, in evaluation mode."""
        return self.trainable(replica).eval()

    def trainable(self, replica: int) -> GateModule:
        """One network, with each of its parts in the mode that it trains in."""
        module = self.recipe.build_module(self.settings_of(replica))
        self.load_into(module, replica)
        return module

    def load_into(self, module: GateModule, replica: int) -> None:
        extras = self.extras.get(replica, {})
        set_weights(module, {name: values[replica] for name, values in self.weights.items()})
        saving.apply(extras.get("attributes", {}), module)
        module.load_state_dict(copy.deepcopy(extras.get("extra_state", {})), strict=False)

    def data(self, replica: int = 0) -> GateDataModule:
        """The data that one network is trained and judged on."""
        data = self.recipe.build_data()
        self.serve(data, replica)
        return data

    def serve(self, data: GateDataModule, replica: int) -> None:
        functions = self.settings.get("data.number")
        data.served = data.draw(
            self.settings["seed"][replica], None if functions is None else functions[replica]
        )

    def take(self, replica: int, source: "Population") -> None:
        """Copy one network's state from a population of the same networks."""
        for name in ("weights", "progress", "optimizer", "scores"):
            for key, values in getattr(source, name).items():
                getattr(self, name).setdefault(key, torch.zeros_like(values))[replica] = values[replica]
        self.history = source.history
        self.extras |= {replica: source.extras[replica]} if replica in source.extras else {}

    @property
    def curve_steps(self) -> list[int]:
        """The steps of `curve` and `snapshots`: the history's marks, then the last step."""
        last = int(self.progress["steps"].max())
        return [*(step for step in self.history.marks if step < last), last]

    def curve(self, name: str) -> Tensor:
        """A score at each of `curve_steps` [steps, networks]. A network that stopped keeps its last score."""
        final = self.scores.get(name, torch.full((len(self),), torch.nan))
        return self._ending_in(self.history.curves[name], final).float()

    def snapshots(self, replica: int) -> Tensors:
        """The weights [steps, ...] at `curve_steps`, for a replica below `history.snapshot_networks`."""
        kept = self.history.snapshot_networks
        return {
            name: self._ending_in(values, self.weights[name][:kept])[:, replica]
            for name, values in self.history.snapshots.items()
        }

    def _ending_in(self, recorded: Tensor, final: Tensor) -> Tensor:
        steps = torch.tensor(self.curve_steps)
        result = torch.cat([recorded[: len(steps) - 1], final[None].to(recorded.dtype)])
        is_over = steps[:, None] >= self.progress["steps"][: len(final)]
        return torch.where(is_over.view(*is_over.shape, *[1] * (final.dim() - 1)), result[-1], result)


def weights_of(module: nn.Module) -> Tensors:
    return dict(module.named_parameters()) | dict(module.named_buffers())


def set_weights(module: nn.Module, weights: Tensors) -> None:
    targets = weights_of(module)
    if {name: t.shape for name, t in targets.items()} != {name: t.shape for name, t in weights.items()}:
        raise InputError(
            f"The saved weights ({', '.join(weights)}) do not fit the model as its code now builds it; "
            "go back to the code that made the checkpoint."
        )
    for name, target in targets.items():
        target.detach().copy_(weights[name])


def for_each_network(function: Callable[[Tensors], Tensors], settings: Tensors, what: str) -> Tensors:
    """`function` of each network's settings, stacked. A result that all share is expanded, not copied."""
    count = len(settings["seed"])
    pair = torch.vmap(function)({key: values[[0, 0]] for key, values in settings.items()})
    varying = [name for name, values in pair.items() if values.stride(0) != 0]
    size = sum(pair[name][0].numel() for name in varying)
    check_size(count, size, what)
    results = {name: values[0].expand(count, *values.shape[1:]) for name, values in pair.items()}
    if varying and count > 1:
        chunk_size = max(1, min(10_000, 1_000_000 // size))  # keeps the temporaries small
        results |= torch.vmap(lambda row: _only(varying, function(row)), chunk_size=chunk_size)(settings)
    return results


def _only(names: list[str], tensors: Tensors) -> Tensors:
    return {name: tensors[name] for name in names}


def check_size(networks: int, each: int, what: str) -> None:
    if networks > MAX_NETWORKS or networks * each > MAX_VALUES:
        raise InputError(
            f"replicas: {networks:,} networks of {each:,} {what} are over the limits of {MAX_NETWORKS:,} "
            f"networks and {MAX_VALUES:,} values; train at most "
            f"{min(MAX_NETWORKS, MAX_VALUES // max(each, 1)):,} at a time."
        )


def _initial_weights(recipe: Recipe, settings: Tensors) -> Tensors:
    def built(row: Tensors) -> Tensors:
        module = recipe.build_module({key: value.item() for key, value in row.items()})
        return {name: values.detach() for name, values in weights_of(module).items()}

    count = len(settings["seed"])
    rows = ({key: values[k] for key, values in settings.items()} for k in range(count))
    first_row = next(rows)
    module = recipe.build_module({key: value.item() for key, value in first_row.items()})
    first = {name: values.detach() for name, values in weights_of(module).items()}
    check_size(count, sum(values.numel() for values in first.values()), "parameters")

    if count > 1 and isinstance(head := module.head, SeededHead):

        def drawn(row: Tensors) -> Tensors:
            parameters = head.draw(row["seed"], row.get("model.init_scale", head.init_scale))
            return first | {f"head.{name}": values.to(recipe.dtype) for name, values in parameters.items()}

        # A subclass may initialise more than `draw` does, so the short cut has to prove itself.
        trials = [first_row, first_row | {"seed": first_row["seed"] ^ 1}]
        trials.append({key: values[-1] for key, values in settings.items()})
        if all(_are_equal(drawn(row), built(row)) for row in trials):
            stacked = for_each_network(drawn, settings, "parameters")
            return {name: values.contiguous() for name, values in stacked.items()}

    networks = [first, *map(built, rows)]
    return {name: torch.stack([network[name] for network in networks]) for name in first}


def _are_equal(a: Tensors, b: Tensors) -> bool:
    return all(torch.equal(a[name], b[name]) for name in a)
