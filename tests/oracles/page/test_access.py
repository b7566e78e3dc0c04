"""Who may look at the page, and who may act from it."""

import http.client
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from looking import status
from playwright.sync_api import expect
from programs import BIN, ROOT, Cluster, run, wait_until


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


def sign_in(page, token):
    page.get_by_label("Token", exact=True).fill(token)
    page.keyboard.press("Enter")


def test_the_page_serves_only_its_own_site_and_only_its_own_calls(cluster):
    listing = {"namespace": "default"}
    wait_until(lambda: post(cluster.url, "ListWorkflows", listing)[0] == 200)
    assert post(cluster.url, "ListWorkflows", listing, {"Host": "other.example"})[0] == 403
    assert post(cluster.url, "ListWorkflows", listing, {"Content-Type": "text/plain"})[0] == 400
    assert post(cluster.url, "ListWorkflows", {"unknown": 1})[0] == 400
    target = listing | {"workflow_id": "any", "request_id": "1"}
    assert post(cluster.url, "DeleteWorkflow", target)[0] == 403
    assert post(cluster.url, "TerminateWorkflow", target, {"Origin": cluster.url.rstrip("/")})[0] == 404
    for foreign in ({"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}):
        assert post(cluster.url, "TerminateWorkflow", target, foreign)[0] == 403
    flags = ["dev", "--data-dir", cluster.folder / "other", "--listen", "127.0.0.1:0", "--ui"]
    assert "beyond loopback" in run(BIN / "swarmflow-server", *flags, "0.0.0.0:0").stderr
    assert "the port is in use" in run(BIN / "swarmflow-server", *flags, urlsplit(cluster.url).netloc).stderr


def test_another_site_cannot_make_the_browser_act(cluster, browser):
    class Blank(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()

    cluster.swarmctl("workflow", "start", "--type", "Any", "--task-queue", "none", "--id", "target")
    request = json.dumps({"namespace": "default", "workflow_id": "target", "request_id": "from-a-page"})
    send = """([url, body, mode, type]) =>
        fetch(url, {method: 'POST', body, mode, headers: {'Content-Type': type}})
            .then((answer) => answer.status, () => 0)"""
    url = f"{cluster.url}api/TerminateWorkflow"
    with ThreadingHTTPServer(("127.0.0.1", 0), Blank) as other, browser.new_page() as page:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{other.server_port}/")
        for mode in ("cors", "no-cors"):
            for content_type in ("application/json", "text/plain"):
                page.evaluate(send, [url, request, mode, content_type])
        other.shutdown()
        assert cluster.swarmctl("workflow", "describe", "target")["status"] == "running"

        page.goto(cluster.url)
        assert page.evaluate(send, [url, request, "cors", "application/json"]) == 200


def test_a_token_leads_to_its_own_namespace_and_can_be_changed(site, new_page):
    page = new_page
    site.swarmctl("namespace", "create", "team-a")
    page.goto(site.url)
    sign_in(page, "wrong")
    expect(page.locator("main").get_by_text("does not know that token")).to_be_visible()
    sign_in(page, site.token("team"))
    expect(page.get_by_text("No run matches")).to_be_visible()
    expect(page.get_by_label("Namespace")).to_have_value("team-a")

    page.goto(site.address_of(site.begin("Deaf", "guarded")))
    expect(page.get_by_role("alert")).to_contain_text("lacks the read right in namespace 'default'")
    for token, buttons in (("reader", 0), ("operator", 1)):
        page.get_by_role("button", name="Change token").click()
        sign_in(page, site.token(token))
        expect(status(page)).to_have_text("running")
        expect(page.get_by_role("button", name="Terminate")).to_have_count(buttons)

    page.get_by_role("link", name="Runs", exact=True).click()
    page.get_by_role("button", name="Change token").click()
    sign_in(page, site.token("team"))
    expect(page.get_by_label("Namespace")).to_have_value("team-a")

    context = ssl.create_default_context(cafile=site.keys / "ca.crt")
    request = {"namespace": "default", "workflow_id": "guarded", "request_id": "1"}
    reader = {"Authorization": f"Bearer {site.token('reader')}"}
    assert post(site.url, "TerminateWorkflow", request, reader, context)[0] == 403


@pytest.fixture
def own_cluster(tmp_path):
    clusters = []

    def start(*flags):
        clusters.append(Cluster(tmp_path, *flags))
        return clusters[-1]

    yield start
    for each in clusters:
        each.close()


def test_a_page_that_is_open_to_anyone_only_reads(own_cluster):
    url = own_cluster("--allow-unauthenticated").url
    request = {"namespace": "default", "workflow_id": "any", "request_id": "1"}

    assert json.loads(post(url, "DescribeAccess", {"name": "default"})[1]) == {"may_act": False}
    assert "only reads" in post(url, "TerminateWorkflow", request)[1]


def test_the_page_needs_a_certificate_where_the_api_does(own_cluster, tmp_path):
    keys = tmp_path / "keys"
    assert run(ROOT / "deploy/make-credentials.sh", keys, "127.0.0.1").returncode == 0
    tls = ["--tls-ca", keys / "ca.crt", "--tls-cert", keys / "tls.crt", "--tls-key", keys / "tls.key"]
    url = own_cluster(*tls, "--tokens", keys / "tokens.json", "--require-client-certs").url
    context = ssl.create_default_context(cafile=keys / "ca.crt")
    token = {"Authorization": "Bearer " + (keys / "operator.token").read_text().strip()}
    with pytest.raises(OSError):
        post(url, "ListNamespaces", {}, token, context)

    context.load_cert_chain(keys / "tls.crt", keys / "tls.key")
    wait_until(lambda: post(url, "ListNamespaces", {}, token, context)[0] == 200)
    assert post(url, "ListNamespaces", {}, {}, context)[0] == 401
