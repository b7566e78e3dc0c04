"""Training runs, as the page shows and steers them."""

import re
import signal

import pytest
from looking import act, card, fact, figure, row, status
from playwright.sync_api import expect
from programs import TINY

ENDLESS = {"model": TINY, "eval": {"every_steps": 20}, "steps": 1_000_000}


@pytest.fixture
def swarm(site, tmp_path):
    """Starts workers and runs on a queue of the test's own."""

    class Swarm:
        def hire(self, name, *flags):
            site.start_worker(name, tmp_path.name, *flags)
            hired.append(name)

        def train(self, name, config):
            folder = tmp_path / name
            folder.mkdir(parents=True)
            return site.start(folder, config, "--task-queue", tmp_path.name)

    hired = []
    yield Swarm()
    for name in site.processes.keys() & hired:
        site.kill(name)


def curve(page, title="Loss", tone="training"):
    return page.get_by_role("img", name=f"{title} by step", exact=True).locator(f"polyline.{tone}")


def points(page, *which):
    return curve(page, *which).get_attribute("points").split()


def test_a_live_run_shows_its_curves_recovery_layers_and_passes(site, swarm, page):
    for name in ("left", "right"):
        swarm.hire(name)
    page.goto(site.address_of(swarm.train("live", ENDLESS)))

    expect(page.locator(".stage strong")).to_have_text(["left", "right"])
    expect(page.locator(".stage .chip")).to_have_text(["embed", "layers.0", "layers.1", "head"])
    expect(page.locator(".timeline .row-title")).to_have_text(["left", "right"])
    expect(page.locator(".timeline .forward")).to_have_count(6)
    expect(page.locator(".timeline .backward")).to_have_count(8)  # The second stage makes two in two parts.
    expect(page.locator("circle.validation").first).to_be_attached()
    for title in ("Loss", "Learning rate", "Gradient norm", "Tokens a second"):
        expect(curve(page, title)).not_to_have_attribute("points", " ".join(points(page, title)))
    started, run_id = fact(page, "Started").inner_text(), fact(page, "Run id").inner_text()
    expect(fact(page, "Run id")).not_to_have_text(run_id)
    assert fact(page, "Started").inner_text() == started
    expect(page.locator("g.recovery")).to_have_count(0)

    site.kill("right")
    expect(page.locator("g.recovery")).to_contain_text("worker right was lost")
    expect(page.locator(".stage strong")).to_have_text(["left"])
    site.swarmctl("train", "stop", "live")
    expect(status(page)).to_have_text("canceled")
    page.reload()
    expect(page.locator("g.recovery")).to_have_count(1)

    page.get_by_role("link", name="Queues and workers").click()
    expect(row(card(page, "Workers"), "left")).to_contain_text("reversible,gpt2")


def test_a_run_that_cannot_be_moving_has_no_speed_and_no_time_left(site, swarm, page):
    def expect_standing(word):
        expect(status(page)).to_have_text(word)
        expect(figure(page, "Tokens a second")).to_have_text("Tokens a second\N{EN DASH}")

    swarm.hire("decides", "--roles", "workflows")
    swarm.hire("computes", "--roles", "stages")
    page.goto(site.address_of(swarm.train("standing", ENDLESS)))
    expect(figure(page, "Tokens a second")).to_contain_text("left")

    site.processes["second"].send_signal(signal.SIGSTOP)
    try:
        expect_standing("unknown")
    finally:
        site.processes["second"].send_signal(signal.SIGCONT)
    expect(figure(page, "Tokens a second")).to_contain_text("left")

    site.kill("computes")
    expect_standing("stuck")
    expect(page.get_by_text("waiting for a worker that runs stages")).to_be_visible()
    swarm.hire("computes", "--roles", "stages")
    expect(figure(page, "Tokens a second")).to_contain_text("left")
    site.kill("decides")
    site.kill("computes")
    expect_standing("stuck")


def test_a_finished_run_is_whole_without_workers_and_its_id_then_shows_only_its_successor(site, swarm, page):
    swarm.hire("finishes")
    swarm.train("finished", ENDLESS | {"steps": 30, "seed": 2**53 - 1})
    digest = site.await_progress("finished", lambda now: now["status"] == "completed")["weights_sha256"]
    site.kill("finishes")
    page.goto(site.address_of("finished"))

    expect(status(page)).to_have_text("completed")
    assert len(points(page)) == 30
    page.get_by_text("Configuration").click()
    expect(row(card(page, "Configuration"), "seed")).to_contain_text("9007199254740991")
    card(page, "Result").locator("summary").click()
    expect(card(page, "Result")).to_contain_text(digest)
    expect(page.locator("main")).not_to_contain_text("running")

    site.swarmctl("workflow", "delete", "finished")
    swarm.train("again/finished", ENDLESS)

    expect(status(page)).to_have_text("stuck")
    expect(page.locator("polyline, .figure")).to_have_count(0)


def test_a_run_is_steered_from_the_page_and_keeps_its_curve_while_paused(site, swarm, page):
    swarm.hire("steered")
    page.goto(site.address_of(swarm.train("steered", ENDLESS | {"checkpoint": {"every_steps": 0}})))
    site.await_progress("steered", lambda now: now["step"] > 10)

    act(page, "Checkpoint")
    expect(figure(page, "Checkpoint").locator("strong")).to_have_text(re.compile(r"\d"))
    act(page, "Pause")
    expect(status(page)).to_have_text("paused")

    page.get_by_role("button", name="Roll back").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Step").fill("999999")
    page.keyboard.press("Enter")
    expect(dialog.get_by_role("alert")).to_contain_text("cannot go back to step 999999")
    dialog.get_by_label("Step").fill("7")
    page.keyboard.press("Enter")
    expect(dialog).to_contain_text(
        re.compile(r"Going back to step 7 gives up [\d,]+ steps, and computes 7 steps again")
    )
    assert site.swarmctl("train", "describe", "steered")["step"] > 10
    dialog.get_by_role("button", name="Roll back").click()
    site.await_progress(
        "steered", lambda now: (now["step"], now["checkpoint_step"], now["status"]) == (7, 7, "paused")
    )
    for _ in range(9):
        site.swarmctl("train", "set", "steered", "optimizer.lr=0.002")
    events = site.swarmctl("train", "events", "steered")
    expect(card(page, "Events").locator("tbody tr")).to_have_count(len(events))

    site.kill("steered")
    page.goto(f"{site.url}#/runs/default?id=steered")
    expect(page.locator("tbody .badge")).to_have_text("paused")
    page.get_by_role("link", name="steered").click()
    expect(curve(page)).to_be_attached()
    assert 0 < len(points(page)) <= 7

    swarm.hire("steered")
    act(page, "Resume")
    site.await_progress("steered", lambda now: now["step"] > 7)


def test_runs_are_compared_with_the_settings_in_which_they_differ(site, swarm, page):
    swarm.hire("compared")
    for name, rate, steps in (("compared-slow", 0.001, 10), ("compared-fast", 0.01, 15)):
        swarm.train(name, ENDLESS | {"steps": steps, "optimizer": {"lr": rate}})
        site.await_progress(name, lambda now: now["status"] == "completed")
    site.kill("compared")
    page.goto(f"{site.url}#/runs/default?id=compared")
    for name in ("compared-slow", "compared-fast"):
        page.get_by_label(f"Compare {name}").check()

    page.get_by_role("link", name="Compare 2 runs").click()

    expect(card(page, "Settings that differ").locator("tbody tr")).to_have_text(
        ["optimizer.lr0.0010.01", "steps1015"]
    )
    for title in ("Loss", "Learning rate", "Gradient norm"):
        assert [len(points(page, title, tone)) for tone in ("tone-0", "tone-1")] == [10, 15]
