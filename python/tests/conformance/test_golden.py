"""The numbers of tests/golden, and the samples and initial weights that a seed stands for."""

import math
import statistics

import numpy as np
import pytest
from numpy.testing import assert_allclose

from support import reference
from support.reference import GOLDEN, golden_values, parameter_names
from support.scripted_run import LAYERS, SEED, SHAPE, TEXT_BYTES
from swarmflow.v1.stage_pb2 import EvaluateInput, Holder
from swarmflow.v1.tensor_pb2 import TensorHeader


def assert_near(found, expected, tolerance):
    assert_allclose(found, expected, rtol=0, atol=tolerance, equal_nan=False)


@pytest.mark.parametrize("backward", ["invert", "stored"])
@pytest.mark.parametrize("index", range(4), ids=LAYERS)
def test_each_layer_alone_gives_the_golden_outputs_and_gradients(worker, new_run, index, backward):
    run = new_run({"model.backward": backward}).prepare(worker)
    name, below = LAYERS[index], LAYERS[index - 1]
    # As a replica with no lanes, the test is sent half the gradient to sum, and the other half summed.
    run.place(worker, index, index + 1, rank=1, replicas=[Holder(address=run.address, layers=[index])])
    summary = run.start_step(worker)

    if name != "embed":
        assert not run.send(worker, TensorHeader.FORWARD, [GOLDEN[f"out/{below}"].tobytes()])
    if name != "head":
        (output,) = run.received(TensorHeader.FORWARD).tensors
        assert_near(reference.unpack(output, "float32", SHAPE), GOLDEN[f"out/{name}"], 5e-5)
        tensors = [GOLDEN[f"dout/{name}"].tobytes(), GOLDEN[f"out/{name}"].tobytes()]
        assert not run.send(worker, TensorHeader.BACKWARD, tensors if backward == "invert" else tensors[:1])
    if name != "embed":
        tensors = [
            reference.unpack(each, "float32", SHAPE) for each in run.received(TensorHeader.BACKWARD).tensors
        ]
        assert len(tensors) == (2 if backward == "invert" else 1)
        assert_near(tensors[0], GOLDEN[f"dout/{below}"], 1e-6)
        if backward == "invert":
            assert_near(tensors[1], GOLDEN[f"out/{below}"], 5e-5)

    gradient = run.received(TensorHeader.GRADIENT)
    assert (gradient.header.index, gradient.header.first_lane, gradient.header.end_lane) == (index, 0, 1)
    whole = gradient.tensors[0] + run.received(TensorHeader.REDUCED).tensors[0]
    assert_near(np.frombuffer(whole, np.float32), golden_values("grads", name), 1e-6)
    assert not run.send(worker, TensorHeader.REDUCED, gradient.tensors, index=index)
    (layer,) = summary.get().layers
    norms = [np.linalg.norm(GOLDEN[f"grads/{each}"]) for each in parameter_names(name)]
    assert_near(np.sqrt(layer.squared_norms), norms, 5e-6)
    assert_near(summary.get().losses, [GOLDEN["loss"]] if name == "head" else [], 5e-6)


@pytest.mark.parametrize(("backward", "loss_scale"), [("invert", 1), ("stored", 1), ("invert", 1024)])
def test_three_steps_give_the_golden_weights(worker, new_run, backward, loss_scale):
    run = new_run({"model.backward": backward}).prepare(worker)
    run.place(worker)

    (summary,) = run.train(worker, [0], loss_scale)
    assert_near(summary.losses, [GOLDEN["loss"]], 5e-6)
    assert summary.HasField("reconstruction_error") == (backward == "invert")
    assert summary.reconstruction_error < 1e-5
    assert not summary.forward_not_finite
    assert not summary.backward_not_finite
    for index, name in enumerate(LAYERS):
        assert_near(math.sqrt(sum(summary.layers[index].squared_norms)), GOLDEN[f"grad_norm/{name}"], 1e-5)
        assert_near(run.state(worker, index)[0], golden_values("stepped", name), 3e-6)

    run.train(worker, [1, 2], loss_scale)
    for index, name in enumerate(LAYERS):
        assert_near(run.state(worker, index)[0], golden_values("stepped3", name), 3e-6)


def test_weight_decay_shrinks_matrices_only(worker, new_run):
    run = new_run({"optimizer.weight_decay": 10}).prepare(worker)
    run.place(worker)
    run.train(worker, [0])

    names = parameter_names("head")
    shrunk = [GOLDEN[f"weights/{name}"].ravel() * 2e-3 * (name == "head.out.weight") for name in names]
    assert_near(run.state(worker, 3)[0], golden_values("stepped", "head") - np.concatenate(shrunk), 3e-6)


def test_validation_sums_the_loss_of_fixed_windows_and_ends_in_a_short_batch(worker, new_run):
    run = new_run().prepare(worker)
    run.place(worker)

    result = run.ask(worker, "Evaluate", EvaluateInput(key=run.key, end_batch=2))

    logits = GOLDEN["out/head"].astype(np.float64)
    chosen = np.take_along_axis(logits, GOLDEN["targets"][..., None], -1)[..., 0]
    losses = np.log(np.exp(logits).sum(-1)) - chosen
    assert_near(result.loss_sums, [losses.sum(), losses[0].sum()], 1e-4)


@pytest.mark.parametrize("draw", [0, 2])
def test_samples_depend_on_the_seed_the_step_the_row_and_the_draw(worker, new_run, draw):
    run = new_run({"batch.microbatches": 2}).prepare(worker)
    run.place(worker, 0, 1, version=5, checkpoint={})
    text = np.frombuffer((run.folder / "text").read_bytes(), np.uint8)

    for microbatch in range(2):
        run.start_pass(worker, "Forward", 5, microbatch, draw=draw).get()
        message = run.received(TensorHeader.FORWARD)
        assert (message.header.step, message.header.index) == (5, microbatch)
        choices = TEXT_BYTES - TEXT_BYTES // 10 - 8
        starts = [reference.sample_start(SEED, 5, 2 * microbatch + row, choices, draw) for row in range(2)]
        tokens = np.stack([text[start : start + 8] for start in starts])
        assert message.tensors == [
            (GOLDEN["weights/embed.token"][tokens] + GOLDEN["weights/embed.position"]).tobytes()
        ]


def test_initial_weights_depend_on_the_seed_and_the_name(worker, new_run):
    run = new_run({"model.init_weights": "", "model.norm": "pre"}).prepare(worker)
    run.place(worker)
    normal = statistics.NormalDist()

    def expected(name):
        shape = GOLDEN[f"weights/{name}"].shape if f"weights/{name}" in GOLDEN else (8,)
        if len(shape) == 1:
            return np.full(shape, float(name.endswith("norm.weight")))
        spread = {"embed": 0.02, "head": 0.25}.get(name.split(".")[0], math.sqrt(1 / shape[1]) / 0.87962566)
        key, reach = reference.key_of(SEED, name), normal.cdf(2) - normal.cdf(-2)
        shares = ((reference.mix(key, index) >> 11) / 2**53 for index in range(math.prod(shape)))
        return [spread * normal.inv_cdf(0.5 + reach * (share - 0.5)) for share in shares]

    for index, layer in enumerate(LAYERS):
        state = run.state(worker, index)
        assert_near(
            state[0], np.concatenate([expected(name) for name in parameter_names(layer, "pre")]), 1e-7
        )
        assert not state[1:].any()


def test_blocks_with_norms_agree_with_another_implementation(worker, stranger, new_run):
    found = []
    for each in (worker, stranger):
        run = new_run({"model.init_weights": "", "model.norm": "pre", "batch.microbatches": 3}).prepare(each)
        run.place(each)
        summary = run.train(each, [0, 1])[-1]
        found.append(
            [*summary.losses, *(math.sqrt(n) for layer in summary.layers for n in layer.squared_norms)]
        )
    assert_allclose(*found, rtol=1e-4, atol=1e-6, equal_nan=False)


def test_bfloat16_stays_near_the_golden_numbers_and_keeps_float32_weights(worker, new_run):
    run = new_run({"precision": "bfloat16"}).prepare(worker)
    run.place(worker)

    (summary,) = run.train(worker, [0])

    assert 1e-6 < abs(summary.losses[0] - GOLDEN["loss"]) < 0.05
    for index, name in enumerate(LAYERS):
        assert_allclose(
            math.sqrt(sum(summary.layers[index].squared_norms)), GOLDEN[f"grad_norm/{name}"], rtol=0.1
        )
        # An update is far smaller than bfloat16's resolution.
        assert np.median(abs(run.state(worker, index)[0] - golden_values("stepped", name))) < 3e-6
