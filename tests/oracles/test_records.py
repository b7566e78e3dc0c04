"""Files as pandas and the compressors write them give the same examples, and bad ones are all named."""

import gzip
import json
import subprocess
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from pretrained import WORDS, our_examples, some_chats, tokenizer_with, write_lines
from programs import BIN, run, swarmctl, wait_until

TEXTS = ['a, "b";\tc', "two\r\nlines", "é 東京 🙂", "x" * 300_000, "NaN"]
WRITERS = {
    "a.jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "a.json": lambda table, path: table.to_json(path, orient="records", indent=2, force_ascii=False),
    "part-0": lambda table, path: path.write_text(json.dumps(table.to_dict("records"))),
    "a.parquet": lambda table, path: table.to_parquet(path, row_group_size=2),
    "a.csv": lambda table, path: table.to_csv(path),
    "excel.CSV": lambda table, path: table.to_csv(
        path, sep=";", encoding="utf-8-sig", lineterminator="\r\n", index=False
    ),
    "a.tsv": lambda table, path: table.to_csv(path, sep="\t"),
}
COMPRESSORS = {"": bytes, ".gz": gzip.compress, ".zst": lambda data: pa.compress(data, "zstd", asbytes=True)}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("ending", COMPRESSORS)
def test_every_format_gives_its_texts(tmp_path, name, ending):
    WRITERS[name](
        pd.DataFrame({"score": float("nan"), "text": [*TEXTS[:2], None, *TEXTS[2:]]}), tmp_path / name
    )
    (tmp_path / (name + ending)).write_bytes(COMPRESSORS[ending]((tmp_path / name).read_bytes()))

    swarmctl("data", "prepare", tmp_path / (name + ending), "--to", tmp_path / "ids.bin")

    assert (tmp_path / "ids.bin").read_bytes()[::2].decode() == "\n".join([*TEXTS, ""])


def test_a_table_holds_chats_as_lists_or_as_json(tmp_path):
    tokenizer_with("qwen2_5").save_pretrained(tmp_path)
    chats = some_chats(5)
    chats[1]["messages"][0]["name"] = "so that the others have a null"
    pd.DataFrame(chats).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame(chats).map(json.dumps).to_csv(tmp_path / "a.csv")

    pairs = [{"prompt": each["messages"][:-1], "completion": each["messages"][-1:]} for each in chats]
    pd.DataFrame(pairs).map(json.dumps).to_csv(tmp_path / "pairs.csv")

    assert our_examples(tmp_path / "pairs.csv", tmp_path) == our_examples(
        write_lines(tmp_path / "pairs.jsonl", pairs), tmp_path
    )
    expected = our_examples(write_lines(tmp_path / "a.jsonl", chats), tmp_path)

    assert (
        our_examples(tmp_path / "a.parquet", tmp_path)
        == our_examples(tmp_path / "a.csv", tmp_path)
        == expected
    )


def test_every_bad_file_is_named_at_once(tmp_path):
    good = b'{"text": "a"}\n'
    bad = {
        "cut.jsonl.gz": (gzip.compress(good * 99)[:-9], "cannot be unpacked"),
        "cut.jsonl.zst": (COMPRESSORS[".zst"](good * 99)[:-3], "cannot be unpacked"),
        "cut.json": (b'[{"text": "a"}, {"te', "record 2: this is not a JSON object"),
        "cut.parquet": (b"PAR1\x15", "not a whole Parquet table"),
        "deep.jsonl": (b'{"a": ' + b"[" * 100_000, "line 1: the record is nested too deeply"),
        "half.jsonl": (good + b'{"text": "\\ud83d"}', "line 2: the text has half of a surrogate pair"),
        "latin.csv": (b"text\ncaf\xe9\n", "line 2: this is not UTF-8"),
        "wide.csv": (b"text\na,b\n", "line 2: this is not a row of CSV"),
        "a.png": (b"\x89PNG\r\n", "is a picture"),
        "a.so": (b"\x7fELF\0\0", "is not text"),
    }
    for name, (data, _) in (bad | {"good.jsonl": (good, "")}).items():
        (tmp_path / name).write_bytes(data)

    *lines, last = run(BIN / "swarmctl", "data", "inspect", tmp_path).stderr.splitlines()

    assert f"those {len(bad)} files" in last
    for name, (_, words) in bad.items():
        assert [line for line in lines if f"/{name}" in line and words in line], (name, lines)
    assert swarmctl("data", "inspect", tmp_path, "--exclude", "[a-fh-z]*")["documents"] == 1


def test_a_long_line_takes_a_few_times_its_size(tmp_path):
    tokenizer_with("smollm2").backend_tokenizer.save(str(tmp_path / "tokenizer.json"))

    def peak_with(repeats):
        data = write_lines(tmp_path / "a.jsonl", [{"text": " ".join(WORDS) * repeats}])
        command = {"do": "read", "path": str(data), "name": "a.jsonl", "format": "auto", "field": "text"}
        command |= {"context": 8, "answers_only": True, "alone": True}
        opening = {"do": "open", "folder": str(tmp_path), "name": "words", "native": False}
        child = subprocess.Popen(
            [BIN / "swarmflow-data"], stdin=subprocess.PIPE, stdout=(tmp_path / "out").open("wb")
        )
        child.stdin.write(f"{json.dumps(opening)}\n{json.dumps(command)}\n".encode())
        child.stdin.flush()
        wait_until(lambda: (tmp_path / "out").read_bytes().endswith(b"}"))
        status = Path(f"/proc/{child.pid}/status").read_text()
        child.communicate()
        return 1024 * int(status.partition("VmHWM:")[2].split()[0]), data.stat().st_size

    (small, _), (large, size) = peak_with(30), peak_with(800)
    assert large - small < 5 * size
