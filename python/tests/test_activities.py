"""swarmflow.worker, against a real server."""

import base64
import json
import secrets
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.driver import Driver
from support.processes import PATIENCE, ROOT, Cluster, Process, wait_until
from swarmflow.v1 import api_pb2, stage_pb2
from swarmflow.v1.types_pb2 import Failure, RetryPolicy
from swarmflow.v1.worker_pb2 import TaskToken
from swarmflow.worker import ApplicationError, Client, RpcError, Worker


class Bench:
    """A worker on a thread, and a workflow to call it from."""

    def __init__(self, cluster, activities, **options):
        self._cluster = cluster
        self.queue = secrets.token_hex(6)
        self.worker = Worker(Client(cluster.address), self.queue, **options)
        for name, (function, how) in activities.items():
            self.worker.register(name, function, **how)
        self.running = ThreadPoolExecutor(1).submit(self.worker.run)
        self.driver = Driver(cluster.client)

    def start(self, activity="Do", value=None, gives=None, **options):
        return self.driver.start(activity, value, gives, task_queue=self.queue, **options)

    def status(self):
        return wait_until(lambda: self._cluster.client.workers(self.queue), "the worker")[0]

    def close(self):
        self.worker.stop()
        self.running.result(PATIENCE)
        self.driver.close()


@pytest.fixture
def serve(cluster):
    """Serves a function as the activity Do."""
    benches = []

    def make(function, how=None, on=cluster, **options):
        benches.append(Bench(on, {"Do": (function, how or {})}, **options))
        return benches[-1]

    yield make
    for bench in benches:
        bench.close()


class Gate:
    """An activity that waits to be let through."""

    def __init__(self):
        self.calls, self.entered, self.opened = [], threading.Event(), threading.Event()

    def __call__(self, context, _):
        self.calls.append(context)
        self.entered.set()
        while not self.opened.is_set():
            context.sleep(0.01)
        return "through"


def test_the_general_half_does_not_import_jax():
    code = "import sys, swarmflow.worker; print('jax' in sys.modules, 'numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False False\n"


def test_json_bytes_and_protobuf_go_both_ways(serve):
    echo = serve(lambda _, value: value)
    for value in ({"a": [1, 2.5, "é"]}, b"\x00\xff", None, 0):
        assert echo.start("Do", value).get() == value

    shout = serve(lambda _, notice: stage_pb2.Notice(text=notice.text.upper()), {"takes": stage_pb2.Notice})
    assert shout.start("Do", stage_pb2.Notice(text="hi"), stage_pb2.Notice).get().text == "HI"
    assert "not a Notice" in shout.start("Do", "hi").failure().message


def test_failures_keep_their_type_details_and_cause(serve):
    def fail(_, how):
        if how == "refuse":
            raise ApplicationError("Declined", "no funds", non_retryable=True, details=[1]) from KeyError("k")
        return {"large": b"x" * (3 << 20), "unwritable": object()}[how]

    bench = serve(fail)

    declined = bench.start("Do", "refuse", retry=RetryPolicy()).failure()
    assert (declined.type, declined.message, declined.cause.type) == ("Declined", "no funds", "KeyError")
    assert json.loads(declined.details.data) == [1]
    for how, type in (("large", "PayloadTooLarge"), ("unwritable", "TypeError"), ("other", "KeyError")):
        assert bench.start("Do", how).failure().type == type


def test_a_worker_gets_only_the_types_that_it_has(serve):
    bench = serve(lambda *_: "done")
    unknown = bench.start("Unknown", schedule_to_start_ms=300)

    assert bench.start().get() == "done"
    assert (unknown.failure().kind, unknown.failure().type) == (Failure.TIMEOUT, "ScheduleToStart")


def test_an_idempotency_key_lasts_through_attempts_and_differs_between_calls(serve):
    keys = []

    def note(context, _):
        keys.append(context.idempotency_key)
        if context.info.attempt == 1:
            raise OSError("try again")

    bench = serve(note)
    for _ in range(2):
        bench.start(retry=RetryPolicy(initial_interval_ms=1)).get()

    assert keys[0] == keys[1] != keys[2] == keys[3]


def test_the_next_attempt_gets_the_last_heartbeat(serve):
    def count(context, _):
        place = context.earlier_heartbeat() or 0
        context.heartbeat(place + 10)
        if context.info.attempt < 3:
            raise OSError("try again")
        return place

    assert serve(count).start(retry=RetryPolicy(initial_interval_ms=1)).get() == 20


def test_heartbeats_reach_the_server_and_silence_times_out(serve):
    gate = Gate()
    bench = serve(gate)
    pending = bench.start(heartbeat_ms=3000)
    assert gate.entered.wait(PATIENCE)

    gate.calls[0].heartbeat("halfway")

    failure = pending.failure()
    assert (failure.kind, failure.type, failure.details.data) == (Failure.TIMEOUT, "Heartbeat", b'"halfway"')
    wait_until(lambda: gate.calls[0].canceled, "the attempt to be told")


def test_cancellation_is_pushed_to_a_running_activity(serve):
    gate = Gate()
    bench = serve(gate)
    pending = bench.start()
    assert gate.entered.wait(PATIENCE)

    bench.driver.cancel(pending)

    assert pending.failure().kind == Failure.CANCELED
    assert gate.calls[0].canceled


def test_a_client_finishes_a_deferred_attempt_by_its_token(serve, cluster):
    tokens = []

    def defer(context, _):
        tokens.append(context.token)
        context.complete_later()

    bench = serve(defer)
    pending = bench.start()

    def states():
        return [each.state for each in cluster.client.describe(bench.driver.workflow_id).pending]

    wait_until(lambda: api_pb2.PendingTask.DEFERRED in states(), "the worker to let go")

    token = TaskToken.FromString(base64.urlsafe_b64decode(tokens[0] + "=="))
    request = api_pb2.FinishActivityRequest(
        namespace="default", request_id="1", token=token, outcome={"result": {"data": b"7"}}
    )
    cluster.client.call("FinishActivity", request, api_pb2.RunReference)

    assert pending.get() == 7


def test_a_drained_worker_finishes_what_it_has_and_takes_no_more(serve, cluster):
    gate = Gate()
    bench = serve(gate, grace_seconds=PATIENCE)
    first = bench.start()
    assert gate.entered.wait(PATIENCE)

    session = bench.status().registration.session
    request = api_pb2.DrainWorkerRequest(namespace="default", task_queue=bench.queue, session=session)
    cluster.client.call("DrainWorker", request, api_pb2.Empty)
    wait_until(lambda: bench.status().draining, "the worker to drain")
    assert bench.start(schedule_to_start_ms=200).failure().type == "ScheduleToStart"
    assert gate.calls[0].worker_stopping
    gate.opened.set()

    assert first.get() == "through"
    assert bench.running.result(PATIENCE) is None
    assert len(gate.calls) == 1


def test_after_its_grace_a_worker_gives_its_tasks_back(serve):
    gate = Gate()
    bench = serve(gate, grace_seconds=0)
    pending = bench.start()
    assert gate.entered.wait(PATIENCE)

    bench.worker.stop()

    assert pending.failure().kind == Failure.WORKER_LOST
    bench.running.result(PATIENCE)
    assert gate.calls[0].canceled


def test_a_worker_that_the_server_refuses_says_why(cluster):
    with pytest.raises(RpcError, match="nowhere"):
        Worker(Client(cluster.address, namespace="nowhere"), "queue").run()


@pytest.fixture
def own_cluster(tmp_path):
    cluster = Cluster(tmp_path, "--worker-lease", "3")
    yield cluster
    cluster.close()


def test_a_result_outlasts_a_killed_server_and_a_lost_worker_starts_afresh(own_cluster, serve):
    gate = Gate()
    bench = serve(gate, on=own_cluster)
    pending = bench.start()
    assert gate.entered.wait(PATIENCE)
    session = bench.status().registration.session

    assert own_cluster.server.kill() < 0
    gate.opened.set()
    wait_until(lambda: gate.calls[0].finished, "the result")
    own_cluster.start_server()
    bench.driver.reconnect()

    assert pending.get() == "through"
    assert (len(gate.calls), bench.status().registration.session) == (1, session)

    code = (
        "from swarmflow.worker import *; import sys; Worker(Client(sys.argv[2]), 'q', name='sleeper').run()"
    )
    sleeper = own_cluster.start_worker([sys.executable, "-c", code], "q", "sleeper")
    sleeper.send(signal.SIGSTOP)
    pinned = bench.driver.start("Do", task_queue="q", session=sleeper.registration.session)
    assert pinned.failure().kind == Failure.WORKER_LOST
    sleeper.send(signal.SIGCONT)

    def sessions():
        return {each.registration.session for each in own_cluster.client.workers("q")}

    assert wait_until(lambda: sessions() - {sleeper.registration.session}, "a new session")
    assert sleeper.terminate() == 0


def test_the_example_in_the_guide_runs_as_written(cluster, tmp_path):
    code = (ROOT / "docs/python.md").read_text().split("```python\n")[1].split("```")[0]
    example = Process([sys.executable, "-c", code], tmp_path / "log", {"SWARMFLOW_ADDRESS": cluster.address})
    driver = Driver(cluster.client)
    file = tmp_path / "lines"
    file.write_text("a\nb\nc\n")

    try:
        assert driver.start("CountLines", [str(file)] * 2, task_queue="text").get() == 6
        assert driver.start("CountLines", [f"{file}-2"], task_queue="text").failure().type == "NoSuchFile"
    finally:
        status = example.terminate()
        driver.close()
    assert status == 0
