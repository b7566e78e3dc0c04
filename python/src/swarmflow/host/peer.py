"""Prints how many tokens transformers trains on in a second:  peer.py CONFIG DEVICE STEPS

It has autocast, fused AdamW with clipping and PyTorch's fastest kernels, deterministic or not.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

WARM_UP = 2


def model_config(model: dict[str, Any]) -> Any:
    """The configuration in transformers of one of ours, without dropout."""
    shared = {
        "vocab_size": model["vocab"],
        "hidden_size": model["width"],
        "num_hidden_layers": model["layers"],
        "num_attention_heads": model["heads"],
        "max_position_embeddings": model["context"],
        "tie_word_embeddings": model["tie_embeddings"],
        "use_cache": False,
    }
    if model["type"] == "gpt2":
        return AutoConfig.for_model("gpt2", **shared, attn_pdrop=0.0, embd_pdrop=0.0, resid_pdrop=0.0)
    return AutoConfig.for_model(
        "llama", **shared, num_key_value_heads=model["kv_heads"], intermediate_size=model["mlp_width"]
    )


def tokens_per_second(config: dict[str, Any], device: Any, steps: int) -> float:
    batch, vocab = config["batch"], config["model"]["vocab"]
    shape = (batch["microbatches"], batch["microbatch_size"], config["model"]["context"])
    with device:
        model = AutoModelForCausalLM.from_config(model_config(config["model"]), dtype=torch.float32).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=config["optimizer"]["lr"], fused=True)
    ends = []
    for _ in range(steps):
        for tokens in torch.randint(vocab, shape, device=device):
            with torch.autocast(device.type, torch.bfloat16, enabled=config["precision"] == "bfloat16"):
                loss = model(input_ids=tokens, labels=tokens).loss
            (loss / shape[0]).backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        norm.item()
        ends.append(time.perf_counter())
    return float((steps - WARM_UP) * shape[0] * shape[1] * shape[2] / (ends[-1] - ends[WARM_UP - 1]))


if __name__ == "__main__":
    print(
        tokens_per_second(
            json.loads(Path(sys.argv[1]).read_text()), torch.device(sys.argv[2]), int(sys.argv[3])
        )
    )
