"""What the benchmarks share: a row of the table, timers, and the machine's own limit."""

import multiprocessing
import time
from typing import NamedTuple

import torch

from cachedsum.base.matmul import frozen_linear

CORES = 2


class Row(NamedTuple):
    stage: str
    measured: str
    target: str = ""
    met: bool | None = None

    def __str__(self):
        return f"| {self.stage} | {self.measured} | {self.target} | { {True: 'yes', False: 'NO'}.get(self.met, '') } |"


HEADER = "| Stage | Measured | Target | Met |\n|---|---|---|---|"


def speed_up(stage, ours, baseline, target, remark=""):
    def figure(number):
        return f"{number:,.{0 if number > 99 else 2}f}"

    ratio = baseline / ours
    measured = f"{figure(ratio)}x ({figure(ours)} s against {figure(baseline)} s{remark})"
    return Row(stage, measured, f"{target}x", ratio >= target)


def timed(work, *arguments):
    """Seconds, and the result."""
    started = time.perf_counter()
    result = work(*arguments)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - started, result


def one_process_per_core():
    """As a sweep's actors run: all cores busy, with one thread each."""
    return multiprocessing.get_context("spawn").Pool(CORES, torch.set_num_threads, (1,))


@torch.inference_mode()
def matmul_rate(device="cpu", dtype=torch.float32):
    """Operations per second of a large product, by the faster of PyTorch's libraries."""
    size = 8_192 if device == "cuda" else 1_536
    layer = torch.nn.Linear(size, size, bias=False, device=device, dtype=dtype)
    rows = torch.randn(size, size, device=device, dtype=dtype)
    products = layer, lambda rows: frozen_linear(rows, layer.weight)
    return 2 * size**3 / sorted(timed(product, rows)[0] for product in products for _ in range(12))[3]


def encoder_operations(config, lengths):
    """What a ModernBERT cannot avoid: its linear layers, and attention within each layer's reach."""
    width, local = config.hidden_size, config.layer_types.count("sliding_attention")
    linear = 2 * width * (4 * width + 3 * config.intermediate_size) * config.num_hidden_layers
    return sum(
        length * (linear + 4 * width * (local * min(length, 2 * config.sliding_window + 1)))
        + length * 4 * width * (config.num_hidden_layers - local) * length
        for length in lengths
    )
