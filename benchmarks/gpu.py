"""The GPU tests, then the GPU benchmarks. Needs neither Ray nor a network: the weights are random.

python -m benchmarks.gpu
"""

import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks import baselines
from benchmarks.inputs import random_modernbert
from benchmarks.measuring import HEADER, Row, encoder_operations, matmul_rate, speed_up, timed
from benchmarks.training import epoch_seconds
from cachedsum.encoder.encoder import Encoder, has_bfloat16

TOKENS_PER_EVENT = 10
TRIALS_PER_CARD = 8
ATTENTION = [], [SDPBackend.CUDNN_ATTENTION]  # the library is timed with whichever is faster


def _library_seconds(model, sequences, batch_tokens, attention):
    with sdpa_kernel([*attention, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        return timed(baselines.encode, model, sequences, batch_tokens)[0]


def encoding_rows(device, dtype, labels=16, sizes=(128, 256, 512), **shape):
    """Per label and S, the grid has 12 windows of which 7 are distinct: `distant` does not depend on N."""
    model, tokenizer = random_modernbert(device, dtype, **shape)
    encoder, random = Encoder(model, tokenizer), np.random.default_rng(0)
    ours = baseline = 0.0
    lengths = []
    for size in sizes:
        sizes = (size * TOKENS_PER_EVENT * random.uniform(0.8, 1.2, (7, labels))).astype(int)
        configurations = [[random.integers(999, size=length).tolist() for length in row] for row in sizes]
        distinct = [[tokens] for sequences in configurations for tokens in sequences]
        encoder.encode_tokens(distinct[:labels])
        ours += timed(encoder.encode_tokens, distinct)[0]
        ways = [(batch_tokens, attention) for batch_tokens in (0, 32_768) for attention in ATTENTION]
        _library_seconds(model, configurations[0][:2], *ways[0])  # to warm up
        best = min(ways, key=lambda way: _library_seconds(model, configurations[0], *way))
        baseline += _library_seconds(model, [tokens for [tokens] in distinct], *best)
        lengths += sizes.ravel().tolist()
    rate = matmul_rate(device, dtype)
    share = encoder_operations(model.config, lengths) / ours / rate
    yield speed_up("Encoding, the same texts", ours, baseline, 3, f", {sum(lengths) / ours:,.0f} tokens/s")
    yield speed_up("Encoding, the paper's grid", ours, baseline * 12 / 7, 5)
    yield Row("Encoding, share of the matmul rate", f"{share:.0%} of {rate / 1e12:.2f} TFLOP/s", "40%", share >= 0.4)


def _epoch_together(barrier, *arguments):
    barrier.wait()
    return epoch_seconds(*arguments)


def training_rows(device, tails=(8, 64, 256), train_rows=6_400, sharing=TRIALS_PER_CARD):
    """The baseline has the card to itself, as under a default Tuner. Our trials share it, as in a sweep."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, context.Pool(sharing, torch.set_num_threads, (1,)) as pool:
        for events in tails:
            plain = epoch_seconds("plain", events, train_rows, device)
            for graphs in (False, True):
                job = manager.Barrier(sharing), "film", events, train_rows, device, graphs
                ours = np.mean(pool.starmap(_epoch_together, [job] * sharing, 1)) / sharing
                yield speed_up(f"Training, N={events}{', CUDA graphs' * graphs}", ours, plain, 5, " per epoch")


def main():
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU.")
    os.environ["TORCH_DISABLE_NATIVE_JIT"] = "1"  # for the tests and trials, as in a sweep's workers
    tests = [sys.executable, "-m", "pytest", "--noconftest", "-k", "cuda", "tests/test_gpu.py"]
    status = subprocess.run(tests, cwd=Path(__file__).parents[1]).returncode
    dtype = torch.bfloat16 if has_bfloat16("cuda") else torch.float32
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {dtype}\n{HEADER}")
    for rows in (encoding_rows("cuda", dtype), training_rows("cuda")):
        for row in rows:
            print(row, flush=True)
    sys.exit(status)


if __name__ == "__main__":
    main()
