"""Hugging Face's GPT-2 and ours give the same logits, whichever of the two wrote the weights."""

import numpy as np
import pytest
import torch
from pretrained import our_logits
from programs import BIN, ROOT, TINY, run
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config, GPT2LMHeadModel

PROMPT = "the Work and "


def largest_difference(model, folder, ids):
    theirs = model.eval()(torch.tensor([ids])).logits[0].detach()
    assert theirs.std() > 0.5  # An untrained model's would agree to 1e-4 whatever it computed.
    return float((theirs - our_logits(folder, ids)).abs().max())


@pytest.mark.parametrize(
    ("model", "tokenizer"),
    [
        ({"dropout": 0.1}, "byte"),
        ({"bias": False, "tie_embeddings": False, "head_size": 4, "widening": 2}, "char"),
    ],
)
def test_transformers_loads_our_export(cluster, tmp_path, model, tokenizer):
    data = {"path": str(ROOT / "LICENSE"), "tokenizer": tokenizer}
    run_id = cluster.start(
        tmp_path, {"data": data, "model": TINY | model, "optimizer": {"lr": 0.01}, "steps": 100}
    )
    cluster.swarmctl("train", "watch", run_id)

    cluster.swarmctl("train", "export", run_id, "--format", "huggingface", "--to", tmp_path / "out")

    loaded, report = AutoModelForCausalLM.from_pretrained(tmp_path / "out", output_loading_info=True)
    assert not any(report.values()), report
    words = AutoTokenizer.from_pretrained(tmp_path / "out")
    ids = words(PROMPT).input_ids
    print("largest difference:", difference := largest_difference(loaded, tmp_path, ids))
    assert difference < 1e-4
    theirs = words.decode(
        loaded.generate(**words(PROMPT, return_tensors="pt"), max_new_tokens=3, do_sample=False)[0]
    )
    ours = cluster.swarmctl(
        "train", "generate", run_id, "--prompt", PROMPT, "--temperature", 0, "--length", 3
    )
    assert theirs == PROMPT + ours["text"]

    loaded.save_pretrained(tmp_path / "out")
    again = ["train", "export", "--dir", tmp_path, "--format", "huggingface", "--to", tmp_path / "out"]
    assert "is not an earlier export" in run(BIN / "swarmctl", *again).stderr


def random_gpt2(**changes):
    torch.manual_seed(1)
    sizes = {
        "vocab_size": 300,
        "n_positions": 24,
        "n_embd": 32,
        "n_layer": 3,
        "n_head": 2,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    model = GPT2LMHeadModel(GPT2Config(**sizes | changes))
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return model


@pytest.mark.parametrize(
    ("tied", "dtype", "shard"),
    [(True, torch.float32, "1GB"), (False, torch.float16, "40KB"), (True, torch.bfloat16, None)],
)
def test_we_match_a_gpt2_that_transformers_saved(cluster, tmp_path, tied, dtype, shard):
    model = random_gpt2(tie_word_embeddings=tied).to(dtype)
    # Without its head, it is saved under the names of the original GPT-2 files.
    (model if shard else model.transformer).save_pretrained(
        tmp_path / "theirs", max_shard_size=shard or "1GB"
    )

    np.save(tmp_path / "ids.npy", np.arange(300))
    ours = {"init_weights": "theirs", "context": 16}
    cluster.swarmctl(
        "train",
        "watch",
        cluster.start(
            tmp_path, {"data": {"path": "ids.npy"}, "model": ours, "optimizer": {"lr": 0}, "steps": 1}
        ),
    )

    print(
        "largest difference:",
        difference := largest_difference(model.float(), tmp_path, [*PROMPT.encode(), 299]),
    )
    assert difference < 1e-4


@pytest.mark.parametrize(
    ("changes", "setting", "words"),
    [
        ({"activation_function": "relu"}, "seed=1", 'activation_function is "relu"'),
        ({}, "model.heads=4", "model.heads is 2 there and 4 here"),
        ({}, "model.context=25", "takes at most 24"),
        ({}, "model.bias=false", "has biases"),
        ({"tie_word_embeddings": False}, "model.tie_embeddings=true", "tie_embeddings is false there"),
    ],
)
def test_a_gpt2_that_would_compute_otherwise_here_is_refused(tmp_path, changes, setting, words):
    random_gpt2(vocab_size=256, **changes).save_pretrained(tmp_path)

    flags = ["--data", ROOT / "LICENSE", "--set", f"model.init_weights={tmp_path}", "--set", setting]
    assert words in run(BIN / "swarmctl", "train", "check", *flags).stderr
