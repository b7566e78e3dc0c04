"""A checkpoint is a folder with a safetensors file for each layer, and a manifest that is written last."""

import contextlib
import hashlib
import json
import posixpath
from collections.abc import Buffer, Iterable, Iterator, Mapping
from typing import Any

from swarmflow.stages.config import layer_names
from swarmflow.stages.errors import DamagedCheckpointError, InputError, may_pass
from swarmflow.stages.storage import safetensors
from swarmflow.stages.storage.fingerprint import fingerprint_of
from swarmflow.stages.storage.safetensors import SafetensorsFile
from swarmflow.stages.storage.store import store_of
from swarmflow.v1.stage_pb2 import Fingerprint, LayerFile, CommitCheckpointInput

_MANIFEST_FORMAT = 1


def write_json(file: str, tree: object) -> str:
    """Gives the file's digest."""
    return write_digested(file, [json.dumps(tree, indent=2, ensure_ascii=False).encode(), b"\n"])[1]


def write_digested(file: str, parts: Iterable[Buffer]) -> tuple[int, str]:
    """Gives the file's size and digest."""
    digest, size = hashlib.sha256(), 0

    def counted() -> Iterator[Buffer]:
        nonlocal size
        for part in parts:
            digest.update(part)
            size += memoryview(part).nbytes
            yield part

    store_of(file).write(file, counted())
    return size, digest.hexdigest()


def _layer_path(folder: str, layer: str) -> str:
    return posixpath.join(folder, f"{layer}.safetensors")


def write_layer_file(folder: str, layer: str, tensors: safetensors.Named) -> LayerFile:
    size, sha256 = write_digested(_layer_path(folder, layer), safetensors.serialize(tensors))
    return LayerFile(layer=layer, size=size, sha256=sha256)


def write_manifest(folder: str, seal: CommitCheckpointInput) -> str:
    """Checks that every layer's file is there, and gives the manifest's digest."""
    for file in seal.files:
        path = _layer_path(folder, file.layer)
        if store_of(path).size_of(path) != file.size:
            raise InputError(
                f"{path} was written, but is not to be seen here; all workers must share checkpoint.dir"
            )
    manifest = {
        "format": _MANIFEST_FORMAT,
        "training_id": seal.run.training_id,
        "step": seal.step,
        "config": json.loads(seal.run.config),
        "layers": {file.layer: {"size": file.size, "sha256": file.sha256} for file in seal.files},
    }
    return write_json(posixpath.join(folder, "manifest.json"), manifest)


class Checkpoint:
    """Raises DamagedCheckpointError, naming the file, for anything that is not as it was written."""

    def __init__(self, folder: str, manifest_sha256: str = "") -> None:
        self.folder = folder
        with self._blamed():
            text = store_of(folder).read(posixpath.join(folder, "manifest.json"))
            self.manifest_sha256 = hashlib.sha256(text).hexdigest()
            if manifest_sha256 not in ("", self.manifest_sha256):
                raise InputError("its manifest.json has changed")
            manifest = json.loads(text)
            format = manifest["format"]
        if format != _MANIFEST_FORMAT:
            raise InputError(
                f"checkpoint {folder} has format {format}, and this release reads format {_MANIFEST_FORMAT}; "
                "use a newer release"
            )
        with self._blamed():
            self.step = int(manifest["step"])
            self.model: dict[str, Any] = manifest["config"]["model"]
            self._digests = {
                name: manifest["layers"][name]["sha256"] for name in layer_names(self.model["layers"])
            }

    def open_layer(self, layer: str) -> SafetensorsFile:
        with self._blamed():
            file = SafetensorsFile(_layer_path(self.folder, layer))
            if hashlib.sha256(file.data).hexdigest() != self._digests[layer]:
                raise InputError(f"{file.path} does not match its checksum")
            return file

    def export(self) -> Iterator[Buffer]:
        """One file with all the weights, and nothing that depends on the run's name, place or history."""
        weights = {}
        for file in map(self.open_layer, self._digests):
            for name, shape in file.shapes.items():
                if not name.startswith("adam."):
                    weights[name] = file.floats(name, shape).copy()  # So that the moments can be freed.
        return safetensors.serialize(weights)

    @contextlib.contextmanager
    def _blamed(self) -> Iterator[None]:
        """A missing file is damage. Any other failure to read says nothing of the file."""
        try:
            yield
        except (FileNotFoundError, InputError, ValueError, KeyError, TypeError) as error:
            name = posixpath.basename(self.folder)
            raise DamagedCheckpointError(f"checkpoint {name} is damaged: {error}") from None


def open_origin(folder: str, config: dict[str, Any]) -> Checkpoint:
    """Checks that a run with this configuration can go on from the checkpoint."""
    try:
        origin = Checkpoint(folder)
    except DamagedCheckpointError as error:
        raise InputError(f"{error}; start from another") from None
    differences = [
        f"model.{key} is {json.dumps(there)} there and {json.dumps(config['model'].get(key))} here"
        for key, there in origin.model.items()
        if key not in ("init_weights", "backward", "dropout") and there != config["model"].get(key)
    ]
    if differences:
        raise InputError(
            f"{folder} holds another model ({', '.join(differences)}); leave those keys as they were"
        )
    if origin.step >= config["steps"]:
        raise InputError(
            f"{folder} is of step {origin.step}, and steps is {config['steps']}; raise it with --set steps=N"
        )
    return origin


def open_initial_weights(
    path: str, shapes: Mapping[str, tuple[int, ...]]
) -> tuple[SafetensorsFile, Fingerprint]:
    """Checks that the file has these tensors and no others."""
    try:
        file = SafetensorsFile(path)
        for name, shape in shapes.items():
            file.floats(name, shape)
        if extra := sorted(file.shapes.keys() - shapes.keys()):
            raise InputError(f"{path} has a tensor {extra[0]:.100}, and the model does not")
    except (InputError, OSError) as error:
        if isinstance(error, OSError) and may_pass(error):
            raise
        raise InputError(
            f"{error}; model.init_weights must name an export of a model of the same shape"
        ) from None
    return file, fingerprint_of(len(file.data), lambda start, length: file.data[start : start + length])
