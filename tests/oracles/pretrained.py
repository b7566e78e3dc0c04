"""Tiny models and tokenizers, saved by transformers."""

import json
import random
from pathlib import Path

import tokenizers
import torch
import transformers
import trl
from programs import ROOT, run, swarmctl

WORDS = (ROOT / "LICENSE").read_text().split()
SPECIAL = [
    "<|begin_of_text|>",
    "<|start_header_id|>",
    "<|end_header_id|>",
    "<|eot_id|>",
    "<|im_start|>",
    "<|im_end|>",
]
VOCAB = 420


def real_template(name):
    """TRL carries the templates of published models."""
    return (Path(trl.__file__).with_name("chat_templates") / f"{name}.jinja").read_text()


def tokenizer_with(template):
    inner = tokenizers.Tokenizer(tokenizers.models.BPE())
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=400, initial_alphabet=alphabet, special_tokens=SPECIAL, show_progress=False
    )
    inner.train_from_iterator([" ".join(WORDS)], trainer)
    llama = template.startswith("llama")
    if llama:
        inner.post_processor = tokenizers.processors.TemplateProcessing(
            f"{SPECIAL[0]} $A", special_tokens=[(SPECIAL[0], 0)]
        )
    end = "<|eot_id|>" if llama else "<|im_end|>"
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner,
        bos_token=SPECIAL[0],
        eos_token=end,
        pad_token=end,
        chat_template=real_template(template),
    )


def random_model(family, noise=0.2, **changes):
    torch.manual_seed(1)
    sizes = {"vocab_size": VOCAB, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"max_position_embeddings": 256, "bos_token_id": 0, "eos_token_id": 5}
    if family == "gpt2":
        sizes |= dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop"], 0.0)
    else:
        sizes |= {"num_key_value_heads": 2, "intermediate_size": 56}
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(family, **sizes | changes)
    )
    for parameter in model.parameters():
        parameter.data += noise * torch.randn_like(parameter)
    return model.eval()


def some_chats(count, longest=40, seed=0):
    """Of one to three exchanges, whose lengths differ widely."""
    chance = random.Random(seed)

    def message(role):
        length, start = int(longest ** chance.random()), chance.randrange(len(WORDS) - longest)
        return {
            "role": role,
            "content": " ".join(WORDS[start : start + length]) + chance.choice(["", " é🙂", ".\n"]),
        }

    return [
        {
            "messages": [
                message(role) for role in ["system"] * (index % 2) + ["user", "assistant"] * (index % 3 + 1)
            ]
        }
        for index in range(count)
    ]


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def our_examples(data, model, *flags):
    """Each one's ids, and the labels that transformers would take."""
    found = swarmctl("data", "inspect", data, "--model", model, "--show", 1000, *flags)["first_examples"]
    return [
        (
            each["ids"],
            [id if target else -100 for id, target in zip(each["ids"], each["targets"], strict=True)],
        )
        for each in found
    ]


def our_logits(folder, ids):
    checkpoint = max((folder / "checkpoints").glob("step-*"))
    return torch.tensor(json.loads(run(ROOT / "build/tests/print_logits", checkpoint, *ids).stdout))


def relative_difference(model, folder, ids):
    """Between its logits and those of the run in the folder, as a share of the largest."""
    theirs = model.eval()(torch.tensor([ids])).logits[0].detach()
    assert theirs.std() > 0.5  # An untrained model's would agree whatever it computed.
    print(
        "relative difference:",
        difference := float((theirs - our_logits(folder, ids)).abs().max() / theirs.abs().max()),
    )
    return difference
