"""One workflow's view."""

import json
import re
import signal

import pytest
from looking import act, await_refreshes, card, fact, row, status
from playwright.sync_api import expect
from programs import BIN, run, wait_until

HOSTILE = """<img src=x onerror="document.title='run'">/#?%"""


def test_text_that_holds_html_stays_text(site, page):
    site.begin(HOSTILE, HOSTILE, "--input", json.dumps(HOSTILE))
    page.goto(site.url)
    page.get_by_label("Workflow id").fill(HOSTILE)
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name=HOSTILE).click()

    expect(page.locator("h1 span").first).to_have_text(HOSTILE)
    expect(row(page, "WorkflowStarted")).to_contain_text("<img src=x")
    expect(page.locator(".notice")).to_contain_text(f"'{HOSTILE}'")
    assert page.locator("main img").count() == 0
    assert page.title() == f"{HOSTILE} · Swarmflow"


def test_a_chain_of_runs_starts_with_its_first_and_lists_them_all(site, page):
    site.swarmctl("workflow", "result", site.begin("Chain", "chain", "--input", "3"))
    took = re.compile(r"([3-9]|\d\d) s$")
    page.goto(f"{site.url}#/runs/default?id=chain&type=Chain")
    expect(row(page, "chain")).to_have_text(took)
    page.get_by_role("link", name="chain", exact=True).click()

    expect(fact(page, "Took")).to_have_text(took)
    runs = card(page, "The runs of this workflow")
    expect(runs.locator(".badge")).to_have_text(["completed"] + 3 * ["continued as new"])
    expect(fact(page, "Started")).to_have_text(runs.locator("time").last.inner_text())
    listed = run(
        BIN / "swarmctl",
        "workflow",
        "list",
        "--id",
        "chain",
        "--status",
        "completed",
        environment=site.environment,
    )
    assert re.search(r" ([3-9]|\d\d)(\.\d+)?s", listed.stdout)


@pytest.mark.parametrize("value", ["9007199254740993", "0", "false", "[]", '""', "null"])
def test_a_value_is_shown_as_it_was_sent(site, page, value):
    page.goto(site.address_of(site.begin("Echo", f"echo {value}", "--input", value)))

    expect(card(page, "Result").locator("code")).to_have_text(value)
    for event, field in (("WorkflowStarted", "input"), ("WorkflowCompleted", "result")):
        expect(row(page, event).locator(".field", has_text=field).locator("code")).to_have_text(value)


def test_a_long_input_opens_whole_and_stays_open_and_scrolled(site, page):
    value = json.dumps({"lines": list(range(1000)), "z": 2**63 - 1})
    page.goto(site.address_of(site.begin("Unknown", "long-input", "--input", value)))
    row(page, "WorkflowStarted").locator("summary").click()
    whole = page.locator("pre")
    expect(whole).to_contain_text('"z": 9223372036854775807')
    assert json.loads(whole.inner_text()) == json.loads(value)

    whole.evaluate("element => element.scrollTo(0, 700)")
    site.swarmctl("workflow", "signal", "long-input", "--name", "more")

    expect(row(page, "WorkflowSignaled")).to_be_visible()
    assert whole.evaluate("element => element.scrollTop") == 700


def test_a_frozen_server_is_not_taken_for_a_running_workflow(site, page):
    page.goto(site.address_of(site.begin("Deaf", "frozen")))
    expect(status(page)).to_have_text("running")

    site.processes["second"].send_signal(signal.SIGSTOP)
    try:
        expect(status(page)).to_have_text("unknown")
        expect(page.get_by_role("alert")).to_contain_text(
            "The server does not answer. This is what it said at"
        )
    finally:
        site.processes["second"].send_signal(signal.SIGCONT)

    expect(status(page)).to_have_text("running")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_parent_and_child_lead_to_each_other_and_not_to_later_runs_with_their_ids(site, page):
    site.swarmctl("workflow", "result", site.begin("Family", "family"))
    page.goto(site.address_of("family"))
    expect(page.locator(".timeline .row-title")).to_have_text(["FailTimes", "Timer", "Chain"])
    bars = [page.locator(f".timeline .{kind} rect").bounding_box() for kind in ("activity", "timer", "child")]
    assert bars[0]["x"] <= bars[1]["x"] < bars[1]["x"] + bars[1]["width"] <= bars[2]["x"]
    expect(page.locator(".timeline .child")).to_contain_text("family/child (#3): completed after")
    child_address = card(page, "Children").get_by_role("link", name="family/child").get_attribute("href")
    for workflow_id in ("family", "family/child"):
        site.begin("Deaf", workflow_id)

    page.goto(site.url + child_address)
    expect(fact(page, "Type")).to_have_text("Chain")
    expect(status(page)).to_have_text("completed")
    fact(page, "Parent").get_by_role("link").click()
    expect(fact(page, "Type")).to_have_text("Family")

    site.swarmctl("workflow", "delete", "family")
    site.begin("Deaf", "family")
    expect(page.get_by_text("This run has been deleted.")).to_be_visible()


def test_only_failures_has_an_activity_that_keeps_failing_and_the_page_retries_it(site, page):
    page.goto(site.address_of(site.begin("Flaky", "flaky")))
    page.get_by_label("Only failures").check()

    expect(card(page, "History")).to_contain_text(
        "FailTimes (#1) has failed 9 attempts, the last with Gateway"
    )
    expect(card(page, "History")).not_to_contain_text("No failure")
    act(page, "Retry now")
    expect(status(page)).to_have_text("completed")
    expect(card(page, "History").locator(".name")).to_have_text(["ActivityCompleted"])


def test_only_failures_does_not_clear_an_activity_whose_run_was_terminated(site, page):
    page.goto(site.address_of(site.begin("Flaky", "given-up")))
    expect(status(page)).to_have_text("stuck")
    site.swarmctl("workflow", "terminate", "given-up")
    page.get_by_label("Only failures").check()

    expect(card(page, "History")).to_contain_text("FailTimes (#1) had not ended when the run closed")


def test_a_workflow_that_is_only_named_train_is_an_ordinary_one(site, page):
    page.goto(site.address_of(site.begin("Train", "express", "--memo", 'progress={"stages":[]}')))

    expect(row(page, "WorkflowStarted")).to_be_visible()
    expect(card(page, "Memo")).to_contain_text("stages")


def test_the_last_event_is_one_press_away(site, page):
    site.swarmctl("workflow", "result", site.begin("Many", "many", "--input", "4000"))
    page.goto(site.address_of("many"))
    expect(card(page, "History").locator(".name").first).to_have_text("WorkflowStarted")

    page.get_by_role("button", name="Last").click()

    expect(card(page, "History").locator(".name").last).to_have_text("WorkflowCompleted")
    expect(card(page, "Timeline")).to_contain_text("These are the first 1,000 of")


def test_a_waiting_run_says_what_for(site, page):
    page.goto(site.address_of(site.begin("AwaitSignal", "delayed", "--delay", "1h")))
    expect(page.locator(".waits")).to_contain_text("Waits for its start delay to end at")
    page.goto(site.address_of(site.begin("AwaitSignal", "waiting")))
    expect(page.locator(".waits")).to_have_text("Waits for signal 'approve'")
    page.goto(site.address_of(site.begin("Deaf", "deaf")))
    expect(page.locator(".waits")).to_contain_text("Waits for a timer at")

    act(page, "Cancel", reason="enough")

    expect(page.locator(".notice")).to_have_text("It has been asked to cancel, and has not ended yet.")
    expect(row(page, "WorkflowCancelRequested")).to_contain_text("enough")


def test_a_signal_from_the_page_arrives_exactly_or_is_refused(site, page):
    page.goto(site.address_of(site.begin("AwaitSignal", "signaled")))
    page.get_by_role("button", name="Signal").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Name").fill("approve")
    for wrong, complaint in (("yes", "double quotes"), ("1" * 30, "1" * 10)):
        dialog.get_by_label("Input").fill(wrong)
        page.keyboard.press("Enter")
        expect(dialog.get_by_role("alert")).to_contain_text(complaint)
    await_refreshes(page, "DescribeWorkflow", 2)
    expect(dialog.get_by_label("Input")).to_be_focused()

    dialog.get_by_label("Input").fill('[9007199254740993, "é😀"]')
    page.keyboard.press("Enter")

    assert site.swarmctl("workflow", "result", "signaled") == [9007199254740993, "é😀"]


def test_terminating_needs_a_confirmation_and_spares_a_later_run_with_the_id(site, page):
    def state():
        return site.swarmctl("workflow", "describe", "doomed")["status"]

    page.goto(site.address_of(site.begin("Deaf", "doomed")))
    page.get_by_role("button", name="Terminate").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("cannot be undone")
    site.begin("AwaitSignal", "doomed", "--id-conflict", "terminate-existing")
    dialog.get_by_role("button", name="Terminate").click()
    expect(dialog.get_by_role("alert")).to_contain_text("Nothing was sent")
    dialog.get_by_role("button", name="Back").click()
    expect(fact(page, "Type")).to_have_text("AwaitSignal")
    assert state() == "running"

    act(page, "Terminate", reason="a duplicate")

    expect(page.locator(".notice")).to_have_text("Terminated: a duplicate")
    wait_until(lambda: state() == "terminated")


def test_a_history_can_be_read_on_a_phone(site, page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(site.address_of(site.begin("Echo", "phone", "--input", json.dumps("word " * 100))))
    expect(status(page)).to_have_text("completed")

    details = row(page, "WorkflowStarted").locator(".fields").bounding_box()

    assert details["width"] > 300
    assert details["x"] + details["width"] <= 390
    assert page.evaluate("document.documentElement.scrollWidth") == 390
