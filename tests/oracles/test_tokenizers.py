"""A text that is read in pieces gets the ids of the whole, and NumPy reads and writes our token files."""

import json
import random

import numpy as np
import pytest
from programs import ROOT, swarmctl
from tokenizers import (
    AddedToken,
    Regex,
    SentencePieceBPETokenizer,
    SentencePieceUnigramTokenizer,
    Tokenizer,
    models,
    normalizers,
    pre_tokenizers,
    trainers,
)

PARTS = [
    *(
        "café",
        "cafe\u0301",
        "naïve",
        "Ærøskøbing",
        "Ελληνικά",
        "Москва",
        "नमस्ते",
        "مرحبا",
        "\u1112\u1161\u11ab",
        "한국어",
    ),
    *("東京都", "日本語のテキスト", "中文\uff0c", "。", "🙂", "👍🏽", "👩\u200d👩\u200d👧", "🇳🇴", "❤️"),
    *(
        "'s",
        "'LL",
        "don't",
        "1",
        "12345",
        "²",
        "٣",
        "...",
        "->",
        "_",
        "\0",
        "\x1c",
        "<|endoftext|>",
        "<|end",
        "<mask>",
        "[é]",
    ),
    *(" ", " ", " ", "   ", "\n", "\n\n", "\r\n", "\t", "\u00a0", "\u3000", "\u180e", "\u0085", "\u2028"),
    *(ROOT / "LICENSE").read_text().split()[:40],
]
# Of the kind that later models split by.
LATER_WORDS = (
    r"(?i:'s|'t|'ll)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def some_text(seed, parts):
    return "".join(random.Random(seed).choices(PARTS, k=parts))


def trained(style):
    if style in ("sentencepiece", "unigram"):
        pieces = SentencePieceBPETokenizer() if style == "sentencepiece" else SentencePieceUnigramTokenizer()
        options = {"unk_token": "<unk>"} if style == "unigram" else {}
        pieces.train_from_iterator(
            [some_text(0, 5000)], 400, special_tokens=["<unk>"], show_progress=False, **options
        )
        return pieces
    tokenizer = Tokenizer(models.BPE(ignore_merges=style == "split"))
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=style == "prefix", use_regex=style != "split")
    first = {
        "split": pre_tokenizers.Split(Regex(LATER_WORDS), "isolated"),
        "digits": pre_tokenizers.Digits(True),
    }
    tokenizer.pre_tokenizer = (
        pre_tokenizers.Sequence([first[style], byte_level]) if style in first else byte_level
    )
    if style == "split":
        tokenizer.normalizer = normalizers.NFC()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=900, initial_alphabet=alphabet, special_tokens=["<|endoftext|>"], show_progress=False
    )
    tokenizer.train_from_iterator([some_text(0, 20_000)], trainer)
    tokenizer.add_tokens(
        [AddedToken("<mask>", lstrip=True, rstrip=style == "prefix", normalized=False), AddedToken("[é]")]
    )
    return tokenizer


@pytest.mark.parametrize("style", ["gpt2", "prefix", "split", "digits", "sentencepiece", "unigram"])
def test_text_with_accents_cjk_and_emoji_gets_the_same_ids(tmp_path, style):
    trained(style).save(str(tmp_path / "tokenizer.json"))
    # Reading the file can move a unigram's score by its last bit, which decides ties.
    theirs = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    text = some_text(1, 220_000)
    assert (tmp_path / "text").write_bytes(text.encode()) > 1 << 20  # So that it is read in pieces.

    swarmctl(
        "data",
        "prepare",
        tmp_path / "text",
        "--tokenizer",
        tmp_path / "tokenizer.json",
        "--to",
        tmp_path / "ids.npy",
    )

    np.testing.assert_array_equal(np.load(tmp_path / "ids.npy"), theirs.encode(text).ids)


def test_each_line_of_json_is_a_document(tmp_path):
    theirs = trained("gpt2")
    theirs.save(str(tmp_path / "tokenizer.json"))
    texts = [some_text(seed, 1 + seed % 9) for seed in range(500)]
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in texts))

    swarmctl("data", "prepare", tmp_path / "a.jsonl", "--tokenizer", tmp_path, "--to", tmp_path / "ids.bin")

    expected = [each for text in texts for each in theirs.encode(text + "<|endoftext|>").ids]
    assert np.fromfile(tmp_path / "ids.bin", np.uint16).tolist() == expected


def test_tokenizers_reads_our_tokenizer_of_characters(tmp_path):
    text = some_text(2, 2000)
    (tmp_path / "text").write_bytes(text.encode())

    swarmctl("data", "prepare", tmp_path / "text", "--tokenizer", "char", "--to", tmp_path / "ids.npy")

    theirs, ids = (
        Tokenizer.from_file(str(tmp_path / "ids.npy.tokenizer.json")),
        np.load(tmp_path / "ids.npy").tolist(),
    )
    assert theirs.encode(text).ids == ids
    assert theirs.decode(ids) == text


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32", "uint32", "int64"])
def test_we_read_what_numpy_saves(tmp_path, dtype):
    np.save(tmp_path / "ids.npy", np.arange(200, 212, dtype=dtype).reshape(3, 4))

    assert swarmctl("data", "inspect", tmp_path / "ids.npy")["first_ids"] == list(range(200, 212))
