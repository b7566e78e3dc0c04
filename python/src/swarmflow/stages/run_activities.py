"""The activities that concern a run as a whole, and need none of its layers."""

import hashlib
import json
import time
from functools import partial
from typing import Any

from swarmflow.stages.arithmetic.models import check_runnable, shapes_of
from swarmflow.stages.errors import DamagedCheckpointError, InputError, stage_failure
from swarmflow.stages.faults import fault_point
from swarmflow.stages.serving import serve
from swarmflow.stages.storage import token_files
from swarmflow.stages.storage.checkpoint import Checkpoint, open_initial_weights, open_origin, write_manifest
from swarmflow.stages.storage.corpus import Corpus
from swarmflow.stages.storage.export import write_export
from swarmflow.stages.storage.roots import Roots
from swarmflow.stages.storage.run_folder import RunFolder
from swarmflow.stages.storage.step_log import write_board_events
from swarmflow.stages.storage.store import store_of
from swarmflow.v1 import stage_pb2 as pb
from swarmflow.worker import ActivityContext, ApplicationError, Client, Worker

LABEL_PREFIX = "stages."

_WATCH_INTERVAL_SECONDS = 0.2
_LONGEST_WATCH_SECONDS = 600
_MAX_SETTLING_LOOKS = 10  # Workers that keep coming and going must not hold a run up for ever.


def _stage_workers(client: Client, task_queue: str) -> dict[int, pb.StageWorker]:
    """By session. Each label that is named after a field of StageWorker fills it."""
    found = {}
    for status in client.workers(task_queue):
        own = status.registration
        if status.draining or not own.labels.get(f"{LABEL_PREFIX}address"):
            continue
        worker = pb.StageWorker()
        for field in worker.DESCRIPTOR.fields:
            label = own.labels.get(LABEL_PREFIX + field.name, "")
            if field.type == field.TYPE_STRING:
                setattr(worker, field.name, label)
            elif field.type == field.TYPE_UINT32:
                setattr(worker, field.name, min(max(int(label), 1), 4096) if label.isdecimal() else 1)
        worker.session, worker.name = own.session, own.name
        found[own.session] = worker
    return found


def _watch_workers(
    client: Client, task_queue: str, context: ActivityContext, watch: pb.WatchWorkersInput
) -> pb.WatchWorkersResult:
    def look_after(seconds: float) -> dict[int, pb.StageWorker]:
        context.sleep(seconds)
        return _stage_workers(client, task_queue)

    found, deadline = look_after(0), time.monotonic() + _LONGEST_WATCH_SECONDS
    while found.keys() == set(watch.known) and time.monotonic() < deadline:
        found = look_after(_WATCH_INTERVAL_SECONDS)
    for _ in range(_MAX_SETTLING_LOOKS if watch.settle_ms > 0 else 0):
        before, found = found, look_after(min(watch.settle_ms / 1000, 5))
        if before.keys() == found.keys():
            break
    return pb.WatchWorkersResult(workers=found.values())


def _prepare(roots: Roots, _: ActivityContext, run: pb.RunIdentity) -> pb.PrepareResult:
    config = roots.allowed(run)
    check_runnable(config)
    if config.data.tokenizer == "char":
        raise token_files.needs_converting(config.data.path)
    run.tokens.CopyFrom(token_files.describe(config.data.path, config))
    run.data.CopyFrom(run.tokens.fingerprint)
    if config.data.validation_path:
        run.validation.CopyFrom(token_files.describe(config.data.validation_path, config))
        widths = {run.tokens.width, run.validation.width}
        if config.data.tokenizer == "byte" and config.model.vocab > 256 and 1 in widths != {1}:
            raise InputError("bytes are not what the other data's ids mean; set data.tokenizer")
    Corpus(config, run).check_vocabulary()
    if run.HasField("origin"):
        origin = open_origin(run.origin.folder, json.loads(run.config))
        run.origin.step, run.origin.manifest_sha256 = origin.step, origin.manifest_sha256
    elif weights := config.model.init_weights:
        if store_of(weights).names_in(weights):
            raise InputError(
                f"a JAX worker cannot convert {weights}; start the run with a swarmflow-worker on its queue"
            )
        run.init_weights.CopyFrom(open_initial_weights(weights, shapes_of(config))[1])
    folder = RunFolder(config.checkpoint_dir)
    folder.check_available(run)
    if tokenizer := config.data.tokenizer_file:
        store_of(config.checkpoint_dir).write(
            folder.within("run-inputs", "tokenizer.json"), [store_of(tokenizer).read(tokenizer)]
        )
    folder.claim(run)
    return pb.PrepareResult(
        run=run, last_placement=folder.last_placement(), last_log_part=max(folder.log_parts(), default=0)
    )


def _seal(roots: Roots, _: ActivityContext, seal: pb.CommitCheckpointInput) -> pb.CommitCheckpointResult:
    config = roots.allowed(seal.run)
    folder = RunFolder(config.checkpoint_dir)
    folder.expect_owner(seal.run)
    path = folder.checkpoint_path(seal.folder)
    sealed = pb.CheckpointReference(
        step=seal.step, folder=seal.folder, manifest_sha256=write_manifest(path, seal)
    )
    fault_point("seal", seal.step)
    if seal.step != config.steps:
        return pb.CommitCheckpointResult(checkpoint=sealed)
    digest = hashlib.sha256()
    try:
        for part in Checkpoint(path).export():
            digest.update(part)
    except DamagedCheckpointError as error:
        # It is not yet among the run's checkpoints, to be passed over.
        raise stage_failure("Exception", str(error)) from None
    return pb.CommitCheckpointResult(checkpoint=sealed, weights_sha256=digest.hexdigest())


def _verify(roots: Roots, _: ActivityContext, verify: pb.VerifyInput) -> None:
    config = roots.allowed(verify.run)
    folder = RunFolder(config.checkpoint_dir)
    folder.expect_owner(verify.run)
    path = folder.checkpoint_path(verify.checkpoint.folder)
    checkpoint = Checkpoint(path, verify.checkpoint.manifest_sha256)
    if not verify.manifest_only:
        for layer in config.model.layer_names:
            checkpoint.open_layer(layer)


def _tidy(roots: Roots, _: ActivityContext, tidy: pb.FlushInput) -> None:
    folder = RunFolder(roots.allowed(tidy.run).checkpoint_dir)
    folder.expect_owner(tidy.run)
    for name in tidy.folders:
        folder.delete(name)
    if tidy.log:
        folder.write_log(tidy.log_part, tidy.log)
        write_board_events(folder, tidy.log_part, tidy.log)


def _export(roots: Roots, _: ActivityContext, request: dict[str, Any]) -> dict[str, object]:
    if request.get("best") or request.get("format", "safetensors") != "safetensors":
        # Another attempt may go to another worker.
        raise ApplicationError(
            "Unsupported", "only swarmflow-worker exports the best step, or for Hugging Face"
        )
    checkpoint_dir, to = request.get("checkpoint_dir", ""), request.get("to", "")
    roots.check("the checkpoint folder", checkpoint_dir)
    roots.check("the export's path", to)
    step, sha256 = write_export(checkpoint_dir, to, request.get("step"))
    return {"step": step, "sha256": sha256}


def register_run_activities(worker: Worker, client: Client, task_queue: str, roots: Roots) -> None:
    # Not classified: its failures are the server's, and are worth trying again.
    worker.register("WatchWorkers", partial(_watch_workers, client, task_queue), takes=pb.WatchWorkersInput)
    serve(worker, "Prepare", pb.RunIdentity, partial(_prepare, roots))
    serve(worker, "Seal", pb.CommitCheckpointInput, partial(_seal, roots))
    serve(worker, "Verify", pb.VerifyInput, partial(_verify, roots))
    serve(worker, "Tidy", pb.FlushInput, partial(_tidy, roots))
    serve(worker, "Export", None, partial(_export, roots))
