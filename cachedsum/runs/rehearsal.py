"""A few seconds of all that a sweep will ask of a GPU, so that a card which cannot do it is known before any work."""

import shutil
import subprocess
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch

from cachedsum.base.errors import without_patient_data
from cachedsum.base.machine import address_space_limit
from cachedsum.data.label_kinds import Binary
from cachedsum.model.batch import blank_batch
from cachedsum.model.graphs import ReplayedStep
from cachedsum.model.network import Network
from cachedsum.model.training import optimiser_for, train_step

_NETWORK: Any = SimpleNamespace(width=32, layers=2, heads=2, dropout=0.1)
_LANGUAGE_MODEL: dict[str, Any] = {"hidden_size": 128, "num_attention_heads": 2, "num_hidden_layers": 2}
_ROWS, _EVENTS, _SUMMARY_WIDTH, _STEPS = 64, 64, 16, 6


@dataclass(frozen=True)
class Rehearsal:
    problem: str = ""
    """Names the card, the driver and the fix."""
    has_bfloat16: bool = False
    replays_steps: bool = False
    is_exclusive: bool = False
    """Whether the card takes one process at a time."""


def rehearse(device: str) -> Rehearsal:
    card, driver, capability, mode = _card()
    try:
        torch.ones(1, device=device).add(1).item()
        has_bfloat16 = _encode(device)
        return Rehearsal("", has_bfloat16, _train_and_predict(device), mode == "Exclusive_Process")
    except Exception as error:  # no patient data is near, so the message can be shown
        cause = str(error).strip().partition("\n")[0].rstrip(".") or without_patient_data(error)
        return Rehearsal(
            f"Ray has a GPU ({card}, driver {driver}), but PyTorch cannot use it: {cause:.200}. {_fix(capability)}"
        )


def _encode(device: str) -> bool:
    import transformers

    from cachedsum.encoder.encoder import has_bfloat16
    from cachedsum.encoder.modernbert import PackedModernBert

    model = transformers.AutoModel.from_config(transformers.ModernBertConfig(**_LANGUAGE_MODEL)).eval()
    sequences, dtype = [list(range(200)), list(range(9))], torch.bfloat16 if has_bfloat16(device) else torch.float32
    with torch.no_grad():
        expected = PackedModernBert(model)(sequences)
        error = (PackedModernBert(model.to(device, dtype))(sequences).cpu() - expected).norm() / expected.norm()
    if not error < 3e-2:
        raise ArithmeticError(f"its vectors differ from the CPU's by {error:.1e}")
    return dtype == torch.bfloat16


def _train_and_predict(device: str) -> bool:
    with torch.device(device):
        network = Network(_NETWORK, 2, "film", _SUMMARY_WIDTH)
        batch, row = blank_batch(_ROWS, _EVENTS, _SUMMARY_WIDTH), blank_batch(1, 1, _SUMMARY_WIDTH)
        rows, labels = torch.arange(_ROWS * _STEPS), torch.linspace(0, 1, _ROWS * _STEPS)
    optimiser = optimiser_for(network, 1e-3, capturable=device == "cuda")
    step = ReplayedStep(lambda at: train_step(network, optimiser, [(batch, labels[at])], Binary()), optimiser, _ROWS)
    for of_step in rows.split(_ROWS):
        step(of_step)
    if not network.eval()(row).isfinite().all():
        raise ArithmeticError("a prediction is not finite")
    return not step.has_failed


def _card() -> list[str]:
    """Its name, driver, capability and mode, from the driver's own tool, which works where PyTorch does not."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap,compute_mode", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True).stdout if shutil.which(query[0]) else ""
    fields = answer.partition("\n")[0].split(", ")
    return fields if len(fields) == 4 else ["of unknown kind", "not found", "", ""]


def _fix(capability: str) -> str:
    if not torch.version.cuda:
        return f"torch {torch.__version__} is built for CPUs alone: install a CUDA build."
    if address_space_limit():
        return "Lift `ulimit -v`, as CUDA reserves far more address space than it uses."
    built_for = [int(name.partition("_")[2].rstrip("af")) / 10 for name in torch.cuda.get_arch_list()]
    if built_for and capability.replace(".", "").isdigit() and float(capability) < min(built_for):
        return (
            f"The card has compute capability {capability}, and this torch needs {min(built_for)}: install its build "
            "for an older CUDA, such as 12.6."
        )
    return f"Install an NVIDIA driver for CUDA {torch.version.cuda}, or the torch that is built for your driver."
