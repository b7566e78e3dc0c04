"""Exchanging gradients, and copying layers from a live worker."""

import json

import grpc
import numpy as np
import pytest

from support.processes import wait_until
from support.reference import golden_values
from support.scripted_run import address_of, label_of
from swarmflow.v1.stage_pb2 import FollowInput, HaltInput, Holder, LaneShare, ListHeldLayersInput
from swarmflow.v1.tensor_pb2 import TensorHeader


def holder(address, rank=0):
    return [Holder(address=address, layers=range(4), rank=rank)]


# Eleven microbatches make eight uneven lanes, and lane 3 begins at the sixth.
@pytest.mark.parametrize(("lane", "microbatch"), [(3, 5), (8, 11)])
def test_two_replicas_end_in_the_bits_of_one_worker(worker, twin, new_run, lane, microbatch):
    alone, run = (new_run({"batch.microbatches": 11}).prepare(worker) for _ in range(2))
    alone.place(worker)
    (expected,) = alone.train(worker, [0])

    run.place(worker, end_lane=lane, replicas=holder(address_of(twin), 1))
    run.ask(twin, "Load", run.load_input(first_lane=lane, rank=1, replicas=holder(address_of(worker))))
    pending = run.start_step(worker, 0, range(microbatch)), run.start_step(twin, 0, range(microbatch, 11))
    first, second = (each.get() for each in pending)

    assert first.layers == second.layers
    assert all(layer.digest for layer in first.layers)
    assert [*first.losses, *second.losses] == list(expected.losses)
    for each in (worker, twin):
        run.update(each, run.decide(0, first))
        assert run.all_bits(each) == alone.all_bits(worker)


def test_a_replica_scatters_whole_subtrees_and_adds_its_slice_in_the_fixed_tree(worker, new_run):
    def scatter(rank):
        run = new_run({"batch.microbatches": 7}).prepare(worker)
        run.place(worker, first_lane=1, end_lane=6, rank=rank, replicas=holder(run.address, 1 - rank))
        run.start_step(worker, 0, range(1, 6))
        messages = [run.received(TensorHeader.GRADIENT) for _ in range(3 * 4)]
        return run, {
            (each.header.index, each.header.first_lane, each.header.end_lane): np.frombuffer(
                each.tensors[0], np.float32
            )
            for each in messages
        }

    _, sums = scatter(rank=1)  # The first halves, which it keeps for itself as rank 0.
    assert set(sums) == {(layer, *lanes) for layer in range(4) for lanes in ((1, 2), (2, 4), (4, 6))}
    run, _ = scatter(rank=0)

    for lane in (6, 0, 6):
        sums[1, lane, lane + 1] = sums[1, 1, 2] * np.float32(lane - 3.3)
        data = [sums[1, lane, lane + 1].tobytes()]
        assert not run.send(worker, TensorHeader.GRADIENT, data, index=1, first_lane=lane, end_lane=lane + 1)

    total = ((sums[1, 0, 1] + sums[1, 1, 2]) + sums[1, 2, 4]) + (sums[1, 4, 6] + sums[1, 6, 7])
    assert run.received(TensorHeader.REDUCED).tensors == [total.tobytes()]
    assert "no such slice" in run.send(worker, TensorHeader.GRADIENT, [b"1234"], index=2, end_lane=1)


def test_the_lanes_of_an_interrupted_step_count_in_the_next_placement(worker, new_run):
    alone, run = (new_run({"batch.microbatches": 5}).prepare(worker) for _ in range(2))
    alone.place(worker)
    (expected,) = alone.train(worker, [0])
    run.place(worker, first_lane=1, rank=1, replicas=holder(run.address))

    for microbatch in (1, 2):
        run.start_pass(worker, "Forward", microbatch=microbatch)
        run.start_pass(worker, "Backward", microbatch=microbatch).get()
    assert run.ask(worker, "Halt", HaltInput(key=run.key)).lanes == 2

    run.placement += 1
    listed = run.ask(worker, "Survey", ListHeldLayersInput(key=run.key, run=run.identity, keep_lanes_since=1))
    assert listed.kept.lanes == [1, 2]
    run.ask(worker, "Load", run.load_input())
    summary = run.start_step(worker, 0, [0, 3, 4], share=LaneShare(kept=[1, 2], remaining=[0, 3, 4])).get()

    assert (summary.layers, summary.losses) == (expected.layers, expected.losses)


def test_fetch_gives_updates_to_a_near_follower_of_the_same_kind_and_otherwise_the_state(worker, new_run):
    run = new_run().prepare(worker)
    run.place(worker)
    same = label_of(worker, "arithmetic")
    assert run.fetch(worker, 3, version=0, arithmetic=same, follows=True) == []
    (summary,) = run.train(worker, [0])

    (update,) = run.fetch(worker, 3, version=0, arithmetic=same)

    assert (update.header.kind, update.header.decision) == (TensorHeader.UPDATE, run.decide(0, summary))
    assert abs(np.frombuffer(update.tensors[0], np.float32) - golden_values("grads", "head")).max() < 1e-6
    assert run.fetch(worker, 3, version=1, arithmetic="another kind") == []
    for layer, version, arithmetic in ((3, 0, "another kind"), (3, 2, same), (2, 0, same)):
        (state,) = run.fetch(worker, layer, version=version, arithmetic=arithmetic)
        assert (state.header.kind, state.header.step) == (TensorHeader.STATE, 1)
    for layer, lineage in ((3, 1), (4, 0)):
        with pytest.raises(grpc.RpcError, match="does not hold"):
            run.fetch(worker, layer, lineage=lineage)


@pytest.mark.parametrize("source", ["twin", "stranger"])
def test_a_follower_keeps_up_and_takes_over(worker, twin, stranger, new_run, source):
    leader = twin if source == "twin" else stranger
    run = new_run().prepare(leader)
    run.place(leader)

    run.ask(worker, "Follow", FollowInput(key=run.key, run=run.identity, sources=holder(address_of(leader))))
    run.train(leader, range(2))

    wait_until(lambda: run.all_bits(worker) == run.all_bits(leader), "the follower to catch up")
    run.place(worker, version=2)
    run.train(worker, [2])
    assert abs(run.state(worker, 1)[0] - golden_values("stepped3", "layers.0")).max() < 3e-6


def test_a_load_tries_each_source_and_names_the_last_that_failed(worker, stranger, new_run):
    run = new_run().prepare(stranger)
    run.place(stranger)
    run.train(stranger, [0])

    run.placement += 1
    failure = run.start(worker, "Load", run.load_input(version=1, sources=holder(run.address))).failure()
    run.place(worker, version=1, sources=holder(run.address) + holder(address_of(stranger)))

    assert (failure.type, json.loads(failure.details.data)) == ("Transfer", run.address)
    assert run.all_bits(worker) == run.all_bits(stranger)
