"""Checkpoints, as files and between implementations."""

import hashlib
import json

import numpy as np
import pytest

from support.reference import golden_values, parameter_names, read_safetensors
from support.scripted_run import LAYERS
from swarmflow.v1 import stage_pb2 as pb


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_a_checkpoint_holds_weights_moments_and_their_digests(worker, new_run):
    run = new_run().prepare(worker)
    run.place(worker)
    run.train(worker, range(3))

    sealed = run.checkpoint(worker, 3)

    folder = run.folder / "run" / sealed.checkpoint.folder
    assert sealed.checkpoint.manifest_sha256 == sha256(folder / "manifest.json")
    manifest = json.loads((folder / "manifest.json").read_text())
    assert (manifest["format"], manifest["step"], manifest["config"]) == (1, 3, run.config)
    for index, layer in enumerate(LAYERS):
        file = folder / f"{layer}.safetensors"
        assert manifest["layers"][layer] == {"size": file.stat().st_size, "sha256": sha256(file)}
        tensors = read_safetensors(file)
        assert list(tensors) == [
            kind + name for kind in ("", "adam.m/", "adam.v/") for name in parameter_names(layer)
        ]
        assert b"".join(each.tobytes() for each in tensors.values()) == run.state(worker, index).tobytes()

    to = run.folder / "export.safetensors"
    exported = run.ask(
        worker, "Export", {"checkpoint_dir": str(run.folder / "run"), "to": str(to), "step": None}
    )
    assert exported == {"step": 3, "sha256": sha256(to), "trailing_steps": 0}
    assert sealed.weights_sha256 == sha256(to)
    assert list(read_safetensors(to)) == [name for layer in LAYERS for name in parameter_names(layer)]


def test_each_implementation_goes_on_from_what_the_other_wrote_and_writes_the_same_bytes(
    worker, stranger, new_run
):
    run = new_run({"steps": 1}).prepare(stranger)
    run.place(stranger)
    run.train(stranger, [0])
    theirs = run.checkpoint(stranger, 1)

    run.place(worker, version=1, checkpoint=theirs.checkpoint)
    assert run.all_bits(worker) == run.all_bits(stranger)
    ours = run.checkpoint(worker, 1)

    assert ours.weights_sha256 == theirs.weights_sha256 != ""
    for layer in LAYERS:
        first, second = (
            run.folder / "run" / each.checkpoint.folder / f"{layer}.safetensors" for each in (ours, theirs)
        )
        assert first.read_bytes() == second.read_bytes()
    run.train(worker, [1, 2])
    back = run.checkpoint(worker, 3, sealer=stranger)
    run.place(stranger, version=3, checkpoint=back.checkpoint)
    for index, layer in enumerate(LAYERS):
        assert np.abs(run.state(stranger, index)[0] - golden_values("stepped3", layer)).max() < 3e-6


def test_a_restored_run_ends_in_the_bits_of_an_unbroken_one(worker, twin, new_run):
    run = new_run().prepare(worker)
    run.place(worker)
    run.train(worker, [0])
    sealed = run.checkpoint(worker, 1)
    run.train(worker, [1, 2])

    run.place(twin, version=1, checkpoint=sealed.checkpoint)
    run.train(twin, [1, 2])

    assert run.all_bits(twin) == run.all_bits(worker)


def test_a_skipped_update_changes_the_version_and_no_value(worker, new_run):
    run = new_run().prepare(worker)
    run.place(worker)
    run.train(worker, [0])
    before = run.all_bits(worker)
    decision = run.decide(1, run.start_step(worker, 1).get())
    decision.skip = True

    run.update(worker, decision)

    assert run.fetch(worker, 0)[0].header.step == 2
    assert run.all_bits(worker) == before


def test_a_snapshot_waits_for_its_version_and_outlasts_later_updates(worker, new_run):
    run = new_run().prepare(worker)
    run.place(worker)
    name = "step-00000001-p1"
    wanted = pb.SnapshotInput(
        key=run.key, weights={"version": 1}, folder=name, copied_layers=[3], compared_layers=[3]
    )
    snapshot = run.start(worker, "Snapshot", wanted)
    run.train(worker, [0])
    digests, state = snapshot.get().digests, run.state(worker, 3)
    run.train(worker, [1])

    run.ask(worker, "Save", pb.SaveInput(training_id=run.identity.training_id, folder=name))

    tensors = read_safetensors(run.folder / "run" / name / "head.safetensors")
    assert b"".join(each.tobytes() for each in tensors.values()) == state.tobytes()
    digest = 0
    for parameter in parameter_names("head"):
        digest = (digest * 1_000_003 + int(tensors[parameter].view(np.int32).sum(dtype=np.int64))) % 2**64
    assert list(digests) == [digest]


@pytest.mark.parametrize("file", ["layers.1.safetensors", "manifest.json"])
@pytest.mark.parametrize("damage", ["changed", "cut short", "missing"])
def test_a_damaged_checkpoint_is_named(worker, new_run, file, damage):
    run = new_run().prepare(worker)
    run.place(worker)
    sealed = run.checkpoint(worker, 0).checkpoint
    run.ask(worker, "Release", run.key)
    path = run.folder / "run" / sealed.folder / file
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]) if damage == "changed" else data[:100])
    if damage == "missing":
        path.unlink()

    run.placement += 1
    failure = run.start(worker, "Load", run.load_input(checkpoint=sealed)).failure()

    unseen = (file, damage) == ("manifest.json", "missing")
    assert failure.type == "DamagedCheckpoint" or (unseen and failure.type == "MissingCheckpoint")
    assert file in failure.message


def test_a_run_starts_from_another_runs_checkpoint(worker, stranger, new_run):
    first = new_run().prepare(stranger)
    first.place(stranger)
    first.train(stranger, [0])
    folder = first.folder / "run" / first.checkpoint(stranger, 1).checkpoint.folder
    run, other_model = new_run(), new_run({"model.heads": 1})
    run.identity.origin.folder = other_model.identity.origin.folder = str(folder)

    run.prepare(worker).place(worker, version=1, checkpoint={})

    assert (run.identity.origin.step, run.identity.origin.manifest_sha256) == (
        1,
        sha256(folder / "manifest.json"),
    )
    assert run.all_bits(worker) == first.all_bits(stranger)
    assert "model.heads" in other_model.start(worker, "Prepare", other_model.identity).failure().message


def test_tidy_writes_the_log_and_deletes_only_named_checkpoints(worker, new_run):
    run = new_run().prepare(worker)
    folders = []
    for _ in range(2):
        run.place(worker)
        folders.append(run.checkpoint(worker, 0).checkpoint.folder)

    run.ask(worker, "Tidy", pb.FlushInput(run=run.identity, log_part=4, log="{}\n", folders=folders[:1]))
    refused = run.start(worker, "Tidy", pb.FlushInput(run=run.identity, folders=["log"])).failure()

    assert refused.type == "NeedsOperator"
    left = {each.name for each in (run.folder / "run").iterdir()}
    assert left - {"run-inputs"} == {"log", "run.json", folders[1]}
    assert (run.folder / "run/log/00000004.jsonl").read_text() == "{}\n"
    again = run.ask(worker, "Prepare", run.identity)
    assert (again.last_placement, again.last_log_part) == (2, 4)
    intruder = new_run({"checkpoint.dir": str(run.folder / "run")})
    refusal = intruder.start(worker, "Prepare", intruder.identity).failure()
    assert refusal.type == "NeedsOperator"
    assert "another checkpoint.dir" in refusal.message
