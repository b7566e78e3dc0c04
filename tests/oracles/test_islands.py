"""Islands follow streaming DiLoCo, written in plain PyTorch from docs/islands.md."""

import copy

import peft
import pytest
import torch
from pretrained import our_examples
from test_fine_tuning import RATE, ROWS, rows_of, save_base, train
from transformers import AutoModelForCausalLM

ISLANDS, EVERY, DELAY, OUTER_LR, MOMENTUM = 2, 6, 2, 0.7, 0.9
STEPS = 3 * EVERY + DELAY + 2  # Every fragment takes three outer steps before the last sync.


def trained(model):
    return {name: each for name, each in model.named_parameters() if each.requires_grad}


def fragment_of(name, blocks, fragments):
    if ".layers." in name:
        return (1 + int(name.split(".layers.")[1].split(".")[0])) % fragments
    return 0 if "embed" in name else (blocks + 1) % fragments


def inner_step(island, optimizer, examples, targets):
    # In an epoch's last step an island may have no examples, and then its gradient is zero.
    loss = 0 * sum(each.sum() for each in trained(island).values())
    for ids, labels in examples:
        loss += island(
            torch.tensor([ids]), labels=torch.tensor([labels]), num_items_in_batch=targets / ISLANDS
        ).loss
    loss.backward()
    torch.nn.utils.clip_grad_norm_(trained(island).values(), 1)
    optimizer.step()
    optimizer.zero_grad()
    return loss.item()


def diloco(shared, examples, fragments):
    """Trains `shared` in place, and yields each step's loss."""
    islands = [copy.deepcopy(shared) for _ in range(ISLANDS)]
    inner = [torch.optim.AdamW(trained(each).values(), lr=RATE, weight_decay=0) for each in islands]
    outer = torch.optim.SGD(trained(shared).values(), lr=OUTER_LR, momentum=MOMENTUM, nesterov=True)
    sent = {}
    for step in range(1, STEPS + 1):
        batch = [examples[row] for row in rows_of(step - 1, len(examples))]
        targets = sum(label >= 0 for _, labels in batch for label in labels)
        own = ROWS // ISLANDS
        losses = [
            inner_step(islands[i], inner[i], batch[i * own : (i + 1) * own], targets) for i in range(ISLANDS)
        ]
        with torch.no_grad():
            for name, weight in trained(shared).items():
                locals_ = [trained(each)[name] for each in islands]
                if name in sent and sent[name][0] == step:
                    if step == STEPS:
                        weight -= sent[name][1]
                    else:
                        weight.grad = sent[name][1]
                        outer.step()
                        outer.zero_grad()
                    for local in locals_:
                        local.lerp_(weight, 0.5)
                fragment = fragment_of(name, shared.config.num_hidden_layers, fragments)
                if step == STEPS - 1 or (step - EVERY * (fragment + 1) // fragments) % EVERY == 0:
                    mean = torch.stack([weight - local for local in locals_]).mean(0)
                    sent[name] = STEPS if step == STEPS - 1 else step + DELAY, mean
        yield sum(losses) / ISLANDS


@pytest.mark.parametrize(("fragments", "rank"), [(1, 0), (3, 0), (2, 4)])
def test_three_outer_rounds_give_their_losses_and_their_weights(cluster, tmp_path, fragments, rank):
    chats = save_base(tmp_path, "llama", tie_word_embeddings=True)

    def load(run_id, model):
        format = "peft" if rank else "huggingface"
        cluster.swarmctl(
            "train", "export", run_id, "--format", format, "--to", to := tmp_path / run_id / format
        )
        if rank:
            return peft.PeftModel.from_pretrained(copy.deepcopy(model), to, is_trainable=True)
        return AutoModelForCausalLM.from_pretrained(to)

    theirs = base = AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    if rank:
        theirs = load(
            train(cluster, tmp_path, "first", lora={"rank": rank}, optimizer={"lr": 0}, steps=1), base
        )
    before = {name: each.detach().clone() for name, each in trained(theirs).items()}
    islands = {
        "count": ISLANDS,
        "sync_every": EVERY,
        "fragments": fragments,
        "delay": DELAY,
        "wire": "float32",
    }
    run_id = train(
        cluster,
        tmp_path,
        "ours",
        lora={"rank": rank},
        batch={"microbatches": ROWS // ISLANDS, "microbatch_size": 1},
        optimizer={"lr": RATE, "warmup_steps": 0, "schedule": "constant"},
        islands=islands | {"outer_lr": OUTER_LR, "outer_momentum": MOMENTUM},
        steps=STEPS,
    )

    losses = list(diloco(theirs, our_examples(chats, tmp_path / "base", "--context", 256), fragments))

    our_losses = [row["loss"] for row in cluster.swarmctl("train", "metrics", run_id)]
    ours = trained(load(run_id, base))
    loss_difference = float((torch.tensor(our_losses) - torch.tensor(losses)).abs().max())
    weight_difference = max((ours[name] - each).abs().max().item() for name, each in trained(theirs).items())
    print("largest differences:", loss_difference, weight_difference)
    assert loss_difference < 1e-4
    assert weight_difference < 1e-4
    assert min((ours[name] - each).abs().max() for name, each in before.items()) > 5e-3
