"""The lists of runs, queues, builds and schedules."""

import re

from looking import await_refreshes, card, row, status
from playwright.sync_api import expect


def test_part_of_an_id_finds_runs_and_the_address_keeps_the_filter_and_the_page(site, page):
    for number in range(27):
        site.begin("Paged", f"a-paged-{number}", queue="pages")
    site.swarmctl("workflow", "terminate", "a-paged-5")
    page.goto(site.url)
    page.get_by_label("Workflow id").press_sequentially("paged", delay=150)

    expect(page.get_by_text("27 runs, page 1")).to_be_visible()
    expect(page.get_by_label("Workflow id")).to_be_focused()
    page.get_by_role("button", name="Older").click()
    expect(page.locator("tbody a")).to_have_text(["a-paged-1", "a-paged-0"])
    page.get_by_role("link", name="a-paged-0").click()
    expect(page.locator("h1")).to_contain_text("a-paged-0")
    for come_back in (page.go_back, page.reload):
        come_back()
        expect(page.locator("tbody a")).to_have_text(["a-paged-1", "a-paged-0"])
        expect(page.get_by_label("Workflow id")).to_have_value("paged")

    site.begin("Paged", "a-paged-27", queue="pages")
    expect(page.get_by_text("28 runs, page 2")).to_be_visible()
    page.get_by_label("Status").select_option("terminated")
    expect(page.locator("tbody a")).to_have_text(["a-paged-5"])


def test_a_queue_that_nobody_polls_stays_listed_behind_a_hundred_newer_runs(site, page):
    site.begin("Echo", "unpolled", queue="nobody")
    flags = ["--type", "Deaf", "-t", "shop", "--overlap", "allow", "--cron", "* * * * *"]
    site.swarmctl("schedule", "create", "flood", *flags)
    site.swarmctl("schedule", "pause", "flood")
    site.swarmctl("schedule", "backfill", "flood", "--from", "2025-01-01T00:00Z", "--to", "2025-01-01T01:44Z")
    page.goto(f"{site.url}#/runs/default?id=flood")
    expect(page.get_by_text("105 runs")).to_be_visible()

    page.get_by_role("link", name="Queues and workers").click()

    expect(row(page, "nobody")).to_contain_text("1, the oldest for")


def test_stuck_runs_are_marked_and_listed_with_their_reasons(site, page):
    site.begin("Flaky", "stuck-failing")
    site.begin("Unknown", "stuck-unserved")
    site.begin("AwaitSignal", "stuck-not")
    page.goto(f"{site.url}#/runs/default?id=stuck-")
    expect(page.locator("tbody .badge")).to_have_text(["running", "stuck", "stuck"])

    page.get_by_role("link", name="Stuck", exact=True).click()
    expect(page.locator("h1")).to_have_text("Stuck runs")
    page.get_by_label("Workflow id").fill("stuck-")

    expect(page.locator("tbody a")).to_have_text(["stuck-unserved", "stuck-failing"])
    expect(row(page, "stuck-failing")).to_contain_text("the gateway is down")
    expect(row(page, "stuck-unserved")).to_contain_text("'Unknown'")


def test_builds_show_their_states_and_lead_to_their_runs(site, page):
    site.serve("built", "v1")
    page.goto(site.address_of(site.begin("AwaitSignal", "on-v1", queue="built")))
    expect(page.locator(".facts")).to_contain_text("v1")
    site.serve("built", "v2")
    site.swarmctl("build", "promote", "v2", "-t", "built", "--yes")

    page.get_by_role("link", name="Queues and workers").click()

    expect(card(page, "Builds").locator(".badge")).to_have_text(["draining", "current"])
    row(card(page, "Builds"), "v1").get_by_role("link", name="1").click()
    expect(page.locator("tbody a")).to_have_text(["on-v1"])


def test_a_schedule_shows_its_next_time_and_leads_to_its_last_run(site, page):
    site.swarmctl("schedule", "create", "nightly", "--type", "Echo", "-t", "shop", "--cron", "@yearly")
    site.swarmctl("schedule", "trigger", "nightly")
    page.goto(site.url)
    page.get_by_role("link", name="Schedules").click()

    expect(row(page, "nightly")).to_contain_text(re.compile(r"@yearly.*Echo on shop\d{4}-\d\d-\d\d"))
    row(page, "nightly").get_by_role("link").click()
    expect(status(page)).to_have_text("completed")


def test_a_refresh_keeps_the_focus_and_a_click_that_is_under_way(site, page):
    site.begin("Deaf", "slow-click-1")
    page.goto(f"{site.url}#/runs/default?id=slow-click")
    link = page.get_by_role("link", name="slow-click-1")
    link.focus()
    site.begin("Deaf", "slow-click-2")
    expect(page.locator("tbody tr")).to_have_count(2)
    expect(link).to_be_focused()

    link.hover()
    page.mouse.down()
    site.begin("Deaf", "slow-click-3")
    await_refreshes(page, "ListWorkflows")
    page.mouse.up()

    expect(page.locator("h1")).to_contain_text("slow-click-1")
