"""Trains adapters on packed chats with TRL's SFTTrainer: python sft.py CONFIG threads|ddp

As in Swarmflow, it computes in float32, keeps its activations, and takes the loss on the answers.
"""

import json
import statistics
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, TrainerCallback
from trl import SFTConfig, SFTTrainer
from two_cores import measure


class Clock(TrainerCallback):
    def __init__(self) -> None:
        self.times = [time.perf_counter()]

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.times.append(time.perf_counter())


def train(config: dict[str, Any], _rank: int, ranks: int) -> tuple[float, list[float]]:
    chats = [json.loads(line)["messages"] for line in Path(config["data"]["path"]).read_text().splitlines()]
    name, _, revision = config["model"]["init_weights"].removeprefix("hf://").partition("@")
    batch, rank = config["batch"], config["lora"]["rank"]
    clock = Clock()
    with tempfile.TemporaryDirectory() as folder:
        trainer = SFTTrainer(
            AutoModelForCausalLM.from_pretrained(name, revision=revision, dtype=torch.float32),
            SFTConfig(
                folder,
                max_steps=config["steps"],
                per_device_train_batch_size=batch["microbatch_size"],
                gradient_accumulation_steps=batch["microbatches"] // ranks,
                max_length=config["model"]["context"],
                packing=True,
                use_cpu=True,
                bf16=False,
                gradient_checkpointing=False,
                optim="adamw_torch_fused",
                ddp_backend="gloo" if ranks > 1 else None,
                ddp_find_unused_parameters=False,
                save_strategy="no",
                report_to="none",
                disable_tqdm=True,
            ),
            train_dataset=Dataset.from_list(
                [{"prompt": chat[:-1], "completion": chat[-1:]} for chat in chats]
            ),
            peft_config=LoraConfig(
                r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM"
            ),
            callbacks=[clock],
        )
        torch.set_num_threads(2 // ranks)
        trainer.train()
    row = statistics.mean(map(len, trainer.train_dataset["input_ids"]))
    return row * batch["microbatches"] * batch["microbatch_size"], [
        end - start for start, end in pairwise(clock.times)
    ]


if __name__ == "__main__":
    measure(train)
