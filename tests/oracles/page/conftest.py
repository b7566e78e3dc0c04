"""Headless Chromium, and a cluster of two servers with TLS and tokens for it to look at."""

import hashlib
import json
import os
import re
import shutil
from urllib.parse import quote, urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright
from programs import BIN, ENVIRONMENT, PATIENCE, ROOT, Cluster, run, wait_until

expect.set_options(timeout=1000 * PATIENCE / 3)


class Site(Cluster):
    """The page is the second server's, and swarmctl and the workers call the first."""

    def __init__(self, folder):
        self.keys = keys = folder / "keys"
        assert run(ROOT / "deploy/make-credentials.sh", keys, "127.0.0.1").returncode == 0
        tokens = json.loads((keys / "tokens.json").read_text())
        for name, rights in {"reader": {"default": "read"}, "team": {"team-a": "write"}}.items():
            token = hashlib.sha256(os.urandom(32)).hexdigest()
            (keys / f"{name}.token").write_text(token)
            tokens["tokens"].append({"name": name, "token": token, "rights": rights})
        (keys / "tokens.json").write_text(json.dumps(tokens))
        files = {
            "TLS_CA": "ca.crt",
            "TLS_CERT": "tls.crt",
            "TLS_KEY": "tls.key",
            "TOKEN_FILE": "operator.token",
        }
        environment = ENVIRONMENT | {f"SWARMFLOW_{name}": str(keys / file) for name, file in files.items()}
        flags = ["--tokens", keys / "tokens.json"]
        super().__init__(folder, *flags, environment=environment)

        # A socket's path must be short.
        self._sockets = os.open(folder / "server/postgres/data", os.O_PATH)
        database = f"host=/proc/{os.getpid()}/fd/{self._sockets} user=swarmflow dbname=postgres"
        ports = ["--listen", "127.0.0.1:0", "--ui", "127.0.0.1:0"]
        self.launch("second", BIN / "swarmflow-server", "start", "--db", database, *ports, *flags)
        self.url = wait_until(lambda: re.search(r"https://\S+/", (folder / "second.log").read_text()))[0]
        wait_until(self._shards_are_shared)
        self.serve("shop")

    def _shards_are_shared(self):
        servers = self.swarmctl("cluster", "describe")["servers"]
        return len(servers) == 2 and all(
            each["history_shards"] and each["matching_shards"] for each in servers
        )

    def token(self, name):
        return (self.keys / f"{name}.token").read_text().strip()

    def serve(self, queue, *build):
        self.launch("-".join([queue, *build]), ROOT / "build/tests/page_worker", queue, *build)

    def begin(self, workflow_type, workflow_id, *flags, queue="shop"):
        self.swarmctl("workflow", "start", "--type", workflow_type, "--id", workflow_id, "-t", queue, *flags)
        return workflow_id

    def address_of(self, workflow_id):
        return f"{self.url}#/run/default/{quote(workflow_id, safe='')}"

    def close(self):
        super().close()
        os.close(self._sockets)


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("site"))
    yield site
    site.close()


@pytest.fixture(scope="session")
def browser():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("install Chromium, or set CHROMIUM to its path")
    # It may look up no name, so it contacts nothing but the addresses that the tests give it.
    flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
def new_page(browser):
    """A tab without a token, which must raise no error and contact one host."""
    page = browser.new_page(ignore_https_errors=True)
    page.set_default_timeout(1000 * PATIENCE / 3)
    errors, hosts = [], set()
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: "Policy" in message.text and errors.append(message.text))
    page.on("request", lambda request: hosts.add(urlsplit(request.url).netloc))
    yield page
    page.close()
    assert errors == []
    assert len(hosts) == 1


@pytest.fixture
def page(new_page, site):
    new_page.add_init_script(f"sessionStorage.setItem('token', '{site.token('operator')}')")
    return new_page
