"""The parts of a run's configuration that a stage needs. The workflow has checked it and filled it in."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any

from swarmflow.stages.errors import InputError

MAX_LANES = 8


@dataclass(frozen=True)
class DataConfig:
    path: str
    validation_fraction: float
    validation_path: str = ""
    format: str = "auto"
    field: str = "text"
    tokenizer: str = "byte"

    @property
    def tokenizer_file(self) -> str:
        return "" if self.tokenizer in ("byte", "char") else self.tokenizer


@dataclass(frozen=True)
class ModelConfig:
    type: str
    layers: int
    width: int
    heads: int
    head_size: int
    widening: int
    context: int
    vocab: int
    norm: str
    backward: str
    init_weights: str
    bias: bool = True
    dropout: float = 0
    tie_embeddings: bool = False

    @property
    def layer_names(self) -> list[str]:
        return layer_names(self.layers)


@dataclass(frozen=True)
class BatchConfig:
    microbatches: int
    microbatch_size: int

    @property
    def lanes(self) -> int:
        return min(self.microbatches, MAX_LANES)

    def lane_start(self, lane: int) -> int:
        """A lane's first microbatch."""
        return -(-lane * self.microbatches // self.lanes)


@dataclass(frozen=True)
class OptimizerConfig:
    betas: list[float]
    eps: float
    weight_decay: float


@dataclass(frozen=True)
class WireConfig:
    activations: str
    reconstructed: str
    gradients: str


# What the workflow or a custom model acts on alone, in the sections that bear on the arithmetic.
_WORKFLOW_KEYS = {
    "model.options",
    *(f"optimizer.{key}" for key in ("lr", "warmup_steps", "schedule", "min_lr", "clip", "clip_scope")),
    "wire.loss_scale",
}


@dataclass(frozen=True)
class Config:
    data: DataConfig
    model: ModelConfig
    batch: BatchConfig
    optimizer: OptimizerConfig
    wire: WireConfig
    eval_max_tokens: int
    checkpoint_dir: str
    precision: str
    steps: int
    seed: int
    # Keys that could change the arithmetic, and that this release does not know.
    unknown_keys: list[str]


def layer_names(blocks: int) -> list[str]:
    return ["embed", *(f"layers.{index}" for index in range(blocks)), "head"]


def parse_config(text: str) -> Config:
    unknown: list[str] = []

    def section(name: str, kind: Any) -> Any:
        known = [field.name for field in dataclasses.fields(kind)]
        unknown.extend(f"{name}.{key}" for key in tree[name] if key not in known)
        return kind(**{key: value for key, value in tree[name].items() if key in known})

    try:
        tree = json.loads(text)
        return Config(
            data=section("data", DataConfig),
            model=section("model", ModelConfig),
            batch=section("batch", BatchConfig),
            optimizer=section("optimizer", OptimizerConfig),
            wire=section("wire", WireConfig),
            eval_max_tokens=tree["eval"]["max_tokens"],
            checkpoint_dir=tree["checkpoint"]["dir"],
            precision=tree["precision"],
            steps=tree["steps"],
            seed=tree["seed"],
            unknown_keys=[key for key in unknown if key not in _WORKFLOW_KEYS],
        )
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"the run's configuration is not complete: {error!r}") from None
