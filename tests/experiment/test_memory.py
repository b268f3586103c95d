"""A run that would not fit in memory is refused from its sizes, before anything large is made."""

import itertools

import pytest
import torch
from building import setup_of

from gatelab import GateDataModule
from gatelab.sampling import TaskSampler
from gatelab.tasks.families import NumberedFunction, Parity
from population_trainer.core.errors import InputError


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        (
            "data=parity data.bits=1024 data.samples=50 data.val_size=97000 replicas=100",
            "data cells are over",
        ),
        ("data=parity data.bits=1024 data.samples=50 data.val_size=97000", "97,050 rows of 1,025 columns"),
        ("data=parity data.bits=1024 data.online=true data.batch_size=20000", "lower data.batch_size"),
        ("data=parity data.bits=16 model.width=3000", "through 3,001 units"),
        ("replicas=2000000 data.val_size=1", "curves of 2,000,000 networks"),
        ("model.width=1200 gradients=finite_difference", "use gradients=backprop"),
        ("model.width=[6000,6000]", "30,000,000 weights"),
        ("model=cubic model.degree=100 data=adder data.bits=512 data.samples=1", "30,000,000 weights"),
    ],
)
def test_large_runs_are_refused_before_any_data_is_drawn(overrides, reason, monkeypatch):
    monkeypatch.delattr(TaskSampler, "draw")
    with pytest.raises(InputError, match=reason):
        setup_of(*overrides.split())


@pytest.mark.parametrize("extra", ["optimizer=adam", "optimizer.momentum=0.9", "trainer.precision=64-true"])
def test_optimiser_state_and_double_precision_count(extra):
    overrides = "model.width=[100,100]", "replicas=16000"
    assert len(setup_of(*overrides).settings["seed"]) == 16_000
    with pytest.raises(InputError, match="16,000 x 10,501 parameters"):
        setup_of(*overrides, extra)


def test_a_sweep_counts_the_results_of_all_its_jobs(command):
    text = command("train", "-m", "model.width=1,2,3,4", "replicas=1000000", status=1)
    assert "This sweep would need" in text


@pytest.mark.parametrize(
    "task", [Parity(4), Parity(24), NumberedFunction(3, None)], ids=lambda task: task.name
)
def test_the_counted_rows_and_cells_are_those_of_real_draws(task):
    options = {"samples": [None, 5, 50], "val_size": [0, 3], "test_size": [0, 2], "seed": [None, 1]}
    functions = torch.tensor([6, 9]) if isinstance(task, NumberedFunction) else None
    for values in itertools.product(*options.values()):
        sampling = dict(zip(options, values, strict=True))
        is_online = task.table is None and not sampling["samples"]
        data = GateDataModule(task, **sampling, online=is_online, batch_size=4 if is_online else None)
        rows, data = data.rows, data.sampler
        assert {name: len(part.x) for name, part in rows.parts.items()} == data.part_rows()

        data.merge_repeats = data.has_repeats_to_merge
        draw = torch.vmap(data.draw)(
            {"seed": torch.arange(2)} | ({} if functions is None else {"data.number": functions})
        )
        own = sum(t[0].numel() for part in draw.parts.values() for t in part if t.stride(0))
        counted = data.own_cells(functions is not None)
        assert own <= counted
        assert own == counted or data.merge_repeats  # then only the weights differ
