"""A newer placement ends the one before, and nothing of an older one has any effect."""

import json

import grpc
import pytest

from support.processes import wait_until
from support.reference import GOLDEN
from swarmflow.v1 import stage_pb2 as pb
from swarmflow.v1.tensor_pb2 import TensorHeader
from swarmflow.v1.types_pb2 import Failure


def wait_for_input(run, worker):
    """Gives a forward pass that the worker has admitted, and what it says of it."""
    waiting = run.start_pass(worker, "Forward")
    wait_until(lambda: run.ask(worker, "Inspect", run.key).state, "the pass to be admitted")
    return waiting, run.ask(worker, "Inspect", run.key)


def test_every_activity_of_an_older_placement_is_refused(worker, new_run):
    run = new_run().prepare(worker)
    run.place(worker)
    old, load = run.key, run.load_input()
    decision = run.decide(0, run.start_step(worker).get())
    run.place(worker)
    before = run.all_bits(worker)

    for activity, value in {
        "Load": load,
        "Survey": pb.ListHeldLayersInput(
            key=old, run=run.identity, weights={"version": 1}, decision=decision
        ),
        "Follow": pb.FollowInput(key=old, run=run.identity),
        "Forward": pb.PassInput(key=old),
        "Backward": pb.PassInput(key=old, loss_scale=1),
        "Summarize": pb.SummarizeInput(key=old, loss_scale=1),
        "Update": pb.UpdateInput(key=old, decision=decision),
        "Evaluate": pb.EvaluateInput(key=old, end_batch=1),
        "Snapshot": pb.SnapshotInput(key=old, folder="step-00000000-p1", copied_layers=[0]),
        "Inspect": old,
        "Release": old,
    }.items():
        failure = run.start(worker, activity, value).failure()
        assert (activity, failure.type, failure.non_retryable) == (activity, "StalePlacement", True)
    assert run.all_bits(worker) == before


def test_a_message_is_taken_only_for_the_placement_that_is_loaded(worker, new_run):
    run = new_run().prepare(worker)
    run.place(worker, 3, 4)
    run.place(worker, 3, 4)
    wrong = [GOLDEN["out/embed"].tobytes()]

    for fields in ({"placement": 1}, {"placement": 3}, {"training_id": "another"}):
        assert run.send(worker, TensorHeader.FORWARD, wrong, **fields)

    assert not run.send(worker, TensorHeader.FORWARD, [GOLDEN["out/layers.1"].tobytes()])
    assert abs(run.start_step(worker).get().losses[0] - GOLDEN["loss"]) < 5e-6


def test_a_new_placement_fails_waiting_passes(worker, new_run):
    run = new_run().prepare(worker)
    run.place(worker, 3, 4)
    waiting, inspection = wait_for_input(run, worker)
    assert (inspection.state, inspection.peer) == (pb.Inspection.RECEIVING, run.address)

    assert run.survey(worker, version=0) == [3]

    assert waiting.failure().type == "StalePlacement"
    assert run.start_pass(worker, "Forward").failure().type == "NotHeld"


def test_a_waiting_pass_can_be_canceled(worker, new_run):
    run = new_run().prepare(worker)
    run.place(worker, 3, 4)
    waiting, _ = wait_for_input(run, worker)

    run.driver.cancel(waiting)

    assert waiting.failure().kind == Failure.CANCELED


def test_an_undecided_step_starts_again_from_cleared_sums(worker, new_run):
    plain, run = (new_run({"batch.microbatches": 2}).prepare(worker) for _ in range(2))
    plain.place(worker)
    plain.train(worker, [0])
    run.place(worker)
    run.start_pass(worker, "Forward", draw=1)
    run.start_pass(worker, "Backward").get()

    run.place(worker, checkpoint=None)
    run.train(worker, [0])

    assert run.all_bits(worker) == plain.all_bits(worker)


def test_a_decision_on_another_placements_gradient_is_not_applied(worker, new_run):
    run = new_run().prepare(worker)
    run.place(worker)
    decision = run.decide(0, run.start_step(worker).get())
    run.place(worker)
    run.start_step(worker, draw=1).get()

    assert run.survey(worker, version=1, decision=decision) == []
    assert run.survey(worker, version=0) == [0, 1, 2, 3]


def test_another_lineage_and_a_release_drop_the_layers(worker, new_run):
    run = new_run().prepare(worker)
    run.place(worker)
    assert run.survey(worker, version=0, lineage=1) == []
    assert run.survey(worker, version=0) == []

    run.place(worker)
    run.ask(worker, "Release", run.key)

    with pytest.raises(grpc.RpcError):
        run.fetch(worker, 0)
    run.placement += 1
    assert run.start(worker, "Load", run.load_input(checkpoint=None)).failure().type == "NotHeld"


@pytest.mark.parametrize("trouble", ["refuses", "is gone"])
def test_a_pass_fails_and_names_the_neighbour_that(worker, new_run, trouble):
    run = new_run().prepare(worker)
    run.place(worker, 0, 1)
    run.refusal = "not now"
    if trouble == "is gone":
        run.close_port()

    failure = run.start_pass(worker, "Forward").failure()

    assert (failure.type, json.loads(failure.details.data)) == ("Transfer", run.address)
