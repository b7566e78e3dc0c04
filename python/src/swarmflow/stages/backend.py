"""The JAX backend: answers each call of backend.proto with the arithmetic."""

import itertools
import os
import sys
from typing import Any

import jax
import numpy as np

from swarmflow.stages import channels
from swarmflow.stages.arithmetic import device, models
from swarmflow.stages.arithmetic.batch import Batch
from swarmflow.stages.arithmetic.layer_state import Gradient, LayerState
from swarmflow.stages.arithmetic.stage import Stage
from swarmflow.stages.config import parse_config
from swarmflow.v1.backend_pb2 import BackendCall as Call
from swarmflow.v1.backend_pb2 import BackendReply as Reply

type Answer = tuple[Reply, list[bytes]]


class Backend:
    def __init__(self) -> None:
        self._objects: dict[int, Any] = {}
        self._numbers = itertools.count(1)

    def handle(self, call: Call, tensors: list[bytes]) -> Answer:
        try:
            target = self._objects.get(call.object)
            if call.method == Call.DROP:
                del self._objects[call.object]
                return Reply(), []
            if call.method == Call.SERIALIZE:
                return Reply(), [self._objects[call.object].serialize()]
            if isinstance(target, Stage):
                return self._on_stage(target, call, tensors)
            return (self._on_layer(target, call, tensors) if target else self._on_backend(call)), []
        except Exception as error:
            kind = Reply.INVALID_ARGUMENT if isinstance(error, ValueError) else Reply.OTHER
            kind = Reply.OUT_OF_MEMORY if device.is_out_of_memory(error) else kind
            if kind == Reply.OTHER and call.method != Call.OPEN and not device.works():
                # The host ends with its backend, and a supervisor then starts both again.
                print(
                    f"error: the device has failed, and only a new process can use it again: {error}",
                    file=sys.stderr,
                    flush=True,
                )
                os._exit(1)
            return Reply(error=kind, error_message=str(error) or type(error).__name__), []

    def _keep(self, made: LayerState | Stage | Gradient) -> int:
        self._objects[number := next(self._numbers)] = made
        return number

    def _on_backend(self, call: Call) -> Reply:
        if call.method == Call.OPEN:
            name, arithmetic, memory = device.open_device(call.device, call.processor)
            return Reply(device=name, arithmetic=arithmetic, memory_bytes=memory, models=list(models.MODELS))
        config = parse_config(call.config)
        match call.method:
            case Call.DESCRIBE:
                return Reply(layers=models.describe(config))
            case Call.MAKE_LAYER:
                state = LayerState(config, call.index)
                return Reply(objects=[self._keep(state)], layers=[models.list_parameters(state.layer)])
            case Call.MAKE_STAGE:
                stage = Stage(config, call.index, [self._objects[number] for number in call.arguments])
                return Reply(objects=[self._keep(stage)])
        raise NotImplementedError(f"the JAX backend has no method {call.method}")

    def _on_layer(self, state: LayerState, call: Call, tensors: list[bytes]) -> Reply:
        match call.method:
            case Call.INITIALIZE:
                state.initialize()
            case Call.SET_TENSOR:
                state.set_tensor(call.index, tensors[0])
            case Call.SET_FROZEN:
                state.set_frozen(call.index, tensors[0])
            case Call.PARSE_GRADIENT:
                return Reply(objects=[self._keep(state.parse_gradient(tensors[0]))])
            case Call.UPDATE:
                state.update(call.step, call.learning_rate, self._objects[call.arguments[0]], call.factor)
            case Call.DIGEST:
                return Reply(digest=state.digest())
            case Call.FINITE:
                return Reply(finite=state.finite())
            case _:
                raise NotImplementedError(f"a layer has no method {call.method}")
        return Reply()

    def _on_stage(self, stage: Stage, call: Call, tensors: list[bytes]) -> Answer:
        match call.method:
            case Call.FORWARD:
                return Reply(), stage.forward(
                    call.index, Batch.of(call, stage.context), tensors, call.step, call.draw
                )
            case Call.BACKWARD:
                return Reply(), stage.backward(call.index, call.loss_scale, tensors)
            case Call.LEND_TIED_WEIGHT:
                return Reply(), [stage.lend_tied_weight()]
            case Call.BORROW_TIED_WEIGHT:
                stage.borrow_tied_weight(tensors[0])
            case Call.SHARE:
                shared = stage.share(call.index)
                return Reply(pieces=[piece for piece, _ in shared]), [data for _, data in shared]
            case Call.TAKE:
                stage.take(call.piece, tensors[0])
            case Call.FINISH if call.interrupted:
                return Reply(summary=stage.end_passes()), []
            case Call.FINISH:
                gradients, summary = stage.finish(call.loss_scale)
                return Reply(objects=map(self._keep, gradients), summary=summary), []
            case Call.EVALUATE:
                output = stage.evaluate(Batch.of(call, stage.context), tensors)
                return (Reply(), output) if isinstance(output, list) else (Reply(loss_sum=output), [])
            case Call.PREDICT:
                return Reply(), [np.asarray(stage.predict(jax.numpy.array([list(call.tokens)]))).tobytes()]
            case _:
                raise NotImplementedError(f"a stage has no method {call.method}")
        return Reply(), []


if __name__ == "__main__":
    device.prepare_process()
    channels.serve(Backend().handle)
