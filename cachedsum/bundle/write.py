"""Writing a bundle's files."""

import json
import math

import safetensors.torch
from torch import Tensor

from cachedsum.bundle.format import Bundle
from cachedsum.bundle.graph import to_onnx
from cachedsum.bundle.live_arrays import live_arrays
from cachedsum.bundle.one_file import predictor_source
from cachedsum.bundle.runtime import LIVE_FILE


def write_bundle(bundle: Bundle, card: str) -> None:
    folder, weights, model = bundle.folder, safetensors.torch.load(bundle.read_weights()), bundle.architecture
    about = bundle.about.model_dump(by_alias=True, exclude_unset=True)
    if "centre" in about["label"]:
        about["label"]["centre"] = _round_centre(about["label"]["centre"], about["label"]["spread"], weights)
    about_weights = {"format_version": str(bundle.about.format_version), "model": json.dumps(model.model_dump())}
    reading = bundle.about.trial.integration, bundle.about.events, bundle.about.reads_tail
    (folder / "model.onnx").write_bytes(to_onnx(weights, model, *reading))
    (folder / "weights.safetensors").write_bytes(safetensors.torch.save(weights, about_weights))
    (folder / "predictor.py").write_bytes(predictor_source().encode())
    (folder / "MODEL_CARD.md").write_bytes(card.encode())
    (folder / "vocabulary.json").write_json([code.model_dump() for code in bundle.vocabulary.values()])
    if bundle.summarizer:
        bundle.summarizer.save(bundle.state, folder / "summarizer.npz")
    if bundle.about.is_live:
        (folder / LIVE_FILE).write_arrays(
            live_arrays(bundle.state, {code: entry.token for code, entry in bundle.vocabulary.items()})
        )
    (folder / "bundle.json").write_json(about)  # last, as it marks the bundle as whole


def _round_centre(centre: float, spread: float, weights: dict[str, Tensor]) -> float:
    """A numeric label's centre is its median, and so one patient's value. The weights take up the difference."""
    rounded = round(centre, -math.floor(math.log10(spread)))
    intercept = weights["direct"][0] if "direct" in weights else weights["head.bias"]
    intercept += (centre - rounded) / spread
    return rounded
