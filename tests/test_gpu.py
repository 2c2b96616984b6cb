"""The GPU path. Each test also runs on the CPU, which checks its logic. They need no Ray, network or conftest."""

import subprocess
import sys
import weakref
from functools import partial

import numpy as np
import pytest
import torch

from benchmarks import baselines, gpu
from benchmarks.inputs import PaperSettings, random_modernbert, random_summaries, random_task
from cachedsum.data.label_kinds import Binary
from cachedsum.encoder.attention import BlockKernels, FlashKernels
from cachedsum.encoder.encoder import Encoder, has_bfloat16
from cachedsum.encoder.modernbert import PackedModernBert
from cachedsum.model import graphs, measuring, training
from cachedsum.model.inputs import Inputs
from cachedsum.runs import rehearsal

SMALL = {"hidden_size": 128, "num_attention_heads": 2, "intermediate_size": 192, "num_hidden_layers": 4}
NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
def device(request):
    return request.param


def fit(device, integration, **options):
    data, settings = random_task(300, 12, shortest=2), PaperSettings(width=32)
    inputs = Inputs(data, 8, random_summaries(data, 16) if integration else None, device)
    return training.fit(inputs, settings, settings, integration, 0, **options)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 3e-2)])
def test_packed_sequences_equal_the_librarys(device, dtype, tolerance):
    model, tokenizer = random_modernbert(device, dtype, **SMALL)
    encoder, random = Encoder(model, tokenizer, 32_768), np.random.default_rng(0)
    encoder.check_against_library()
    sequences = [random.integers(999, size=length).tolist() for length in (3, 66, 101, 160, 161, 161, 700, 1_501)]
    actual, expected = (
        encoder.encode_tokens([[sequence] for sequence in sequences]),
        baselines.encode(model, sequences, 0),
    )
    assert (np.linalg.norm(actual - expected, axis=1) < tolerance * np.linalg.norm(expected, axis=1)).all()


@pytest.mark.parametrize("integration", [None, "film", "token", "direct"])
@pytest.mark.parametrize(
    ("device", "cuda_graphs"),
    [("cpu", True), pytest.param("cuda", False, marks=NEEDS_GPU), pytest.param("cuda", True, marks=NEEDS_GPU)],
)
def test_training_equals_plain_steps_on_the_cpu(device, integration, cuda_graphs):
    actual, expected = fit(device, integration, cuda_graphs=cuda_graphs), fit("cpu", integration)
    np.testing.assert_allclose(actual.tuning_prediction, expected.tuning_prediction, atol=2e-3)
    assert actual.history[-1]["train_loss"] == pytest.approx(expected.history[-1]["train_loss"], abs=1e-3)


@NEEDS_GPU
@pytest.mark.parametrize("is_local", [True, False])
def test_cuda_attention_equals_the_cpus(is_local):
    """With random weights attention hardly counts, so a wrong window would not show in a whole forward pass."""
    lengths = [700, 161, 66, 3]
    heads = torch.randn(sum(lengths), 3, 2, 64, generator=torch.manual_seed(0)).bfloat16()
    on_card, exact = heads.cuda(), heads.float()
    if not FlashKernels.suit(on_card):
        pytest.skip("needs an Ampere card or later")
    actual = FlashKernels(lengths, 64, on_card).attend(*on_card.unbind(1), is_local).cpu()
    expected = BlockKernels(lengths, 64, exact).attend(*exact.unbind(1), is_local)
    assert (actual - expected).norm() < 0.01 * expected.norm()


def test_a_trials_graph_is_freed_when_it_ends(monkeypatch):
    captured, capture = weakref.WeakSet(), graphs._capture
    alive = []

    def watched(step, rows):
        captured.add(replay := capture(step, rows))
        return replay

    monkeypatch.setattr(graphs, "_capture", watched)
    fit("cpu", None, cuda_graphs=True, listener=training.Listener(lambda epoch: alive.append(len(captured))))
    assert alive == [1, 1] and not captured


def cannot_capture(step, rows):
    step(rows)
    raise RuntimeError("operation not permitted when stream is capturing")


WRONG_CAPTURES = {
    "fails": cannot_capture,
    "keeps the first rows": lambda step, rows: partial(step, rows.clone()),
    "does nothing": lambda step, rows: lambda: torch.zeros((), device=rows.device),
}


@pytest.mark.parametrize("capture", WRONG_CAPTURES)
def test_a_wrong_replay_is_undone_and_plain_steps_are_taken(monkeypatch, capture):
    expected = fit("cpu", "film", cuda_graphs=True).tuning_prediction
    monkeypatch.setattr(graphs, "_capture", WRONG_CAPTURES[capture])
    assert np.array_equal(fit("cpu", "film", cuda_graphs=True).tuning_prediction, expected)
    assert not rehearsal.rehearse("cpu").replays_steps


def test_the_rehearsal_passes_and_replays_its_steps(device):
    found = rehearsal.rehearse(device)
    assert (found.problem, found.has_bfloat16, found.replays_steps) == ("", has_bfloat16(device), True)


@pytest.mark.parametrize(
    ("capability", "fix"), [("7.0", "needs 7.5: install its build for an older CUDA"), ("9.0", "driver for CUDA 13.0")]
)
def test_a_failed_rehearsal_names_the_card_the_driver_and_the_fix(tmp_path, monkeypatch, capability, fix):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho 'Some Card, 535.1, {capability}, Default'")
    (tmp_path / "nvidia-smi").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("torch.version.cuda", "13.0")
    monkeypatch.setattr("torch.cuda.get_arch_list", lambda: ["sm_75", "sm_90a", "sm_120", "compute_120"])
    problem = rehearsal.rehearse("meta").problem  # a device on which nothing can be computed
    assert "Some Card, driver 535.1" in problem and fix in problem


@NEEDS_GPU
def test_cuda_encoding_never_waits_for_the_card_inside_a_batch():
    forward = PackedModernBert(random_modernbert("cuda", torch.bfloat16, **SMALL)[0])
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.inference_mode():
            sums = forward([[1] * 700, [2] * 9])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert sums.isfinite().all()


@NEEDS_GPU
def test_a_cuda_epoch_never_waits_for_the_card():
    steps = []

    def on_step():  # from an epoch's first step to its last, any wait is an error
        steps.append(None)
        torch.cuda.set_sync_debug_mode("error" if len(steps) % 5 else "default")

    try:
        fit("cuda", "film", listener=training.Listener(on_step=on_step))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(steps) == 10


def test_step_memory_grows_with_the_tail(device):
    small, large = (
        measuring.step_memory_mb(PaperSettings(), 50, "film", 16, (8, n), device, Binary()) for n in (8, 256)
    )
    assert 0 < 2 * small < large


def test_the_gpu_benchmarks_run_at_a_toy_size():
    rows = [*gpu.encoding_rows("cpu", torch.float32, 1, [8], **SMALL), *gpu.training_rows("cpu", [4], 128, 1)]
    assert [row.stage.split(",")[0] for row in rows] == ["Encoding"] * 3 + ["Training"] * 2


def test_a_gpu_host_needs_no_ray_and_no_pydantic():
    script = "import sys; sys.modules.update(ray=None, pydantic=None, platformdirs=None); import benchmarks.gpu"
    script += ", cachedsum.runs.rehearsal"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
