"""The models that this backend can run, and their manifests."""

import hashlib
import re
from collections.abc import Callable
from functools import cache, partial

import jax

from swarmflow.stages.arithmetic import gpt2, llama, passes, reversible
from swarmflow.stages.arithmetic.layer import TIED, InvertibleLayer, Layer
from swarmflow.stages.config import Config, ModelConfig
from swarmflow.v1.stage_pb2 import LayerManifest

# By `model.type`, which is "custom:NAME" for one of your own. Each gives embed, layers.0, ..., head.
MODELS: dict[str, Callable[[ModelConfig, str], list[Layer]]] = {
    "reversible": reversible.make_layers,
    "gpt2": gpt2.make_layers,
    "llama": llama.make_layers,
}


def layers_of(config: Config) -> list[Layer]:
    if config.model.type not in MODELS:
        raise ValueError(f"model.type is {config.model.type}, and this JAX worker has {', '.join(MODELS)}")
    return MODELS[config.model.type](config.model, config.precision)


def list_parameters(layer: Layer) -> LayerManifest:
    manifest = LayerManifest()
    for each in layer.parameters():
        listed = manifest.frozen if each.frozen else manifest.parameters
        listed.add(name=each.name, sizes=each.shape, bfloat16=each.frozen == "bfloat16")
    return manifest


def describe(config: Config) -> list[LayerManifest]:
    layers = layers_of(config)
    last = len(layers) - 1
    return [
        _describe(layer, config.model, config.batch.microbatch_size, index == 0, index == last)
        for index, layer in enumerate(layers)
    ]


@cache
def _describe(
    layer: Layer, model: ModelConfig, microbatch_size: int, is_embed: bool, is_head: bool
) -> LayerManifest:
    manifest = list_parameters(layer)
    shape: Callable[[tuple[int, ...], str], jax.ShapeDtypeStruct] = jax.ShapeDtypeStruct
    weights = {each.name: shape(each.shape, "float32") for each in layer.parameters() if not each.frozen}
    frozen = {each.name: shape(each.shape, each.frozen) for each in layer.parameters() if each.frozen}
    if is_head and model.shares_tied_weight:
        weights[TIED] = shape((model.vocab, model.width), "float32")
        manifest.borrowed_count = model.vocab * model.width

    # The costs are those of the LibTorch backend, so a model is cut alike whichever has described it.
    attention = 0 if is_head else model.context * model.heads * model.head_size
    work = 4 if model.backward == "invert" and isinstance(layer, InvertibleLayer) else 3
    count = sum(weight.size for weight in weights.values())
    frozen_count = sum(weight.size for weight in frozen.values())
    manifest.cost = 32 * model.width if is_embed else work * (count + attention) + 2 * frozen_count

    # What the trace keeps for one more row is the activations, without the weights.
    sizes = []
    for rows in (1, 2):
        tokens = shape((rows, model.context), "int32")
        x = tokens if is_embed else shape((rows, model.context, model.width), "float32")
        keys = shape((layer.masks, rows), "uint32") if model.dropout and layer.masks else None
        kept = jax.eval_shape(
            partial(passes.forward_traced, layer),
            weights,
            frozen,
            x,
            (tokens, None) if is_head else None,
            keys,
        )
        sizes.append(sum(each.size * each.dtype.itemsize for each in jax.tree.leaves(kept)))
    manifest.activation_bytes = (sizes[1] - sizes[0]) // model.context
    # Each gradient, sum and update is a new array. The two multiples are fitted to peaks on a CPU.
    gradient = 4 * count
    manifest.overhead_bytes = 2 * gradient
    manifest.scratch_bytes = 4 * gradient + (sizes[1] - sizes[0]) * microbatch_size

    if model.type.startswith("custom:"):
        program = re.sub(r" at 0x\w+", "", str(jax.make_jaxpr(layer.forward)(weights, x, keys)))
        manifest.code = hashlib.sha256(program.encode()).hexdigest()
    return manifest
