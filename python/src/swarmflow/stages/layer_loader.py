"""Brings a layer to a worker: from a peer, from a checkpoint, or as the run began."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from swarmflow.stages.arithmetic.layer_state import LayerState
from swarmflow.stages.arithmetic.models import shapes_of
from swarmflow.stages.config import Config
from swarmflow.stages.errors import DamagedCheckpointError, InputError, not_held, transfer_failure
from swarmflow.stages.faults import fault_point
from swarmflow.stages.held_layers import HeldLayers
from swarmflow.stages.site import Site
from swarmflow.stages.storage.checkpoint import Checkpoint, open_initial_weights
from swarmflow.stages.storage.fingerprint import expect_unchanged
from swarmflow.stages.storage.run_folder import RunFolder
from swarmflow.stages.transport import Parcel, TransportError
from swarmflow.v1.stage_pb2 import Holder, LoadInput, RunIdentity, WeightsId
from swarmflow.v1.tensor_pb2 import FetchRequest, TensorHeader


@dataclass(frozen=True)
class LayerLoader:
    run: RunIdentity
    config: Config
    site: Site
    layers: HeldLayers
    placement: int
    on_cancel: Callable[[Callable[[], object]], None] | None = None

    def load(self, layer: int, load: LoadInput) -> LayerState:
        weights, stored = load.weights, load.checkpoint
        if held := self.layers.find(layer, weights):
            return held
        if any(layer in source.layers for source in load.sources):
            self.catch_up(layer, weights.lineage, load.sources, follows=False)
        elif stored.folder:
            folder = RunFolder(self.config.checkpoint_dir).checkpoint_path(stored.folder)
            self.layers.put(self.placement, layer, weights, self._read(layer, folder, stored.manifest_sha256))
        elif load.HasField("checkpoint"):
            self.layers.put(self.placement, layer, weights, self._first_weights(layer))
        fault_point("load", weights.version)
        if held := self.layers.find(layer, weights):
            return held
        raise not_held(f"it cannot get {self.config.model.layer_names[layer]} at step {weights.version}")

    def catch_up(self, layer: int, lineage: int, sources: Sequence[Holder], *, follows: bool) -> None:
        """Brings the layer to the version of the first source that answers."""
        request = FetchRequest(
            training_id=self.run.training_id,
            lineage=lineage,
            layer=layer,
            version=self.layers.version_of(layer, lineage),
            arithmetic=self.site.arithmetic,
            follows=follows,
        )
        for parcel in self._fetch(request, sources):
            if parcel.header.kind == TensorHeader.UPDATE:
                self.layers.replay(self.placement, layer, parcel.header.decision, parcel.tensors[0])
                continue
            state = LayerState(self.config, layer)
            state.deserialize(parcel.tensors[0])
            self.layers.put(
                self.placement, layer, WeightsId(lineage=lineage, version=parcel.header.step), state
            )

    def _fetch(self, request: FetchRequest, sources: Sequence[Holder]) -> list[Parcel]:
        address, reason = "", "nobody holds it"
        for address in (source.address for source in sources if request.layer in source.layers):
            try:
                return self.site.transport.fetch(address, request, self.on_cancel)
            except TransportError as error:
                reason = str(error)
        name = self.config.model.layer_names[request.layer]
        raise transfer_failure(address, f"it cannot copy {name} from {address}: {reason}")

    def _read(self, layer: int, folder: str, manifest_sha256: str) -> LayerState:
        state = LayerState(self.config, layer)
        state.restore(Checkpoint(folder, manifest_sha256).open_layer(state.name).floats, with_moments=True)
        return state

    def _first_weights(self, layer: int) -> LayerState:
        if self.run.HasField("origin"):
            try:
                return self._read(layer, self.run.origin.folder, self.run.origin.manifest_sha256)
            except DamagedCheckpointError as error:
                raise InputError(f"{error}; the run started from it, so put it back") from None
        state = LayerState(self.config, layer)
        if path := self.run.init_weights_file or self.config.model.init_weights:
            file, fingerprint = open_initial_weights(path, shapes_of(self.config))
            expect_unchanged("model.init_weights", path, self.run.init_weights, fingerprint)
            state.restore(file.floats, with_moments=False)
        else:
            state.initialize(self.config.seed)
        return state
