"""Chats and completions get the ids and labels that TRL gives them."""

import pytest
from datasets import Dataset
from pretrained import our_examples, random_model, real_template, some_chats, tokenizer_with, write_lines
from programs import BIN, run, swarmctl
from trl import SFTConfig, SFTTrainer

TEMPLATES = ["llama3", "llama3_2", "qwen2_5", "qwen3", "smollm2"]


def their_examples(records, tokenizer, folder, **options):
    settings = SFTConfig(folder, use_cpu=True, bf16=False, report_to=[], **options)
    trainer = SFTTrainer(
        random_model("llama"), settings, train_dataset=Dataset.from_list(records), processing_class=tokenizer
    )
    batches = (trainer.data_collator([example]) for example in trainer.train_dataset)
    # No token comes before the first, so it is never a target.
    return [(batch["input_ids"][0].tolist(), [-100, *batch["labels"][0, 1:].tolist()]) for batch in batches]


def compare(tmp_path, tokenizer, records, *flags, **options):
    tokenizer.save_pretrained(tmp_path / "model")
    ours = our_examples(write_lines(tmp_path / "data.jsonl", records), tmp_path / "model", *flags)
    assert ours == their_examples(records, tokenizer, tmp_path, **options)
    return ours


@pytest.mark.parametrize("template", TEMPLATES)
def test_the_answers_of_a_chat_are_its_targets(tmp_path, template):
    # For several answers TRL swaps Qwen3's template for one that renders other text. The next test has those.
    chats = some_chats(12)[:: 3 if template == "qwen3" else 1]
    # That pins the date in Llama 3.2's template for TRL, as we do.
    dated = [chat | {"chat_template_kwargs": {"date_string": "26 Jul 2024"}} for chat in chats]
    tokenizer = tokenizer_with(template)
    tokenizer.save_pretrained(tmp_path / "model")

    ours = our_examples(write_lines(tmp_path / "data.jsonl", chats), tmp_path / "model")

    assert ours == their_examples(dated, tokenizer, tmp_path, assistant_only_loss=True)


def test_qwen3_keeps_the_reasoning_of_its_last_answer_alone(tmp_path):
    tokenizer = tokenizer_with("qwen3")
    tokenizer.save_pretrained(tmp_path / "model")
    contents = ["one?", "<think>\nhm\n</think>\n\none", "two?", "<think>\nah\n</think>\n\ntwo"]
    messages = [
        {"role": ["user", "assistant"][index % 2], "content": text} for index, text in enumerate(contents)
    ]

    ((ids, labels),) = our_examples(
        write_lines(tmp_path / "data.jsonl", [{"messages": messages}]), tmp_path / "model"
    )

    assert ids == tokenizer.apply_chat_template(messages)["input_ids"]
    assert tokenizer.decode([id for id in labels if id >= 0]) == f"one<|im_end|>\n{contents[3]}<|im_end|>\n"


def test_a_template_with_generation_blocks_says_where_its_answers_are(tmp_path):
    tokenizer = tokenizer_with("qwen3_training")
    compare(tmp_path, tokenizer, some_chats(6), assistant_only_loss=True)


@pytest.mark.parametrize("template", ["llama3", "qwen3"])
def test_completions_whole_chats_and_cut_examples(tmp_path, template):
    tokenizer, chats = tokenizer_with(template), [each["messages"] for each in some_chats(9)]
    compare(tmp_path, tokenizer, [{"prompt": each[:-1], "completion": each[-1:]} for each in chats])
    texts = [{"prompt": each[0]["content"], "completion": each[1]["content"]} for each in chats]
    compare(tmp_path, tokenizer, texts)
    whole = compare(
        tmp_path,
        tokenizer,
        [{"messages": each} for each in chats],
        "--loss-on",
        "all",
        "--context",
        50,
        max_length=50,
    )
    assert max(len(ids) for ids, _ in whole) == 50


def test_other_shapes_of_record_mean_the_same_chat(tmp_path):
    tokenizer_with("smollm2").save_pretrained(tmp_path)
    records = [
        {"messages": [{"role": "user", "content": "Add\n\n1 2"}, {"role": "assistant", "content": "3"}]},
        {"instruction": "Add", "input": "1 2", "output": 3},
        {"conversations": [{"from": "human", "value": "Add\n\n1 2"}, {"from": "gpt", "value": "3"}]},
        {"messages": [{"role": "user", "content": "No answer"}]},
        {"messages": None},
        {"messages": [{"role": "user", "content": "Add"}, {"role": "model", "content": None}]},
    ]
    data = write_lines(tmp_path / "data.jsonl", records)

    first, *others = our_examples(data, tmp_path)

    assert others == [first, first]
    found = swarmctl("data", "inspect", data, "--model", tmp_path)
    assert (found["examples"], found["dropped"], found["empty"]) == (3, 1, 2)
    assert (
        "assistant\n⟦3<|im_end|>\n⟧"
        in run(BIN / "swarmctl", "data", "inspect", data, "--model", tmp_path).stdout
    )


@pytest.mark.parametrize("template", ["smollm2", "smollm2_training"])
def test_an_answer_of_weight_zero_is_no_target(tmp_path, template):
    (tokenizer := tokenizer_with(template)).save_pretrained(tmp_path)
    question = {"role": "user", "content": "?"}
    messages = [
        question,
        {"role": "bot", "content": "no", "weight": 0},
        question,
        {"role": "ai", "content": "yes"},
    ]

    ((ids, labels),) = our_examples(
        write_lines(tmp_path / "data.jsonl", [{"system": "Be kind", "messages": messages}]), tmp_path
    )

    assert tokenizer.decode(ids).startswith("<|im_start|>system\nBe kind")
    assert tokenizer.decode([id for id in labels if id >= 0]) == "yes<|im_end|>\n"


def test_a_template_that_hides_where_an_answer_begins_is_refused(tmp_path):
    tokenizer = tokenizer_with("smollm2")
    tokenizer.chat_template = "{{ messages | length }}" + real_template("smollm2")
    tokenizer.save_pretrained(tmp_path)
    data = write_lines(tmp_path / "data.jsonl", some_chats(1))

    refusal = run(BIN / "swarmctl", "data", "inspect", data, "--model", tmp_path).stderr

    assert "line 1: the chat template does not show where message 2 begins" in refusal
    messages = some_chats(1)[0]["messages"]
    pair = write_lines(tmp_path / "pair.jsonl", [{"prompt": messages[:1], "completion": messages[1:]}])
    assert (
        "renders the prompt in another way"
        in run(BIN / "swarmctl", "data", "inspect", pair, "--model", tmp_path).stderr
    )
    assert len(our_examples(data, tmp_path, "--loss-on", "all")) == 1
