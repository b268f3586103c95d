import shutil

import pytest
from playwright.sync_api import sync_playwright

PROGRAMS = {"chromium": ["chromium"], "firefox": ["firefox-esr", "firefox"]}


@pytest.fixture(scope="module")
def browsers():
    """Gives a function that starts the system's own browser, once."""
    started = {}

    def browser(name):
        if not (program := next(filter(None, map(shutil.which, PROGRAMS[name])), None)):
            pytest.skip(f"{name} is not on PATH")
        if name not in started:
            channel = "moz-firefox" if name == "firefox" else None
            started[name] = playwright[name].launch(executable_path=program, channel=channel)
        return started[name]

    with sync_playwright() as playwright:
        yield browser
        for each in started.values():
            each.close()


@pytest.fixture
def visit(browsers, request):
    """Opens a report offline. A script error, a dialog or a request for anything else fails the test."""
    context = browsers(getattr(request, "param", "chromium")).new_context(offline=True)
    page, faults = context.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
    page.on("request", lambda r: r.url.startswith(("file:", "blob:", "data:")) or faults.append(r.url))

    def open_report(folder, address=""):
        alone = shutil.copy(folder / "report.html", folder.parent)  # so that it can use no other file
        page.goto("about:blank")
        page.goto(folder.parent.joinpath(alone).as_uri() + address)
        page.locator("#networks tbody tr").first.wait_for(timeout=60_000)
        return page

    yield open_report
    context.close()
    assert not faults


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return tmp_path_factory.mktemp("reports")


@pytest.fixture
def reported(made, command):
    """Trains and reports once, for all the tests that look at the result."""

    def report(name, *arguments, flags=("--programs=0",)):
        if not (folder := made / name).exists():
            command("train", *arguments, f"hydra.run.dir={folder}", f"hydra.sweep.dir={folder}")
            assert "left out" not in command("report", folder, *flags)
        return folder

    return report
