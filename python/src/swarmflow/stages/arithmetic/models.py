"""The models that this worker can run."""

from collections.abc import Callable

from swarmflow.stages.arithmetic import gpt2, reversible
from swarmflow.stages.arithmetic.layer import Layer
from swarmflow.stages.arithmetic.wire import FORMATS
from swarmflow.stages.config import Config, ModelConfig
from swarmflow.stages.errors import InputError

# By `model.type`. Each gives embed, layers.0, ..., head for a precision.
MODELS: dict[str, Callable[[ModelConfig, str], list[Layer]]] = {
    "reversible": reversible.make_layers,
    "gpt2": gpt2.make_layers,
}
PRECISIONS = ("float32", "bfloat16")


def check_runnable(config: Config) -> None:
    for key, value, choices in (
        ("model.type", config.model.type, MODELS),
        ("model.norm", config.model.norm, ("pre", "none")),
        ("model.backward", config.model.backward, ("invert", "stored")),
        ("precision", config.precision, PRECISIONS),
        *((f"wire.{key}", value, FORMATS) for key, value in vars(config.wire).items()),
    ):
        if value not in choices:
            raise InputError(f"{key} is {value}, and this JAX worker runs only {', '.join(choices)}")
    if config.unknown_keys:
        raise InputError(
            f"this JAX worker does not know {', '.join(config.unknown_keys)}; use a newer release"
        )


def layers_of(config: Config) -> list[Layer]:
    check_runnable(config)
    return MODELS[config.model.type](config.model, config.precision)


def shapes_of(config: Config) -> dict[str, tuple[int, ...]]:
    """Of every parameter, by its full name."""
    return {
        f"{name}.{parameter.name}": parameter.shape
        for name, layer in zip(config.model.layer_names, layers_of(config), strict=True)
        for parameter in layer.parameters()
    }
