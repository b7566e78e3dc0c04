"""The speed of the reversible model in plain PyTorch, for scripts/check-device.sh.

python peer.py DEVICE WIDTH LAYERS HEADS CONTEXT MICROBATCH_SIZE THREADS
"""

import statistics
import sys
import time

import torch
from torch import Tensor, nn
from torch.nn import functional

MICROBATCHES = 8
VOCABULARY = 256


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.maps = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.out = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(x)
        query, key, value = (each(x).unflatten(-1, (self.heads, -1)).transpose(1, 2) for each in self.maps)
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        result: Tensor = self.out(mixed.transpose(1, 2).flatten(2))
        return result


class Block(nn.Module):
    def __init__(self, half: int, heads: int) -> None:
        super().__init__()
        self.f = nn.Sequential(
            nn.LayerNorm(half), nn.Linear(half, 4 * half), nn.GELU("tanh"), nn.Linear(4 * half, half)
        )
        self.g = Attention(half, heads)

    def forward(self, x: Tensor) -> Tensor:
        x1, x2 = x.chunk(2, dim=-1)
        y1 = x1 + self.f(x2)
        return torch.cat((y1, x2 + self.g(y1)), dim=-1)


def tokens_per_second(device: torch.device, sizes: list[int], bfloat16: bool) -> float:
    """The median of 11 steps, after two, with every activation stored."""
    width, layers, heads, context, rows = sizes
    blocks = (Block(width // 2, heads) for _ in range(layers))
    model = nn.Sequential(
        nn.Embedding(VOCABULARY, width), *blocks, nn.LayerNorm(width), nn.Linear(width, VOCABULARY)
    ).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    seconds = []
    for _ in range(13):
        began = time.perf_counter()
        optimizer.zero_grad()
        for windows in torch.randint(32, (MICROBATCHES, rows, context + 1)).to(device):
            with torch.autocast(device.type, torch.bfloat16, enabled=bfloat16):
                loss = functional.cross_entropy(
                    model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten()
                )
            (loss / MICROBATCHES).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.25).item()
        optimizer.step()
        seconds.append(time.perf_counter() - began)
    return MICROBATCHES * rows * context / statistics.median(seconds[2:])


def main() -> None:
    device = torch.device(sys.argv[1])
    *sizes, threads = map(int, sys.argv[2:])
    torch.set_num_threads(threads)
    # Most processors would take minutes over bfloat16.
    for name in ("float32",) if device.type == "cpu" else ("float32", "bfloat16"):
        print(
            f"pytorch    {name}, stored: {tokens_per_second(device, sizes, name == 'bfloat16'):.0f} tokens/s"
        )


if __name__ == "__main__":
    main()
