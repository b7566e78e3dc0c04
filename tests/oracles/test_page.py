"""The web page, in headless Chromium against real servers and a live run."""

import http.client
import json
import os
import shutil
import ssl
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright
from programs import BIN, PATIENCE, ROOT, TINY, Cluster, run, wait_until

HOSTILE = """<img src=x onerror="document.title='run'">/#%"""

expect.set_options(timeout=1000 * PATIENCE)


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("install Chromium, or set CHROMIUM to its path")
    # It may look up no name, so it contacts nothing but the addresses that the tests give it.
    flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
def page(browser):
    page = browser.new_page(ignore_https_errors=True)
    page.set_default_timeout(1000 * PATIENCE)
    errors, hosts = [], set()
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: "Policy" in message.text and errors.append(message.text))
    page.on("request", lambda request: hosts.add(urlsplit(request.url).netloc))
    yield page
    page.close()
    assert errors == []
    assert len(hosts) == 1


def post(url, method, request, headers=None, context=None):
    place = urlsplit(url)
    connection = (
        http.client.HTTPSConnection("localhost", place.port, context=context)
        if context
        else http.client.HTTPConnection(place.netloc)
    )
    connection.request(
        "POST", f"/api/{method}", json.dumps(request), {"Content-Type": "application/json"} | (headers or {})
    )
    answer = connection.getresponse()
    return answer.status, answer.read().decode()


def test_a_live_run_shows_its_curve_recovery_layers_and_passes(cluster, page, tmp_path):
    for name in ("left", "right"):
        cluster.start_worker(name, "page")
    run_id = cluster.start(
        tmp_path, {"model": TINY, "eval": {"every_steps": 20}, "steps": 1_000_000}, "--task-queue", "page"
    )
    page.goto(cluster.url)
    page.get_by_role("link", name=run_id).click()

    expect(page.locator(".stage strong")).to_have_text(["left", "right"])
    expect(page.locator(".stage .chip")).to_have_text(["embed", "layers.0", "layers.1", "head"])
    expect(page.locator(".timeline .worker")).to_have_text(["left", "right"])
    expect(page.locator(".timeline .forward")).to_have_count(6)
    expect(page.locator(".timeline .backward")).to_have_count(8)  # The second stage makes two in two parts.
    expect(page.locator("circle.validation").first).to_be_attached()
    curve = page.locator("polyline.training")
    expect(curve).not_to_have_attribute("points", curve.get_attribute("points"))
    expect(page.locator("g.recovery")).to_have_count(0)

    cluster.kill("right")
    expect(page.locator("g.recovery")).to_contain_text("worker right was lost")
    expect(page.locator(".stage strong")).to_have_text(["left"])
    cluster.swarmctl("train", "stop", run_id)
    expect(page.locator("h1 .badge")).to_have_text("canceled")
    page.reload()
    expect(page.locator("g.recovery")).to_have_count(1)

    page.get_by_role("link", name="Queues and workers").click()
    expect(page.get_by_role("row").filter(has_text="left")).to_contain_text("reversible,gpt2")


def test_an_id_that_holds_html_shows_as_text_with_its_history_and_failure(cluster, page):
    cluster.swarmctl(
        "workflow",
        "start",
        "--type",
        HOSTILE,
        "--task-queue",
        "training",
        "--id",
        HOSTILE,
        "--input",
        json.dumps(HOSTILE),
    )
    page.goto(cluster.url)
    page.get_by_label("Workflow id").fill(HOSTILE)
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name=HOSTILE).click()

    expect(page.locator("h1 span").first).to_have_text(HOSTILE)
    expect(page.get_by_role("row").filter(has_text="WorkflowStarted")).to_contain_text("<img src=x")
    expect(page.get_by_role("row").filter(has_text="workflow task").first).to_contain_text(
        f"no workflow type '{HOSTILE}'"
    )
    page.get_by_label("Only failures").check()
    expect(page.locator(".name")).to_have_text(["WorkflowTaskFailed"])
    assert page.locator("main img").count() == 0
    assert page.title() == f"{HOSTILE} · Swarmflow"
    cluster.swarmctl("workflow", "terminate", HOSTILE)


def test_runs_are_filtered_and_paged_and_an_unserved_queue_is_shown(cluster, page):
    for number in range(27):
        cluster.swarmctl(
            "workflow", "start", "--type", "Paged", "--task-queue", "nobody", "--id", f"paged-{number}"
        )
    cluster.swarmctl("workflow", "terminate", "paged-5")
    page.goto(cluster.url)
    page.get_by_label("Type").fill("Paged")

    expect(page.get_by_text("27 runs, page 1")).to_be_visible()
    page.get_by_role("button", name="Older").click()
    expect(page.locator("tbody a")).to_have_text(["paged-1", "paged-0"])
    page.get_by_label("Status").select_option("terminated")
    expect(page.locator("tbody a")).to_have_text(["paged-5"])
    page.get_by_role("link", name="Queues and workers").click()
    expect(page.get_by_role("row").filter(has_text="nobody")).to_contain_text("26, the oldest for")


def test_the_page_only_reads_and_only_for_its_own_site(cluster):
    listing = {"namespace": "default"}
    assert post(cluster.url, "ListWorkflows", listing)[0] == 200
    assert post(cluster.url, "ListWorkflows", listing, {"Host": "other.example"})[0] == 403
    assert post(cluster.url, "ListWorkflows", listing, {"Content-Type": "text/plain"})[0] == 400
    assert post(cluster.url, "ListWorkflows", {"unknown": 1})[0] == 400
    assert post(cluster.url, "TerminateWorkflow", listing | {"workflow_id": "any"})[0] == 403
    flags = ["dev", "--data-dir", cluster.folder / "other", "--listen", "127.0.0.1:0", "--ui"]
    assert "beyond loopback" in run(BIN / "swarmflow-server", *flags, "0.0.0.0:0").stderr
    assert "the port is in use" in run(BIN / "swarmflow-server", *flags, urlsplit(cluster.url).netloc).stderr


@pytest.fixture
def guarded(tmp_path):
    keys, clusters = tmp_path / "keys", []
    assert run(ROOT / "deploy/make-credentials.sh", keys, "127.0.0.1").returncode == 0

    def start(*flags):
        tls = ["--tls-ca", keys / "ca.crt", "--tls-cert", keys / "tls.crt", "--tls-key", keys / "tls.key"]
        clusters.append(Cluster(tmp_path, *tls, "--tokens", keys / "tokens.json", *flags))
        return clusters[-1].url, keys

    yield start
    for each in clusters:
        each.close()


def test_the_page_asks_for_a_token_and_keeps_to_its_rights(guarded, page):
    url, keys = guarded()
    page.goto(url)
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.locator("main").get_by_text("does not know that token")).to_be_visible()
    page.get_by_label("Token").fill((keys / "worker.token").read_text().strip())
    page.keyboard.press("Enter")
    expect(page.get_by_text("No run matches")).to_be_visible()

    page.goto(f"{url}#/runs/private")
    expect(page.get_by_role("alert")).to_contain_text("lacks the read right in namespace 'private'")


def test_the_page_needs_a_certificate_where_the_api_does(guarded):
    url, keys = guarded("--require-client-certs")
    context = ssl.create_default_context(cafile=keys / "ca.crt")
    token = {"Authorization": "Bearer " + (keys / "operator.token").read_text().strip()}
    with pytest.raises(OSError):
        post(url, "ListNamespaces", {}, token, context)

    context.load_cert_chain(keys / "tls.crt", keys / "tls.key")
    wait_until(lambda: post(url, "ListNamespaces", {}, token, context)[0] == 200)
    assert post(url, "ListNamespaces", {}, {}, context)[0] == 401
