"""The parts of a configuration that the arithmetic needs. The workflow has checked it and filled it in."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class LoraConfig:
    rank: int = 0
    alpha: float = 0
    dropout: float = 0
    targets: tuple[str, ...] = ()
    base_precision: str = "float32"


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
    bias: bool = True
    dropout: float = 0
    tie_embeddings: bool = False
    # For a custom model. Pairs, because a layer must be hashable.
    options: tuple[tuple[str, float], ...] = ()
    lora: LoraConfig = LoraConfig()
    # For llama.
    kv_heads: int = 0
    mlp_width: int = 0
    norm_eps: float = 1e-5
    qkv_bias: bool = False
    qk_norm: bool = False
    sliding_window: int = 0
    rope_base: float = 10_000
    rope_factor: float = 1
    rope_context: int = 0
    rope_low_factor: float = 1
    rope_high_factor: float = 4

    @property
    def shares_tied_weight(self) -> bool:
        """A frozen head has a copy of the embedding instead."""
        return self.tie_embeddings and not self.lora.rank

    @property
    def layer_names(self) -> list[str]:
        return ["embed", *(f"layers.{index}" for index in range(self.layers)), "head"]


@dataclass(frozen=True)
class BatchConfig:
    microbatches: int
    microbatch_size: int
    lanes: int = 8  # At most.

    @property
    def lane_count(self) -> int:
        return min(self.microbatches, self.lanes)

    def lane_start(self, lane: int) -> int:
        """A lane's first microbatch."""
        return -(-lane * self.microbatches // self.lane_count)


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


@dataclass(frozen=True)
class Config:
    model: ModelConfig
    batch: BatchConfig
    optimizer: OptimizerConfig
    wire: WireConfig
    precision: str
    seed: int


# The keys of those sections that the workflow or the host acts on alone.
_NOT_ARITHMETIC = {
    *("init_weights", "loss_scale"),
    *("lr", "warmup_steps", "schedule", "min_lr", "clip", "clip_scope", "start_step", "ramp_step", "ramp_lr"),
}


def parse_config(text: str) -> Config:
    """Refuses a key that it does not know, which could change the arithmetic."""
    tree = json.loads(text)
    tree["model"]["options"] = tuple(tree["model"].get("options", {}).items())

    def section(name: str, kind: Any) -> Any:
        known = {field.name for field in dataclasses.fields(kind)}
        for key in tree[name].keys() - known - _NOT_ARITHMETIC:
            raise ValueError(f"the JAX backend does not know {name}.{key}; use a newer release")
        return kind(**{key: value for key, value in tree[name].items() if key in known})

    if "lora" in tree:
        tree["lora"]["targets"] = tuple(tree["lora"]["targets"])
        tree["model"]["lora"] = section("lora", LoraConfig)
    return Config(
        section("model", ModelConfig),
        section("batch", BatchConfig),
        section("optimizer", OptimizerConfig),
        section("wire", WireConfig),
        tree["precision"],
        tree["seed"],
    )
