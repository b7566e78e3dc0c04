"""Full and LoRA training follow transformers with PEFT, step by step, and they load what we export."""

import peft
import pytest
import torch
from pretrained import our_examples, random_model, some_chats, tokenizer_with, write_lines
from transformers import AutoModelForCausalLM, AutoTokenizer, get_linear_schedule_with_warmup

STEPS, ROWS, RATE = 50, 6, 1e-3


def at(key, index):
    """This and the next are as docs/internals has them."""
    x = (key + (index + 1) * 0x9E3779B97F4A7C15) % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def rows_of(step, count, key=1):
    epoch, within = divmod(step, -(-count // ROWS))
    for index in (*b"epochs", epoch):
        key = at(key, index)
    half = max(((count - 1).bit_length() + 1) // 2, 2)
    for place in range(within * ROWS, min((within + 1) * ROWS, count)):
        while True:
            for round in range(8):
                high, low = divmod(place, 2**half)
                place = low << half | (high ^ at(at(key, round), low)) % 2**half
            if place < count:
                break
        yield place


def their_losses(model, examples):
    trained = [each for each in model.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=RATE, weight_decay=0)
    schedule = get_linear_schedule_with_warmup(optimizer, 0, STEPS)
    for step in range(STEPS):
        batch = [examples[row] for row in rows_of(step, len(examples))]
        count = sum(label >= 0 for _, labels in batch for label in labels)
        loss = sum(
            model(torch.tensor([ids]), labels=torch.tensor([labels]), num_items_in_batch=count).loss
            for ids, labels in batch
        )
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        yield loss.item()


def train(cluster, folder, name, data=None, **config):
    (folder := folder / f"{folder.name}-{name}").mkdir()
    data = {"path": "../chats.jsonl", "validation_fraction": 0} | (data or {})
    defaults = {
        "data": data,
        "model": {"init_weights": "../base"},
        "optimizer": {"lr": RATE, "warmup_steps": 0},
        "steps": STEPS,
    }
    cluster.swarmctl("train", "watch", cluster.start(folder, defaults | config))
    return folder.name


def save_base(folder, family, **changes):
    random_model(family, noise=0.1, **changes).save_pretrained(folder / "base")
    tokenizer_with("smollm2").save_pretrained(folder / "base")
    return write_lines(folder / "chats.jsonl", some_chats(40))


@pytest.mark.parametrize(("family", "rank"), [("llama", 0), ("qwen3", 4), ("gpt2", 4)])
def test_fifty_steps_give_their_losses_and_their_text(cluster, tmp_path, family, rank):
    chats = save_base(tmp_path, family, tie_word_embeddings=True)

    def export(run_id, format):
        cluster.swarmctl("train", "export", run_id, "--format", format, "--to", tmp_path / run_id / format)
        return tmp_path / run_id / format

    model = AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    if rank:
        untrained = train(cluster, tmp_path, "first", lora={"rank": rank}, optimizer={"lr": 0}, steps=1)
        model = peft.PeftModel.from_pretrained(model, export(untrained, "peft"), is_trainable=True)

    run_id = train(cluster, tmp_path, "ours", lora={"rank": rank})

    ours = torch.tensor([row["loss"] for row in cluster.swarmctl("train", "metrics", run_id)])
    theirs = torch.tensor(list(their_losses(model, our_examples(chats, tmp_path / "base", "--context", 256))))
    print("largest difference:", difference := float((ours - theirs).abs().max()))
    assert difference < 1e-4
    assert theirs[-7:].mean() < theirs[:7].mean() - 0.05

    words = AutoTokenizer.from_pretrained(merged := export(run_id, "huggingface"))
    prompt = words.apply_chat_template(
        [{"role": "user", "content": "the Work"}], add_generation_prompt=True, return_tensors="pt"
    )
    flags = ["--chat", "--prompt", "the Work", "--temperature", 0, "--length", 12]
    text = cluster.swarmctl("train", "generate", run_id, *flags)["text"]
    loaded = [AutoModelForCausalLM.from_pretrained(merged)]
    loaded += [peft.AutoPeftModelForCausalLM.from_pretrained(export(run_id, "peft"))] if rank else []
    for each in loaded:
        written = each.generate(**prompt, max_new_tokens=12, do_sample=False)[
            0, prompt["input_ids"].shape[1] :
        ]
        assert words.decode(written).removesuffix("<|im_end|>") == text != ""


@pytest.mark.parametrize(("family", "changes"), [("mistral", {"sliding_window": 20}), ("gpt2", {})])
def test_packed_examples_give_the_loss_and_the_gradient_that_they_do_alone(
    cluster, tmp_path, family, changes
):
    chats = save_base(tmp_path, family, **changes)
    model, examples = (
        AutoModelForCausalLM.from_pretrained(tmp_path / "base"),
        our_examples(chats, tmp_path / "base", "--context", 256),
    )
    count = sum(label >= 0 for _, labels in examples for label in labels)
    loss = sum(
        model(torch.tensor([ids]), labels=torch.tensor([labels]), num_items_in_batch=count).loss
        for ids, labels in examples
    )
    loss.backward()
    norm = torch.nn.utils.get_total_norm([each.grad for each in model.parameters()])

    for packing in (False, True):
        everything = {"microbatches": 5, "microbatch_size": 8}
        run_id = train(cluster, tmp_path, packing, {"packing": packing}, batch=everything, steps=1)

        (step,) = cluster.swarmctl("train", "metrics", run_id)
        assert (step["loss"], step["gradient_norm"]) == pytest.approx((loss.item(), norm.item()), rel=1e-5)
        found = cluster.swarmctl(
            "train", "eval", "--model", tmp_path / "base", "--data", chats, "--set", f"data.packing={packing}"
        )
        assert found == {"loss": pytest.approx(loss.item(), rel=1e-5), "tokens": count}
