"""Ways to find things on the page."""

from playwright.sync_api import expect


def card(page, title):
    return page.locator("section.card").filter(
        has=page.locator("h2, summary").get_by_text(title, exact=False)
    )


def row(page, text):
    return page.locator("tbody tr").filter(has_text=text)


def fact(page, name):
    return page.locator(".facts div").filter(has=page.get_by_text(name, exact=True)).locator("dd")


def figure(page, name):
    return page.locator(".figure").filter(has=page.get_by_text(name, exact=True))


def status(page):
    return page.locator("h1 .badge")


def act(page, verb, **fields):
    """Presses a button, fills in its dialog and confirms."""
    page.get_by_role("button", name=verb, exact=True).click()
    dialog = page.get_by_role("dialog")
    for name, value in fields.items():
        dialog.locator(f"[name={name}]").fill(value)
    dialog.get_by_role("button", name=verb, exact=True).click()
    expect(dialog).to_have_count(0)


def await_refreshes(page, method, number=3):
    for _ in range(number):
        with page.expect_response(lambda response: response.url.endswith(method)):
            pass
