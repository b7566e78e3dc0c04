"""The Llama family, adapters on frozen weights, and packed examples with a loss on some of their tokens."""

import json

import numpy as np
import pytest

from support import reference
from support.scripted_run import LAYERS, address_of
from swarmflow.v1 import stage_pb2 as pb

COMMON = {"model.norm": "pre", "model.context": 32, "model.tie_embeddings": True, "batch.microbatches": 2}
LLAMA = {
    "model.type": "llama",
    "model.heads": 4,
    "model.kv_heads": 2,
    "model.qkv_bias": True,
    "model.qk_norm": True,
    "model.sliding_window": 9,
    "model.rope_factor": 4,
    "model.rope_context": 16,
}
LORA = {"rank": 2, "dropout": 0.2, "base_precision": "bfloat16"}


def numbers_of(run, front, back):
    """Three steps on two workers. Gives the last losses and norms, and a validation loss."""
    tied = "lora" not in run.config
    run.placement += 1
    ends = {"head_address": address_of(back)}, {"embedding_addresses": [address_of(front)]}
    run.ask(front, "Load", run.load_input(0, 2, next_address=address_of(back), **ends[0] if tied else {}))
    run.ask(back, "Load", run.load_input(2, 4, previous_address=address_of(front), **ends[1] if tied else {}))
    for step in range(3):
        summaries = [each.get() for each in [run.start_step(front, step), run.start_step(back, step)]]
        decision = pb.Decision(
            step=step, learning_rate=0.003, clip_factors=[1] * 4, loss_scale=1, placement=run.placement
        )
        for worker in (front, back):
            run.update(worker, decision)
    batch = pb.EvaluateInput(key=run.key, step=3, end_batch=1)
    _, validated = (each.get() for each in [run.start(worker, "Evaluate", batch) for worker in (front, back)])
    norms = [norm for summary in summaries for layer in summary.layers for norm in layer.squared_norms]
    return [*summaries[1].losses, *norms, *validated.loss_sums]


@pytest.mark.parametrize(
    "changes",
    [LLAMA | {"model.dropout": 0.1}, LLAMA | {"lora": LORA}, {"model.type": "gpt2", "lora": LORA}],
    ids=["llama", "llama-lora", "gpt2-lora"],
)
def test_packed_examples_give_the_numbers_of_the_other_backend(
    new_run, worker, twin, stranger, tmp_path, changes
):
    records = [{"prompt": "ab" * (i % 5 + 1), "completion": "xyz"[: i % 3 + 1]} for i in range(40)]
    (tmp_path / "data.jsonl").write_text("\n".join(map(json.dumps, records)))
    changes = COMMON | changes | {"data.path": str(tmp_path / "data.jsonl"), "data.packing": True}
    plain = new_run(changes | {"lora": {}, "model.init_weights": ""})
    model, random = plain.ask(worker, "Prepare", plain.identity).model, np.random.default_rng(0)
    weights = {
        f"{name}.{each.name}": random.normal(0, 0.5, each.sizes).astype(np.float32)
        for name, index in zip(LAYERS, model.layers, strict=True)
        for each in model.distinct_layers[index].parameters
    }
    reference.write_safetensors(tmp_path / "base.safetensors", weights)
    changes["model.init_weights"] = str(tmp_path / "base.safetensors")

    def numbers(mode, front, back):
        return numbers_of(new_run(changes | {"model.backward": mode}).prepare(worker), front, back)

    expected = numbers("stored", worker, twin)
    assert numbers("recompute", twin, worker) == expected
    np.testing.assert_allclose(numbers("stored", stranger, worker), expected, rtol=2e-3, atol=1e-9)
    np.testing.assert_allclose(numbers("stored", worker, stranger), expected, rtol=2e-3, atol=1e-9)
