"""What crosses a layer boundary, and that the place of a cut leaves no trace."""

import numpy as np
import pytest

from support.reference import GOLDEN, pack, unpack
from support.scripted_run import SHAPE, address_of
from swarmflow.v1.stage_pb2 import EvaluateInput
from swarmflow.v1.tensor_pb2 import TensorHeader

FORMATS = ["float32", "float16", "bfloat16", "uint16", "uint8"]
KEYS = ["wire.activations", "wire.gradients", "wire.reconstructed"]


def through_block(run, worker, x, dy, y):
    """Gives the bytes of layers.1's output, its input's gradient and its rebuilt input."""
    run.prepare(worker).place(worker, 2, 3)
    run.start_step(worker)
    assert not run.send(worker, TensorHeader.FORWARD, [x])
    assert not run.send(worker, TensorHeader.BACKWARD, [dy, y])
    return run.received(TensorHeader.FORWARD).tensors + run.received(TensorHeader.BACKWARD).tensors


@pytest.mark.parametrize("first", range(5), ids=FORMATS)
def test_a_format_is_read_and_written_to_the_bit(worker, new_run, first):
    # Each of the three tensors has another format, and over the cases each has them all.
    formats = [FORMATS[(first + shift) % 5] for shift in range(3)]
    values = [GOLDEN[name].copy() for name in ("out/layers.0", "dout/layers.1", "out/layers.1")]
    values[0][0, 3] = 0.75  # A token with no range.
    sent = [pack(*each) for each in zip(values, formats, strict=True)]
    restored = [unpack(*each, SHAPE).tobytes() for each in zip(sent, formats, strict=True)]

    found = through_block(new_run(dict(zip(KEYS, formats, strict=True))), worker, *sent)
    exact = through_block(new_run(), worker, *restored)

    assert found == [
        pack(unpack(data, "float32", SHAPE), format) for data, format in zip(exact, formats, strict=True)
    ]


@pytest.mark.parametrize("format", FORMATS)
def test_two_stages_end_in_the_bits_of_one(worker, twin, new_run, format):
    changes = dict.fromkeys(KEYS, format) | {"batch.microbatches": 3}
    whole, cut = new_run(changes).prepare(worker), new_run(changes).prepare(worker)
    whole.place(worker)
    whole.train(worker, range(2))

    cut.place(worker, 0, 2, next_address=address_of(twin), window=2)
    cut.ask(twin, "Load", cut.load_input(2, 4, previous_address=address_of(worker), window=1))
    for step in range(2):
        summaries = [cut.start_step(each, step) for each in (worker, twin)]
        decision = cut.decide(step, *(summary.get() for summary in summaries))
        for each in (worker, twin):
            cut.update(each, decision)

    for layer, holder in enumerate((worker, worker, twin, twin)):
        assert cut.state(holder, layer).tobytes() == whole.state(worker, layer).tobytes()
    cut.start(worker, "Evaluate", EvaluateInput(key=cut.key, step=2, end_batch=2))
    losses = cut.ask(twin, "Evaluate", EvaluateInput(key=cut.key, step=2, end_batch=2)).loss_sums
    assert len(losses) == 2
    assert (
        losses == whole.ask(worker, "Evaluate", EvaluateInput(key=whole.key, step=2, end_batch=2)).loss_sums
    )


def test_a_tensor_of_several_chunks_arrives_whole_in_both_directions(worker, new_run):
    shape = (2500, 8, 16)  # 1.2 MiB.
    run = new_run({"batch.microbatch_size": shape[0]}).prepare(worker)
    run.place(worker, 2, 3)
    run.start_pass(worker, "Forward")

    assert not run.send(worker, TensorHeader.FORWARD, [np.resize(GOLDEN["out/layers.0"], shape).tobytes()])

    output = unpack(run.received(TensorHeader.FORWARD).tensors[0], "float32", shape)
    assert abs(output - np.resize(GOLDEN["out/layers.1"], shape)).max() < 5e-5


@pytest.mark.parametrize("format", ["float32", "uint8"])
def test_a_value_that_is_not_finite_is_reported_and_not_hidden(worker, new_run, format):
    run = new_run(dict.fromkeys(KEYS, format)).prepare(worker)
    run.place(worker, 2, 4)
    summary = run.start_step(worker)
    x = GOLDEN["out/layers.0"].copy()
    x[1, 2, 3] = np.nan

    assert not run.send(worker, TensorHeader.FORWARD, [pack(x, format)])

    assert summary.get().forward_not_finite
    assert summary.get().backward_not_finite
    assert not np.isfinite(unpack(run.received(TensorHeader.BACKWARD).tensors[0], format, SHAPE)).all()


def test_a_tensor_of_the_wrong_size_fails_its_pass(worker, new_run):
    run = new_run().prepare(worker)
    run.place(worker, 3, 4)
    forward = run.start_pass(worker, "Forward")

    run.send(worker, TensorHeader.FORWARD, [GOLDEN["out/layers.1"].tobytes()[:-4]])

    assert "tensor" in forward.failure().message
