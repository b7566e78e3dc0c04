"""GPT-2 with dropout and tied embeddings, token files, and the events that go with the log."""

import numpy as np
import pytest

from support.driver import ActivityFailedError
from support.scripted_run import address_of
from swarmflow.v1 import stage_pb2 as pb

GPT2 = {
    "model.type": "gpt2",
    "model.norm": "pre",
    "model.backward": "stored",
    "model.init_weights": "",
    "model.dropout": 0.25,
    "model.tie_embeddings": True,
    "batch.microbatches": 2,
}


def norms_in(*summaries):
    return [norm for summary in summaries for layer in summary.layers for norm in layer.squared_norms]


def split_steps(run, front, back):
    """Two steps with the head on another worker than the embedding. Gives the last losses and norms."""
    run.placement += 1
    run.ask(front, "Load", run.load_input(0, 2, next_address=address_of(back), head_address=address_of(back)))
    run.ask(
        back,
        "Load",
        run.load_input(2, 4, previous_address=address_of(front), embedding_addresses=[address_of(front)]),
    )
    for step in range(2):
        summaries = [each.get() for each in [run.start_step(front, step), run.start_step(back, step)]]
        for worker in (front, back):
            run.update(worker, run.decide(step, *summaries))
    return [*summaries[1].losses, *norms_in(*summaries)]


def test_a_tied_head_on_another_worker_gives_the_same_numbers(new_run, worker, twin, stranger):
    whole = new_run(GPT2).prepare(worker)
    whole.place(worker)
    summary = whole.train(worker, range(2))[-1]
    expected = [*summary.losses, *norms_in(summary)]

    assert split_steps(new_run(GPT2).prepare(worker), worker, twin) == expected
    # Another implementation draws the same first weights and masks, and only rounds differently.
    np.testing.assert_allclose(
        split_steps(new_run(GPT2).prepare(worker), worker, stranger), expected, rtol=1e-3
    )
    assert sorted((each.microbatch, each.backward) for each in summary.passes) == [
        (0, False),
        (0, True),
        (1, False),
        (1, True),
    ]


def test_token_files_give_the_samples_that_their_bytes_would(new_run, worker, tmp_path):
    text = new_run()
    ids = np.fromfile(text.config["data"]["path"], np.uint8)
    np.save(tmp_path / "train.npy", ids[:18_000].astype(np.int32))
    header = np.array([20240520, 1, 2000] + [0] * 253, np.int32).tobytes()
    (tmp_path / "held.bin").write_bytes(header + ids[18_000:].astype(np.uint16).tobytes())
    files = {"data.path": str(tmp_path / "train.npy"), "data.validation_path": str(tmp_path / "held.bin")}

    found = []
    for run in (text.prepare(worker), new_run(files).prepare(worker)):
        run.place(worker)
        validated = run.ask(worker, "Evaluate", pb.EvaluateInput(key=run.key, end_batch=2))
        found.append([*validated.loss_sums, *run.train(worker, range(1))[0].losses])

    assert found[0] == found[1]
    with pytest.raises(ActivityFailedError, match=r"train\.npy has the id \d+ at token \d+ \(byte \d+\)"):
        new_run(files | {"model.vocab": 200, "model.init_weights": ""}).prepare(worker)


def test_both_implementations_write_the_same_events(new_run, worker, stranger):
    def lines(*steps):
        return "".join(f'{{"step":{step},"loss":{1 / step},"lr":0,"time_ms":{step}500}}\n' for step in steps)

    written = []
    for each in (worker, stranger):
        run = new_run().prepare(each)
        for part, log in enumerate(
            [lines(1, 2), lines(3, 4), lines(5), lines(4) + '{"step":4,"validation_loss":2}\n'], 1
        ):
            run.ask(each, "Tidy", pb.FlushInput(run=run.identity, log_part=part, log=log))
        written.append({file.name: file.read_bytes() for file in (run.folder / "run/tensorboard").iterdir()})

    assert sorted(written[0]) == [f"events.out.tfevents.{part:010}.swarmflow" for part in (1, 2, 4)]
    assert written[0] == written[1]
