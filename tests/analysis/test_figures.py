import io
import itertools
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex, to_rgba
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import gatelab
from gatelab.analysis import figures, replay
from gatelab.analysis.each_network import measured_in_chunks
from gatelab.analysis.hidden_layers import look_inside
from gatelab.analysis.network import Network
from gatelab.analysis.page import portraits, rivals
from gatelab.analysis.plots import catalogue, curves, gallery, heat_maps, layers, style, sweep_curves, swept
from gatelab.analysis.plots.hidden_plane import hidden_plane
from gatelab.analysis.plots.selection import ranks_of
from gatelab.analysis.plots.surface import Plane, surface
from population_trainer.core.statistics import tables
from population_trainer.experiment.runs.folders import Collection, Manifest

NARROW = "model=narrow replicas=200 data.samples=null trainer.max_steps=3000"
QUICK = "engine=eager trainer.max_steps=3"


class Shifted(nn.Sequential):
    """Part of what it computes is in neither its parameters nor its buffers."""

    def __init__(self, inputs, outputs):
        super().__init__(nn.Linear(inputs, 3), nn.Tanh(), nn.Linear(3, outputs))
        self.shift = torch.randn(inputs)

    def forward(self, x):
        return super().forward(x + self.shift)


class BitsOnly(nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)

    def forward(self, x):
        if (x != x.round()).any():
            raise ValueError("bits only")
        return super().forward(x)


def draw_run(population, results, replica, folder):
    for draw in figures.drawings_of_run(population, results, replica, folder, folder):
        draw()


@cache
def trained(overrides):
    return gatelab.train(*overrides.split())


def own(head):
    return f"~model +model._target_={__name__}.{head} {QUICK}"


@pytest.fixture(autouse=True)
def strict(monkeypatch):
    """A figure that fails, or warns, must fail the test and not be left out."""
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
    with figures.drawing():
        yield


@pytest.fixture
def unrendered(monkeypatch):
    """For tests of which files are written. Others render each kind of figure."""
    monkeypatch.setattr(FigureCanvasAgg, "draw", FigureCanvasAgg.get_renderer)


@pytest.fixture
def drawn(monkeypatch):
    """The Matplotlib figures behind the pictures, by name."""
    kept = {}
    for module in (curves, gallery, heat_maps, layers, sweep_curves):
        monkeypatch.setattr(module, "rendered", kept.__setitem__)
    return kept


def names_in(folder):
    return {path.stem for path in (folder / "figures").iterdir()}


def test_a_run_writes_figures_and_a_slider_for_tensorboard(command, tmp_path, unrendered):
    command(
        "train",
        "engine=eager",
        "trainer.max_steps=12",
        "trainer.enable_checkpointing=false",
        "hydra.run.dir=run",
    )
    assert names_in(tmp_path / "run") == {"surface", "curves"}
    events = EventAccumulator(str(tmp_path / "run"), {"images": 0}).Reload()
    assert set(events.Tags()["images"]) == {"surface", "figures/surface", "figures/curves"}
    frames = events.Images("surface")
    assert [frame.step for frame in frames] == [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]
    assert frames[0].encoded_image_string != frames[-1].encoded_image_string


def test_figures_can_be_switched_off(command, tmp_path):
    command("train", *QUICK.split(), "figures=false", "hydra.run.dir=run")
    assert not (tmp_path / "run" / "figures").exists()


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (
            f"{QUICK} data.signed=true trainer.precision=64-true data.noise=0.1",
            "surface hidden_plane hidden_units",
        ),
        (
            f"{QUICK} objective=cross_entropy model.width=1 data.test_size=1",
            "surface hidden_plane hidden_units",
        ),
        ("engine=eager trainer.max_steps=12 objective=mse model=perceptron optimizer.lr=1e9", "surface"),
        ("trainer.max_steps=0 model=quadratic replicas=3", "surface gallery hidden_units"),
        (f"{own('Shifted')} replicas=2", "surface gallery hidden_plane hidden_units"),
        (f"{QUICK} data=adder data.val_size=0.25 replicas=2", "truth_table gallery hidden_units"),
        (f"{QUICK} experiment=count_ones", "truth_table hidden_units"),
        (f"{QUICK} data=parity data.bits=40 data.samples=20", "truth_table hidden_units"),
        (f"{QUICK} data=curve objective=regression replicas=2", "fit hidden_units"),
    ],
)
def test_every_kind_of_run_is_drawn(overrides, expected, tmp_path):
    population, results = trained(overrides)
    draw_run(population, results, 0, tmp_path)
    network = Network(population, 0)
    figures.draw(catalogue.in_depth(network, np.arange(len(population))), tmp_path / "figures")
    assert names_in(tmp_path) == {"curves", *expected.split()}
    small = portraits.portraits_of(population, np.arange(len(population)), portraits.MOST_DETAIL)["picture"]
    assert small["kind"] == {"surface": "plane", "truth_table": "table", "fit": "fit"}[expected.split()[0]]
    assert small["levels"]["wrong"].any((1, 2)).tolist() == (results["status"] != "solved").tolist()


def test_a_network_too_large_for_snapshots_gets_one_frame(tmp_path, unrendered):
    population, results = trained(f"{QUICK} model.depth=2 model.width=510")
    draw_run(population, results, 0, tmp_path)
    assert [frame.step for frame in EventAccumulator(str(tmp_path)).Reload().Images("surface")] == [3]
    assert list(catalogue.through_training(Network(population, 0))) == []


def frames_in(gif):
    return Image.open(io.BytesIO(gif.content)).n_frames


def test_a_diverging_network_is_filmed():
    overrides = "engine=eager trainer.max_steps=7 objective=mse optimizer.lr=1e4"
    population, results = trained(f"{overrides} model.width=3 model.activation=identity")
    assert results["status"][0] == "diverged"
    network = Network(population, 0)
    assert [frames_in(draw()) for draw in catalogue.through_training(network)] == [8, 8]


@pytest.mark.parametrize("shape", ["model=wide", "model=narrow objective=mse"])
def test_a_network_that_overflows_at_once_is_drawn(shape):
    population, results = trained(f"{QUICK} {shape} model.activation=relu optimizer.lr=1e30")
    assert results["status"][0] == "diverged"
    scene = hidden_plane(Network(population, 0))
    assert scene.still().content and "too large" in scene.figure.axes[0].texts[0].get_text()
    assert frames_in(hidden_plane(Network(population, 0), 4).gif()) == 4


def test_a_head_that_cannot_be_drawn_costs_only_that_figure(command, tmp_path, monkeypatch, unrendered):
    monkeypatch.delenv("HYDRA_FULL_ERROR")
    text = command("train", *own("BitsOnly").split(), "hydra.run.dir=run")
    assert "A figure was left out: ValueError: bits only" in text
    assert "XOR unsolved" in text
    assert names_in(tmp_path / "run") == {"curves"}


@pytest.mark.parametrize("objective", ["bce", "mse", "hinge", "cross_entropy"])
def test_the_boundary_is_where_the_decision_changes(objective):
    population = trained(
        f"trainer.max_steps=0 objective={objective} model.init_scale=5 replicas=8"
    ).population
    has_boundary = []
    for replica in range(8):
        plane, module = Plane(Network(population, replica)), population.module(replica)
        decisions = module.objective.decide(module.head(torch.tensor(plane.points).float()))
        assert np.array_equal(plane.answers().margins.ravel() > 0, decisions.ravel() == 1)
        has_boundary.append(len(decisions.unique()) == 2)
    assert any(has_boundary)


def test_the_surface_has_the_first_input_across_and_the_second_up():
    network = Network(trained("trainer.max_steps=0 model=perceptron weights=[[[20,0]],[-10]]").population, 0)
    scene = surface(network)
    image = Image.open(io.BytesIO(scene.still().content))

    def is_orange(a, b):
        x, y = scene.figure.axes[0].transData.transform((a, b))
        red, _, blue = image.getpixel((int(x), image.height - int(y)))
        return red > blue

    assert [is_orange(a, b) for a, b in itertools.product((0.25, 0.75), repeat=2)] == [
        False,
        False,
        True,
        True,
    ]


def test_replay_runs_from_the_initial_weights_to_where_the_network_stopped():
    population = trained(f"{NARROW} stop.when_solved=true").population
    replica = int(population.progress["stopped"].nonzero()[0])
    network = Network(population, replica)
    losses = {step: float(network.module.judge(network.parts["table"])["loss"]) for step in network.replay()}
    assert max(losses) == population.progress["steps"][replica] < 3000
    moments = np.searchsorted(population.curve_steps, list(losses))
    assert list(losses.values()) == pytest.approx(population.curve("loss")[moments, replica], rel=1e-4)
    assert Network(population, 100).steps == [population.progress["steps"][100]]


@pytest.mark.parametrize(
    "overrides",
    [
        f"{NARROW} stop.when_solved=true",
        f"{QUICK} replicas=10 model.dropout=0.3 data.batch_size=8 data.noise=0.1",
    ],
)
def test_a_later_replica_is_replayed_along_its_recorded_curve(overrides):
    population = trained(overrides).population
    network = Network(population, 9)
    assert len(network.steps) == 1 and replay.recover_training(network) == ""
    losses = {step: float(network.module.judge(network.parts["table"])["loss"]) for step in network.replay()}
    curve = dict(zip(population.curve_steps, population.curve("loss")[:, 9].tolist(), strict=True))
    earlier = network.steps[:-1]
    assert earlier[:3] == [0, 1, 2]
    assert [losses[step] for step in earlier] == pytest.approx([curve[step] for step in earlier], rel=1e-4)


def test_a_replay_that_ends_elsewhere_says_so():
    population = trained(f"{QUICK} replicas=10 model.dropout=0.3 data.batch_size=8 data.noise=0.1").population
    population = population.part(torch.arange(10))
    bias = population.weights["head.layers.0.bias"]
    bias[9] = bias[9].nextafter(bias[9] + 1)
    network = Network(population, 9)
    assert "seed 9: trained again on its own, it did not end in the stored" in replay.recover_training(
        network
    )
    assert network.steps == [3]


def test_the_chosen_replica_gets_its_slider_in_tensorboard(tmp_path, unrendered):
    draw_run(*trained(NARROW), 21, tmp_path)
    frames = EventAccumulator(str(tmp_path), {"images": 0}).Reload().Images("surface")
    assert [frame.step for frame in frames] == trained(NARROW).population.snapshot_steps


def test_the_gallery_accounts_for_every_network():
    population, results = trained(NARROW)
    outcomes = gallery.outcomes_of(Network(population, 0), np.arange(200))
    assert (
        outcomes.groupby("status")["networks"].sum().to_dict() == results["status"].value_counts().to_dict()
    )
    assert (outcomes["status"] == "solved").sum() == 2  # the band lies along either diagonal
    assert 4 < len(outcomes) < 20


def test_other_replicas_answer_as_themselves():
    population = trained(f"{own('Shifted')} replicas=2").population
    network = Network(population, 0)
    for _ in network.as_each(np.array([1])):
        assert torch.equal(network.raw(network.rows.x), population.module(1).head(network.rows.x))
    x = network.rows.x
    (found,) = measured_in_chunks(
        network, np.arange(2), lambda stack, member: {"z": stack.run(member, x).result}, 4
    )
    torch.testing.assert_close(found["z"], torch.stack([population.module(k).head(x) for k in (0, 1)]))


def test_hidden_layers_are_the_heads_own_activations():
    network = Network(trained("trainer.max_steps=0 model=deep").population, 0)
    (found, readout), values = network.hidden(network.rows.x), network.rows.x
    for layer, linear in zip(found, network.head.layers[:-1], strict=True):
        values = linear(values).sigmoid()
        assert layer.tolist() == values.tolist()
    assert readout is network.head.layers[-1]


def test_a_hidden_layer_is_seen_once_on_each_side_of_its_activation():
    head = nn.Sequential(nn.Linear(2, 8), nn.ELU(inplace=True), nn.Dropout(0.5), nn.Linear(8, 1)).eval()
    x = 10 * torch.tensor([[1.0, 1.0], [-1.0, -1.0]])
    inside = look_inside(head, x)
    ((kind, before),), (after,) = inside.activations, inside.layers
    assert kind is nn.ELU and torch.equal(before, head[0](x))
    assert torch.equal(after, nn.functional.elu(before))


def test_the_hidden_planes_line_separates_a_solved_xor():
    population, results = trained(NARROW)
    network = Network(population, int((results["status"] == "solved").idxmax()))
    scene = hidden_plane(network)
    scene.paint()
    start, end = scene.figure.axes[0].patches[0].get_xy()[:2]
    places = network.hidden(network.rows.x)[0][-1]
    sides = np.sign((places - start) @ ((end - start)[::-1] * [1, -1]))
    assert (sides * sides[0]).tolist() == [1, -1, -1, 1]


def test_rows_that_coincide_in_the_hidden_plane_move_apart_on_their_own_side():
    weights = "weights=[[[20,0],[20,0]],[-10,-10],[[1,2]],[-2.9]]"  # blind to the second input
    network = Network(trained(f"trainer.max_steps=0 model=narrow {weights}").population, 0)
    scene = hidden_plane(network)
    scene.paint()
    panel = scene.figure.axes[0]
    places = np.array([text.get_position() for text in panel.texts])
    dots = panel.transData.transform(places)
    assert len(dots) == 4 and all(panel.bbox.contains(*dot) for dot in dots)
    assert min(np.linalg.norm(a - b) for a, b in itertools.combinations(dots, 2)) > 30
    assert sorted(places @ [1, 2] - 2.9) == pytest.approx([-2.9, -2.9, 0.1, 0.1], abs=1e-3)


def test_curves_show_the_median_and_both_sides_of_a_split(drawn):
    population, results = trained(NARROW)
    curves.learning_curves(Network(population, 0), np.arange(200))
    loss, _, solved = (panel.lines[0].get_ydata()[-1] for panel in drawn["curves"].axes)
    assert loss == pytest.approx(results["loss"].median())
    assert solved == pytest.approx((results["status"] == "solved").mean())

    curves.learning_curves(
        Network(trained(f"{QUICK} data=adder data.val_size=0.25 replicas=2")[0], 0), np.arange(2)
    )
    assert [line.get_label() for line in drawn["curves"].axes[0].lines] == ["training", "validation"]


def sweep_of(root, seeds=10, **axes):
    """The setting with number k, in the order given, solves k of its networks."""
    rows = [
        dict(zip(axes, values, strict=True))
        | {"seed": seed, "status": "solved" if seed < k % 11 else "unsolved", "first_solved_step": 10 * seed}
        | {"loss": 1 / (1 + k), "checkpoint": ""}
        for k, values in enumerate(itertools.product(*axes.values()))
        for seed in range(seeds)
    ]
    results = pd.DataFrame(rows)
    return Collection(results, list(axes), {}, pd.DataFrame(), root), tables.summarise(results, list(axes))


@pytest.mark.parametrize(
    ("axes", "seeds", "expected"),
    [
        ({"width": ["null", 2, "[4,4]"]}, 10, "solve_rate steps_to_solve"),
        (
            {"a": ["$x^", "日本"], "b": [1, 2], "c": [0.1, 1.0], "d": ["p", "q"]},
            10,
            "solve_rate steps_to_solve",
        ),
        ({"lr": np.geomspace(0.01, 9, 40), "scale": np.linspace(0, 1, 40)}, 1, "steps_to_solve loss"),
        (dict.fromkeys("abcdef", (0, 1)), 10, "ranking solve_rate steps_to_solve"),
    ],
)
def test_every_kind_of_sweep_is_drawn(axes, seeds, expected, tmp_path):
    figures.draw_sweep(*sweep_of(tmp_path, seeds, **axes), tmp_path / "events")
    assert names_in(tmp_path) == set(expected.split())
    tags = EventAccumulator(str(tmp_path / "events")).Reload().Tags()["images"]
    assert set(tags) == {f"figures/{name}" for name in expected.split()}


@pytest.mark.parametrize(("metric", "best"), [("val/acc", 0.9), ("val/loss", 0.1)])
def test_a_sweep_without_verdicts_is_mapped_with_the_best_score_in_yellow(metric, best, drawn, tmp_path):
    scores = [0.1, 0.4, 0.6, 0.9]
    results = pd.DataFrame(
        {"a": [1, 1, 2, 2], "b": [1, 2, 1, 2], "seed": 0, "status": "trained", metric: scores}
    )
    run = Manifest("", [], {}, {"optimized_metric": metric})
    collection = Collection(results, ["a", "b"], {tmp_path: run}, pd.DataFrame(), tmp_path)
    (draw,) = catalogue.of_sweep(collection, tables.summarise(results, ["a", "b"], run.config))
    draw()
    cells = drawn["score"].axes[0].images[0].get_array().reshape(4, 4)
    assert to_hex(cells[scores.index(best)]) == "#fde725"


def test_heat_map_cells_lie_at_their_settings(drawn, tmp_path):
    collection, summary = sweep_of(tmp_path, facet=["p", "q"], up=["null", 3], across=[30, 2, 10])
    heat_maps.heat_map(swept.RATE, swept.axes_of(collection), summary)
    panel = drawn["solve_rate"].axes[0]
    across, up = (
        [label.get_text() for label in axis.get_ticklabels()] for axis in (panel.xaxis, panel.yaxis)
    )
    assert (panel.get_title(), across, up) == ("facet=p", ["2", "10", "30"], ["3", "null"])
    cells = {text.get_position(): text.get_text() for text in panel.texts}
    assert [cells[x, y] for y in (0, 1) for x in (0, 1, 2)] == ["40%", "50%", "30%", "10%", "20%", "0%"]

    heat_maps.heat_map(swept.STEPS, swept.axes_of(collection), summary)
    is_grey = (drawn["steps_to_solve"].axes[0].images[0].get_array() == to_rgba(style.PALE)).all(-1)
    assert is_grey.tolist() == [[True, False, True], [True, True, True]]  # fewer than half were solved


def test_one_axis_has_wilson_intervals(drawn, tmp_path):
    collection, summary = sweep_of(tmp_path, width=[4, 1, 2])
    sweep_curves.along_axis(swept.RATE, swept.axes_of(collection)[0], summary, collection.results)
    bars = drawn["solve_rate"].axes[0].collections[0].get_segments()
    expected = {
        1: tables.wilson_interval(1, 10),
        2: tables.wilson_interval(2, 10),
        4: tables.wilson_interval(0, 10),
    }
    assert {bar[0, 0]: tuple(bar[:, 1]) for bar in bars} == expected


def test_close_labels_do_not_collide(drawn, tmp_path):
    collection, summary = sweep_of(tmp_path, lr=[0.1, 0.11, 0.12, 1, 1.05, 3])
    sweep_curves.along_axis(swept.RATE, swept.axes_of(collection)[0], summary, collection.results)
    drawn["solve_rate"].canvas.draw()
    assert [label.get_text() for label in drawn["solve_rate"].axes[0].get_xticklabels()] == ["0.1", "1", "3"]


def test_a_random_search_has_each_key_on_its_own_scale(drawn, tmp_path):
    collection, _ = sweep_of(tmp_path, number=range(200))
    results, draws = collection.results, np.random.default_rng(0).random((2, 200)).repeat(10, axis=1)
    results["lr"], results["momentum"], collection.keys = 10 ** (-3 * draws[0]), draws[1], ["lr", "momentum"]
    summary = tables.summarise(results, collection.keys)
    for draw in catalogue.of_sweep(collection, summary):
        draw()
    assert set(drawn) == {"ranking", "solve_rate", "steps_to_solve"}
    assert [panel.get_xscale() for panel in drawn["solve_rate"].axes] == ["log", "linear"]
    for panel, key in zip(drawn["solve_rate"].axes, collection.keys, strict=True):
        assert panel.lines[0].get_xydata().tolist() == summary[[key, "rate"]].to_numpy().tolist()


def test_a_tie_in_the_rate_is_told_and_drawn_by_what_broke_it(drawn, tmp_path):
    collection, _ = sweep_of(tmp_path, a=range(40), **dict.fromkeys("bcdef", (0,)))
    results = collection.results
    results["status"], results["first_solved_step"] = "solved", 100 + 10 * results["a"] + results["seed"]
    summary = tables.summarise(results, collection.keys)
    ranks = ranks_of(collection, summary)
    sweep_curves.ranking(swept.axes_of(collection), summary, results, ranks, swept.RATE)
    (panel,) = drawn["ranking"].axes
    assert panel.get_xlabel() == "updates to solve"
    assert panel.lines[0].get_xdata().tolist() == [*range(104, 404, 10)]
    assert rivals.tie_lines(summary) == [
        "40 settings tie on networks solved, at 100.0%. "
        "They are ranked by their median updates to solve, which runs from 104 to 494."
    ]


@pytest.mark.parametrize(
    ("gaps", "brief", "sentences"),
    [
        ([0, 9, 9], ", ahead of every other", ["The best is ahead of (a=1) and (a=2) by"]),
        (
            [0, 0.01, 0.02],
            ", but 2 others may be as good",
            ["These seeds cannot tell the best from (a=1) and (a=2)."],
        ),
        (
            [0, 0.01, 9],
            ", but 1 other may be as good",
            ["The best is ahead of (a=2) by", "These seeds cannot tell the best from (a=1)."],
        ),
    ],
)
def test_a_clear_winner_reads_unlike_a_tie(gaps, brief, sentences):
    losses = [np.roll(np.linspace(0, 1, 20), 7 * k) + gap for k, gap in enumerate(gaps)]
    results = pd.DataFrame({"a": np.repeat([0, 1, 2], 20), "seed": [*range(20)] * 3, "status": "trained"})
    summary = tables.summarise(results.assign(val_loss=np.concatenate(losses)), ["a"])
    assert rivals.lead_in_brief(summary) == brief
    assert all(
        line.startswith(start)
        for line, start in zip(rivals.lead_lines(summary, ["a"]), sentences, strict=True)
    )


def test_hidden_units_show_every_row_of_a_cloud(drawn):
    network = Network(trained(f"{QUICK} data=spiral").population, 0)
    layers.unit_tiles(network)
    assert len(drawn["hidden_units"].axes[0].collections[0].get_offsets()) == 4 * 400


def test_a_tables_gallery_names_its_inputs_and_outputs(drawn):
    network = Network(trained(f"{QUICK} data=adder data.val_size=0.25 replicas=2").population, 0)
    gallery.gallery_of(network, np.arange(2))()
    labels = [label.get_text() for label in drawn["gallery"].axes[0].get_yticklabels()]
    assert labels == ["a1", "a0", "b1", "b0", "", "s2", "s1", "s0"]


def test_a_sweep_of_seeds_alone_is_drawn_as_a_run(command, tmp_path, unrendered):
    command("train", "-m", *QUICK.split(), "seed=0,1", "hydra.sweep.dir=sweep")
    assert names_in(tmp_path / "sweep") == {"surface", "curves"}


def test_a_regression_sweep_shows_its_error_and_its_fits(command, tmp_path):
    arguments = "experiment=universal_approximation", "model.width=1,2", "replicas=2", "hydra.sweep.dir=sweep"
    command("train", "-m", *QUICK.split(), *arguments)
    assert names_in(tmp_path / "sweep") == {"loss", "solve_rate", "fits"}
