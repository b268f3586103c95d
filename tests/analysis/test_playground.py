"""The playground in real browsers. Its oracle is the command that it shows, trained by native code."""

import re
import shlex
import shutil
from functools import cache

import pytest
import torch
from playwright.sync_api import expect
from scipy.stats import binomtest

import gatelab
from population_trainer.core import checkpoint

in_both_browsers = pytest.mark.parametrize("visit", ["chromium", "firefox"], indirect=True)
PLAIN = "figures=false", "logger=none"
PULLED = "module._target_=custom_parts.Pulled", "+module.pull=0.001", "+module.times=2", "+module.gain=1.0"
OWN = "~data.gate", "~data.samples", "data._target_=plain_modules.Clouds"
#: The overrides of each page, and its programs.
PAGES = {
    "narrow": ("model=narrow replicas=256", 3),
    "dropout": ("model=wide optimizer=adam model.dropout=0.2 replicas=64 trainer.max_steps=100", 1),
    "edited": (f"model=narrow replicas=64 {' '.join(PULLED)} +module.power=2.0", 1),
    "watched": ("model=narrow schedule=plateau callbacks=early_stopping optimizer.lr=5 replicas=20", 1),
    "curve": ("data=curve schedule=one_cycle replicas=3 trainer.max_steps=150 data.batch_size=50", 1),
    "own": (f"{' '.join(OWN)} module._target_=plain_modules.WithMetrics replicas=3 trainer.max_steps=30", 1),
    "sweep": (
        "-m model=quadratic data=xor,majority optimizer.lr=0.03,0.7 seed=range(9) trainer.max_steps=60",
        4,
    ),
}
WAIT = 60_000


@pytest.fixture
def opened(reported, visit):
    def open_page(name, address=""):
        overrides, programs = PAGES[name]
        folder = reported(name, *overrides.split(), *PLAIN, flags=("--best=0", f"--programs={programs}"))
        page = visit(folder, address)
        expect(page.locator("#update")).to_contain_text("update 0 of", timeout=WAIT)
        return page

    return open_page


def played(page):
    page.get_by_label("Full speed").check()
    page.get_by_role("button", name="Play").click()
    expect(page.locator("#one-step")).to_be_disabled(timeout=WAIT)
    return page


def moved(page, key, presses):
    """Gives the slider's new value. The run starts again, and is paused."""
    page.get_by_role("button", name="Reset").click()
    expect(page.locator("#update")).to_contain_text("update 0 of")
    slider = page.get_by_role("slider", name=key, exact=True)
    for _ in range(abs(presses)):
        slider.press("ArrowRight" if presses > 0 else "ArrowLeft")
    return float(slider.get_attribute("aria-valuetext"))


@cache
def trained(command):
    return gatelab.train(*shlex.split(command)[1:])


def by_command(page):
    return trained(page.locator("#playground-command").inner_text())


def assert_as_command(page, loss="loss"):
    """The rate lies in the command's interval, and the first seed has its loss. Gives the command's rate."""
    results = by_command(page).results
    shown = re.search(rf"{loss} ([\d.e-]+)", page.locator("#seed-name").inner_text())
    assert float(shown[1]) == pytest.approx(results[loss][0], rel=0.01)
    if results["status"][0] == "trained":
        return None
    solved, networks = map(
        int, re.match(r"(\d+) of (\d+) solved", page.locator("#rate").inner_text()).groups()
    )
    expected = binomtest(int((results["status"] == "solved").sum()), len(results))
    low, high = expected.proportion_ci(method="wilson")
    assert networks == len(results) and low - 1e-9 <= solved / networks <= high + 1e-9
    return expected.statistic


def pixels(page, canvas):
    return page.locator(canvas).first.evaluate("canvas => canvas.toDataURL()")


@in_both_browsers
@pytest.mark.parametrize("name", ["narrow", "dropout", "edited"])
def test_the_page_solves_as_often_as_its_command_at_two_rates(opened, name):
    page = played(opened(name))
    usual = assert_as_command(page)
    rate = moved(page, "optimizer.lr", -3)
    assert f"optimizer.lr={rate}" in page.locator("#playground-command").inner_text()
    assert assert_as_command(played(page)) < usual - 0.3 and usual < 1
    expect(page.locator("#charts-note")).to_contain_text(
        "Grey is the previous run, with the run's own values"
    )


def test_a_users_own_floats_have_sliders_and_move_together(opened):
    page = opened("edited")
    assert (moved(page, "module.pull", -1), moved(page, "module.times", 2)) == (0.0005, 10)
    assert moved(page, "module.gain", 1) == 2
    assert_as_command(played(page))
    expect(page.locator("#shape-notes")).to_contain_text("module.power: each value would need a program")

    # The canvas is 500 dots across inputs from -0.3 to 1.3, and is shaded as the output is.
    inputs = torch.cartesian_prod(*[torch.tensor([-0.2, 0.25, 0.5, 0.75, 1.2])] * 2)
    outputs = by_command(page).population.predict(inputs)[0, :, 0]
    dots = ((inputs + 0.3) / 1.6 * torch.tensor([500, -500]) + torch.tensor([100, 508])).tolist()
    read = (
        "(canvas, dots) => dots.map(([x, y]) => [...canvas.getContext('2d').getImageData(x, y, 1, 1).data])"
    )
    colours, is_clear = torch.tensor(page.locator("#large").evaluate(read, dots)), (outputs - 0.5).abs() > 0.1
    assert len((outputs[is_clear] > 0.5).unique()) == 2
    assert torch.equal((colours[:, 0] > colours[:, 2])[is_clear], outputs[is_clear] > 0.5)


def test_sliders_that_branch_or_change_the_start_and_those_that_cannot_go_together(opened):
    page = opened("narrow")
    assert (moved(page, "optimizer.momentum", 2), moved(page, "model.init_scale", 1)) == (0.5, 2)
    assert_as_command(played(page))
    moved(page, "model.dropout", 1)  # three programs leave none for both
    expect(page.locator("#playground-problem")).to_contain_text("no program for optimizer.momentum=0.5")
    expect(page.locator("#playground-command")).to_contain_text("model.dropout=0.02 model.init_scale=2.0")
    expect(page.locator("#playground-command")).not_to_contain_text("momentum")
    expect(page.locator("#shape-notes")).to_contain_text("raise --programs")


@pytest.mark.parametrize(
    ("name", "sliders"),
    [("watched", "optimizer.lr"), ("curve", "data.noise optimizer.lr"), ("own", "")],
)
def test_watchers_schedulers_noise_and_any_module_train_as_their_command(opened, name, sliders):
    page = opened(name)
    for slider in sliders.split():
        moved(page, slider, 1)
    assert_as_command(played(page), "val/loss" if name == "own" else "loss")


@in_both_browsers
def test_play_pause_step_reset_and_a_click_on_a_seed(opened):
    page = opened("narrow")
    update, start = (
        page.locator("#update"),
        [pixels(page, canvas) for canvas in ("#wall", "#large", "#diagram")],
    )
    for _ in range(3):
        page.locator("#one-step").click()
    expect(update).to_have_text("update 3 of 5,000")
    page.get_by_role("button", name="Play").click()
    expect(update).to_have_text(re.compile(r"update \d\d+ of"))
    page.get_by_role("button", name="Pause").click()
    assert all(pixels(page, c) != old for c, old in zip(("#wall", "#large", "#diagram"), start, strict=True))
    page.get_by_role("button", name="Reset").click()
    expect(update).to_have_text("update 0 of 5,000")
    assert pixels(page, "#wall") == start[0]
    page.locator("#wall").click(position={"x": 2.5 * 420 / 16, "y": 1.5 * 420 / 16})
    expect(page.locator("#seed-name")).to_contain_text("Seed 18:")
    page.locator("#wall").press("ArrowDown")
    expect(page.locator("#seed-name")).to_contain_text("Seed 34:")


@in_both_browsers
def test_a_sweep_has_menus_and_its_address_keeps_the_choices(opened):
    page = opened("sweep", "#playground&data=xor&optimizer.lr=0.03&show=4&model.width=3")
    expect(page.locator("#seed-name")).to_contain_text("Seed 4:")
    expect(page.locator("#playground-problem")).to_contain_text("no program for model.width=3")
    page.get_by_label("data", exact=True).select_option("majority")
    page.locator("#wall").click(position={"x": 9, "y": 9})
    page.reload()
    expect(page.locator("#playground-command")).to_contain_text(
        re.compile("data=majority .*optimizer.lr=0.03")
    )
    expect(page.locator("#large")).to_have_attribute("aria-label", re.compile("row by row"))
    assert_as_command(played(page))


def test_on_a_phone_it_fits_and_its_controls_stay_in_view(opened):
    page = opened("narrow")
    page.set_viewport_size({"width": 390, "height": 700})
    page.locator("#diagram").scroll_into_view_if_needed()
    expect(page.get_by_role("button", name="Play")).to_be_in_viewport()
    assert page.evaluate("[...document.querySelectorAll('html, figure')].every(e => e.scrollWidth <= 390)")


def test_an_eager_run_says_why_it_has_none(command):
    command("train", *PLAIN, "engine=eager", "trainer.max_steps=1", "hydra.run.dir=run")
    assert "only a run on the compiled engine" in command("report", "run", "--best=0")
    assert "--programs=-1: use a whole number" in command("report", "run", "--programs=-1", status=1)


def test_it_calls_no_callback_that_a_stranger_named(opened, made, command, tmp_path):
    opened("dropout")
    file = shutil.copytree(made / "dropout", tmp_path / "run") / "checkpoints/last.ckpt"
    population = gatelab.load_population(file)
    population.notes["config"]["callbacks"] = {
        "sent": {"_target_": "os.mkdir", "path": str(tmp_path / "ran")}
    }
    checkpoint.save(file, population)
    assert "If you trust that" in command("report", "run", "--best=0")
    assert not (tmp_path / "ran").exists()
