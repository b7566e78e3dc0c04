"""TensorBoard's own reader finds each step once."""

import numpy as np
from programs import TINY
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader


def test_each_step_is_there_once_after_a_kill_and_a_rollback(cluster, tmp_path):
    cluster.start_worker("victim", "board")
    config = {
        "model": TINY,
        "eval": {"every_steps": 25},
        "checkpoint": {"every_steps": 20, "keep": 1000},
        "steps": 1_000_000,
    }
    run_id = cluster.start(tmp_path, config, "--task-queue", "board")
    cluster.await_progress(run_id, lambda progress: progress["step"] > 50)
    cluster.kill("victim")
    cluster.start_worker("heir", "board")
    cluster.await_progress(run_id, lambda progress: progress["recoveries"] > 0 and progress["step"] > 100)
    cluster.swarmctl("train", "pause", run_id)
    cluster.await_progress(run_id, lambda progress: progress["status"] == "paused")
    cluster.swarmctl("train", "rollback", run_id, "--to-step", 30, "--yes")
    cluster.await_progress(run_id, lambda progress: progress["checkpoint_step"] == 30)
    cluster.swarmctl("train", "set", run_id, "steps=60", "optimizer.lr=0.0005")
    cluster.swarmctl("train", "resume", run_id)
    end = cluster.swarmctl("train", "watch", run_id)

    folder = tmp_path / "checkpoints/tensorboard"
    board = EventAccumulator(str(folder), purge_orphaned_data=False).Reload()
    metrics = cluster.swarmctl("train", "metrics", run_id)
    for tag in ("loss", "gradient_norm", "learning_rate"):
        found = [(event.step, event.value) for event in board.Scalars(f"train/{tag}")]
        assert found == [(row["step"], np.float32(row[tag])) for row in metrics]
    assert [row["step"] for row in metrics] == list(range(1, 61))
    assert [row["learning_rate"] for row in metrics[29:31]] == [0.002, 0.0005]
    assert [event.step for event in board.Scalars("validation/loss")] == [25, 50, 60]
    assert board.Scalars("validation/loss")[-1].value == np.float32(end["validation_loss"])
    assert all(next(LegacyEventFileLoader(str(file)).Load()).file_version for file in folder.iterdir())
