"""A training run in which the test is the workflow, and may be a stage's neighbour or replica too."""

import json
import queue
import secrets

import numpy as np

from support import reference, tensor_port
from support.driver import Driver
from support.processes import PATIENCE
from support.reference import GOLDEN
from swarmflow.v1 import stage_pb2 as pb
from swarmflow.v1.tensor_pb2 import FetchRequest, TensorHeader

LAYERS = ["embed", "layers.0", "layers.1", "head"]
SHAPE = (2, 8, 16)  # Of what crosses a boundary in the golden model.
SEED = 7
TEXT_BYTES = 20_000
CLIP = 0.25
RATE = 2e-4

RESULTS = {
    "WatchWorkers": pb.WatchWorkersResult,
    "Prepare": pb.PrepareResult,
    "Vet": pb.CheckWorkerResult,
    "Probe": pb.ProbeResult,
    "Survey": pb.ListHeldLayersResult,
    "Summarize": pb.StepSummary,
    "Evaluate": pb.EvaluateResult,
    "Inspect": pb.Inspection,
    "Halt": pb.HaltResult,
    "Snapshot": pb.SnapshotResult,
    "Save": pb.SaveResult,
    "Seal": pb.CommitCheckpointResult,
}


def golden_text():
    """Random bytes, but for the golden microbatch wherever the first three steps take their first samples."""
    text = np.random.default_rng(0).integers(0, 256, TEXT_BYTES, np.uint8)
    windows = np.concatenate([GOLDEN["tokens"], GOLDEN["targets"][:, -1:]], 1)
    training = TEXT_BYTES - TEXT_BYTES // 10
    for step in range(3):
        for row, window in enumerate(windows):
            start = reference.sample_start(SEED, step, row, training - 8)
            text[start : start + 9] = window
    # Validation with a cap of three windows takes those at these places.
    available = (TEXT_BYTES // 10 - 1) // 8
    for index, window in enumerate([*windows, windows[0]]):
        start = training + available * index // 3 * 8
        text[start : start + 9] = window
    return text.tobytes()


def golden_config(folder):
    (folder / "text").write_bytes(golden_text())
    weights = {name[8:]: tensor for name, tensor in GOLDEN.items() if name.startswith("weights/")}
    reference.write_safetensors(folder / "initial.safetensors", weights)
    model = {"type": "reversible", "layers": 2, "width": 16, "heads": 2, "head_size": 4, "widening": 4}
    model |= {"context": 8, "vocab": 256, "norm": "none", "backward": "invert"}
    optimizer = {"lr": RATE, "betas": [0.9, 0.99], "eps": 1e-5, "weight_decay": 0, "clip": CLIP}
    return {
        "data": {"path": str(folder / "text"), "validation_fraction": 0.1},
        "eval": {"max_tokens": 24},
        "model": model | {"init_weights": str(folder / "initial.safetensors")},
        "batch": {"microbatches": 1, "microbatch_size": 2},
        "optimizer": optimizer,
        "wire": {"activations": "float32", "reconstructed": "float32", "gradients": "float32"},
        "checkpoint": {"dir": str(folder / "run")},
        "precision": "float32",
        "steps": 3,
        "seed": SEED,
    }


class ScriptedRun:
    """Of the golden model, with `changes` such as {"model.backward": "stored"}."""

    def __init__(self, cluster, folder, changes):
        folder.mkdir()
        self.folder = folder
        self.config = golden_config(folder)
        for key, value in changes.items():
            section, _, name = key.rpartition(".")
            (self.config[section] if section else self.config)[name] = value
        self.driver = Driver(cluster.client)
        self.identity = pb.RunIdentity(
            training_id=self.driver.chain_id,
            workflow_id=self.driver.workflow_id,
            config=json.dumps(self.config),
        )
        self.placement = 0
        self.refusal = ""  # What the test's own tensor port answers.
        self._inboxes = {kind: queue.SimpleQueue() for kind in TensorHeader.Kind.values()}
        self.instance = secrets.token_hex(8)
        self._port, self.address = tensor_port.listen(self.instance, self._receive)

    def close(self):
        self.driver.close()
        self.close_port()

    def close_port(self):
        self._port.stop(None).wait()

    @property
    def key(self):
        return pb.StageKey(training_id=self.identity.training_id, placement=self.placement)

    def start(self, worker, activity, value):
        own = worker.registration
        return self.driver.start(
            activity, value, RESULTS.get(activity), task_queue=own.task_queue, session=own.session
        )

    def ask(self, worker, activity, value):
        return self.start(worker, activity, value).get()

    def prepare(self, worker):
        self.identity = self.ask(worker, "Prepare", self.identity).run
        return self

    def load_input(self, first=0, end=4, version=0, **fields):
        """The test is the neighbour on each side that needs one, and the weights are the initial ones."""
        defaults = {
            "key": self.key,
            "run": self.identity,
            "weights": {"version": version},
            "first_layer": first,
            "end_layer": end,
            "end_lane": min(self.config["batch"]["microbatches"], 8),
            "previous_address": self.address if first else "",
            "next_address": self.address if end < len(LAYERS) else "",
            "window": 8,
            "checkpoint": None if version else {},
        }
        return pb.LoadInput(**defaults | fields)

    def place(self, worker, first=0, end=4, version=0, **fields):
        """Begins a placement with one stage."""
        self.placement += 1
        self.ask(worker, "Load", self.load_input(first, end, version, **fields))

    def survey(self, worker, version, lineage=0, decision=None):
        """Begins a placement, and gives the layers that the worker holds."""
        self.placement += 1
        weights = {"lineage": lineage, "version": version}
        survey = pb.ListHeldLayersInput(key=self.key, run=self.identity, weights=weights, decision=decision)
        return list(self.ask(worker, "Survey", survey).layers)

    def start_pass(self, worker, activity, step=0, microbatch=0, loss_scale=1, draw=0, share=None):
        work = pb.PassInput(
            key=self.key, step=step, microbatch=microbatch, loss_scale=loss_scale, draw=draw, share=share
        )
        return self.start(worker, activity, work)

    def start_summary(self, worker, step=0, loss_scale=1, share=None):
        return self.start(
            worker,
            "Summarize",
            pb.SummarizeInput(key=self.key, step=step, loss_scale=loss_scale, share=share),
        )

    def start_step(self, worker, step=0, microbatches=None, loss_scale=1, draw=0, share=None):
        """Schedules the passes and the summary, the last needed first."""
        summary = self.start_summary(worker, step, loss_scale, share)
        every = range(self.config["batch"]["microbatches"])
        for microbatch in reversed(every if microbatches is None else microbatches):
            for activity in ("Backward", "Forward"):
                self.start_pass(worker, activity, step, microbatch, loss_scale, draw, share)
        return summary

    def decide(self, step, *summaries, loss_scale=1):
        """Clips each layer alone. The summaries must cover the model, in order."""
        norms = [np.sqrt(sum(layer.squared_norms)) for summary in summaries for layer in summary.layers]
        factors = [min(CLIP / norm, 1) for norm in norms]
        return pb.Decision(
            step=step,
            learning_rate=RATE,
            clip_factors=factors,
            loss_scale=loss_scale,
            placement=self.placement,
        )

    def update(self, worker, decision):
        self.ask(worker, "Update", pb.UpdateInput(key=self.key, decision=decision))

    def train(self, worker, steps, loss_scale=1):
        """For a worker that holds the whole model. Gives the summaries."""
        summaries = []
        for step in steps:
            summaries.append(self.start_step(worker, step, loss_scale=loss_scale).get())
            self.update(worker, self.decide(step, summaries[-1], loss_scale=loss_scale))
        return summaries

    def checkpoint(self, worker, step, sealer=None):
        """Saves the whole model, and gives the result of Seal."""
        name = f"step-{step:08}-p{self.placement}"
        wanted = pb.SnapshotInput(
            key=self.key, weights={"version": step}, folder=name, copied_layers=range(4)
        )
        self.ask(worker, "Snapshot", wanted)
        files = self.ask(
            worker, "Save", pb.SaveInput(training_id=self.identity.training_id, folder=name)
        ).files
        return self.ask(
            sealer or worker,
            "Seal",
            pb.CommitCheckpointInput(run=self.identity, step=step, folder=name, files=files),
        )

    def send(self, worker, kind, tensors, **fields):
        """Gives the refusal, if any."""
        own = {"training_id": self.identity.training_id, "placement": self.placement, "kind": kind}
        return tensor_port.send(
            address_of(worker), tensor_port.Message(TensorHeader(**own | fields), tensors)
        )

    def received(self, kind):
        return self._inboxes[kind].get(timeout=PATIENCE)

    def has_messages(self):
        return not all(inbox.empty() for inbox in self._inboxes.values())

    def fetch(self, worker, layer, **fields):
        request = FetchRequest(training_id=self.identity.training_id, layer=layer, **fields)
        return tensor_port.fetch(address_of(worker), request)

    def state(self, worker, layer):
        """The layer's weights, first moments and second moments."""
        (message,) = self.fetch(worker, layer)
        assert message.header.kind == TensorHeader.STATE
        return np.frombuffer(message.tensors[0], np.float32).reshape(3, -1)

    def all_bits(self, worker):
        return b"".join(self.state(worker, layer).tobytes() for layer in range(len(LAYERS)))

    def _receive(self, message):
        self._inboxes[message.header.kind].put(message)
        return self.refusal


def label_of(worker, name):
    return worker.registration.labels[f"stages.{name}"]


def address_of(worker):
    return label_of(worker, "address")
