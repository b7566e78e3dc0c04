"""Real models from the hub. These run only with `./dev test-oracles -m hub`."""

import json

import pytest
import torch
from pretrained import relative_difference
from programs import BIN, ENVIRONMENT, ROOT, run
from transformers import AutoModelForCausalLM, AutoTokenizer

pytestmark = pytest.mark.hub


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_a_real_model_gives_their_logits(tmp_path, monkeypatch, name):
    monkeypatch.delitem(ENVIRONMENT, "HF_HUB_OFFLINE")
    settings = ["steps=1", "optimizer.lr=0", "lora.rank=1", "model.context=64", "data.validation_fraction=0"]
    flags = ["--model", f"hf://{name}", "--data", ROOT / "LICENSE", *(f"--set={each}" for each in settings)]
    done = run(BIN / "swarmctl", "train", "local", *flags, "--dir", tmp_path, "--workers", 1, "--ui", "off")
    if "cannot download" in done.stderr or "the hub has no" in done.stderr:
        pytest.skip(done.stderr)
    assert done.returncode == 0, done.stderr

    commit = json.loads((tmp_path / "status.json").read_text())["config"]["model"]["init_weights"].partition(
        "@"
    )[2]
    model = AutoModelForCausalLM.from_pretrained(name, revision=commit, dtype=torch.float32)
    ids = AutoTokenizer.from_pretrained(name, revision=commit)(
        "The ferry left at noon, and the keeper slept."
    ).input_ids
    assert relative_difference(model, tmp_path, ids) < 1e-4
