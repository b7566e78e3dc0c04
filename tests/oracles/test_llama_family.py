"""Each model of the Llama family gives transformers' logits, imported and exported again."""

import json

import pytest
import torch
from pretrained import random_model, relative_difference, tokenizer_with
from programs import BIN, ROOT, run
from transformers import AutoModelForCausalLM

IDS = list(range(7, 400, 11))
LLAMA3 = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "original_max_position_embeddings": 32}
LLAMA3 |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}


def save(model, folder, **options):
    model.save_pretrained(folder, **options)
    tokenizer_with("smollm2").save_pretrained(folder)


@pytest.mark.parametrize(
    ("family", "changes", "dtype", "rank"),
    [
        ("llama", {"num_key_value_heads": 4}, torch.float16, 0),
        (
            "llama",
            {"rope_parameters": LLAMA3, "head_dim": 16, "tie_word_embeddings": True},
            torch.bfloat16,
            2,
        ),
        (
            "llama",
            {"rope_parameters": {"rope_type": "linear", "rope_theta": 99.0, "factor": 2.0}},
            torch.float32,
            0,
        ),
        ("mistral", {"sliding_window": 5}, torch.bfloat16, 0),
        ("qwen2", {"tie_word_embeddings": True}, torch.float32, 0),
        ("qwen3", {"head_dim": 12, "rms_norm_eps": 0.01}, torch.bfloat16, 2),
    ],
    ids=["llama2", "llama3", "linear-rope", "mistral", "qwen2", "qwen3"],
)
def test_logits_match_and_an_export_is_the_same_model(cluster, tmp_path, family, changes, dtype, rank):
    save(random_model(family, **changes).to(dtype), tmp_path / "theirs", max_shard_size="30KB")
    theirs = AutoModelForCausalLM.from_pretrained(tmp_path / "theirs", dtype=torch.float32)
    config = {
        "model": {"init_weights": "theirs", "context": 48},
        "lora": {"rank": rank},
        "optimizer": {"lr": 0},
        "steps": 1,
    }
    run_id = cluster.start(tmp_path, config)
    cluster.swarmctl("train", "watch", run_id)

    assert relative_difference(theirs, tmp_path, IDS) < 1e-4

    cluster.swarmctl("train", "export", run_id, "--format", "huggingface", "--to", tmp_path / "out")
    again, report = AutoModelForCausalLM.from_pretrained(tmp_path / "out", output_loading_info=True)
    assert not any(report.values()), report
    assert type(again) is type(theirs)
    assert again.config.max_position_embeddings == 256
    assert torch.equal(again(torch.tensor([IDS])).logits, theirs(torch.tensor([IDS])).logits)
    for name in ("chat_template.jinja", "generation_config.json", "tokenizer_config.json", "tokenizer.json"):
        assert (tmp_path / "out" / name).read_bytes() == (tmp_path / "theirs" / name).read_bytes()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"hidden_act": "gelu"}, 'hidden_act is "gelu"'),
        ({"attention_bias": True}, "attention_bias is true"),
        ({"rope_scaling": {"type": "yarn", "factor": 4}}, 'rope_type is "yarn"'),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"model_type": "qwen2", "use_sliding_window": True}, "use_sliding_window is true"),
        ({"model_type": "qwen2"}, "has no tensor model.layers.0.self_attn.q_proj.bias"),
        ({"model_type": "gemma2"}, 'model_type is "gemma2"'),
    ],
)
def test_a_setting_that_we_do_not_compute_is_refused_by_name(tmp_path, changes, words):
    random_model("llama", vocab_size=256).save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(
        json.dumps(json.loads((tmp_path / "config.json").read_text()) | changes)
    )

    assert (
        words
        in run(BIN / "swarmctl", "train", "check", "--data", ROOT / "LICENSE", "--model", tmp_path).stderr
    )
