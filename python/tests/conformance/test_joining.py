"""What a worker says of itself, and which runs it refuses."""

import hashlib
import json

import pytest

from support import tensor_port
from support.scripted_run import TEXT_BYTES, address_of, label_of
from swarmflow.v1 import stage_pb2 as pb


def test_labels_describe_the_worker_and_it_lists_the_others(worker, stranger, new_run):
    run = new_run()

    listed = {each.session: each for each in run.ask(worker, "WatchWorkers", pb.WatchWorkersInput()).workers}

    for each in (worker, stranger):
        found = listed[each.registration.session]
        assert (found.name, found.cores) == (each.registration.name, 2)
        for name in ("address", "instance", "arithmetic", "host"):
            assert getattr(found, name) == label_of(each, name) != ""
    assert label_of(worker, "arithmetic") != label_of(stranger, "arithmetic")
    assert "reversible" in label_of(worker, "models").split(",")
    assert tensor_port.ping(address_of(worker)) == label_of(worker, "instance")


def test_a_probe_tells_the_right_worker_from_another_and_from_none(worker, new_run):
    run = new_run()

    def error(instance):
        return run.ask(worker, "Probe", pb.StageWorker(address=run.address, instance=instance)).error

    assert not error(run.instance)
    assert error("another")
    run.close_port()
    assert error(run.instance)


def test_vet_passes_a_run_that_another_implementation_prepared(worker, stranger, new_run):
    run = new_run().prepare(stranger)

    assert run.ask(worker, "Vet", run.identity).memory_bytes > 0
    assert run.ask(worker, "Prepare", run.identity).run == run.identity
    digest = hashlib.sha256((run.folder / "text").read_bytes()).hexdigest()
    assert run.identity.data == pb.Fingerprint(size=TEXT_BYTES, digest=digest)


@pytest.mark.parametrize("changes", [{}, {"model.norm": "pre"}, {"model.type": "gpt2", "model.norm": "pre"}])
def test_every_backend_describes_the_same_model(worker, stranger, new_run, changes):
    run = new_run(changes | {"model.init_weights": ""}).prepare(stranger)

    def layers(described_by):
        model = run.ask(described_by, "Vet", run.identity).model
        return [model.distinct_layers[index] for index in model.layers]

    for ours, theirs in zip(layers(worker), layers(stranger), strict=True):
        assert (ours.parameters, ours.borrowed_count, ours.code) == (
            theirs.parameters,
            theirs.borrowed_count,
            "",
        )
        assert ours.cost == theirs.cost

    *body, head = layers(worker)
    for ours, theirs in zip(body, layers(stranger), strict=False):
        assert 0.2 < ours.activation_bytes / theirs.activation_bytes < 5
    # A head may keep its logits for going backward, or need them only while it works.
    config = json.loads(run.identity.config)
    tokens = config["batch"]["microbatch_size"] * config["model"]["context"]
    logit_bytes = 4 * config["model"]["vocab"] * tokens
    assert logit_bytes <= tokens * head.activation_bytes + head.scratch_bytes < 100 * logit_bytes


def test_a_runs_memory_is_kept_from_other_runs_until_it_is_released(worker, new_run):
    run, other = (new_run().prepare(worker) for _ in range(2))
    free = other.ask(worker, "Vet", other.identity).memory_bytes

    run.place(worker, memory_bytes=1000)
    assert other.ask(worker, "Vet", other.identity).memory_bytes == free - 1000
    run.ask(worker, "Release", run.key)
    assert other.ask(worker, "Vet", other.identity).memory_bytes == free


@pytest.mark.parametrize("file", ["text", "run/run.json"])
def test_vet_refuses_a_run_whose_files_it_cannot_see(worker, new_run, file):
    run = new_run().prepare(worker)
    (run.folder / file).unlink()

    failure = run.start(worker, "Vet", run.identity).failure()

    assert failure.type == "NeedsOperator"
    assert file in failure.message


def test_a_path_outside_its_roots_is_refused_and_so_is_a_link_to_one(worker, new_run, tmp_path, outside):
    (tmp_path / "link").symlink_to(outside)

    for folder in (outside, tmp_path / "link"):
        run = new_run({"checkpoint.dir": str(folder / "run")})
        failure = run.start(worker, "Prepare", run.identity).failure()
        assert failure.type == "NeedsOperator"
        assert "--allow-root" in failure.message
    assert not list(outside.iterdir())


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model.vocab": 100, "model.init_weights": ""}, "model.vocab"),
        ({"model.context": 30_000, "model.init_weights": ""}, "too short"),
        ({"model.width": 32}, "model.init_weights"),
    ],
)
def test_prepare_explains_bad_input(worker, new_run, changes, words):
    run = new_run(changes)

    failure = run.start(worker, "Prepare", run.identity).failure()

    assert failure.type == "NeedsOperator"
    assert words in failure.message


def test_data_that_changes_during_a_run_is_not_trained_on(worker, new_run):
    run = new_run().prepare(worker)
    run.place(worker)
    with (run.folder / "text").open("ab") as text:
        text.write(b"more")

    failure = run.start_pass(worker, "Forward").failure()

    assert failure.type == "NeedsOperator"
    assert "has changed" in failure.message
