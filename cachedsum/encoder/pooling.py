"""How a model's makers turn its tokens into one vector, as the files of sentence-transformers say.

A model without those files, such as the paper's, takes the mean of its last hidden states.
"""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from cachedsum.base.hashing import digest

MEAN = "mean"
Token = Literal["mean", "cls", "lasttoken"]
_TOKENS: dict[str, Token] = {
    "mean": "mean",
    "mean_tokens": "mean",
    "cls": "cls",
    "cls_token": "cls",
    "lasttoken": "lasttoken",
}
_ACTIVATIONS = {"Tanh": np.tanh, "Identity": np.positive}
_DOCUMENT_PROMPTS = ("document", "passage", "corpus")


class _Dense(NamedTuple):
    file: Path
    activation: str

    def apply(self, vectors: np.ndarray) -> np.ndarray:
        from safetensors.torch import load_file

        weights = {name: weight.float().numpy() for name, weight in load_file(self.file).items()}
        return _ACTIVATIONS[self.activation](vectors @ weights["linear.weight"].T + weights.get("linear.bias", 0))


@dataclass(frozen=True)
class Pooling:
    token: Token = "mean"
    prompt: str = ""
    counts_prompt: bool = True
    lowers_case: bool = False
    limit: int | None = None
    """The most tokens that the model was made for."""
    steps: tuple[_Dense | None, ...] = ()
    """After the pooling. None stands for scaling to length 1."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Raises a ValueError for a module that would give other vectors than its makers'."""
        if not (folder / "modules.json").is_file():
            return cls()
        settings: dict[str, Any] = {}
        steps: list[_Dense | None] = []
        for module in _read(folder / "modules.json"):
            kind, place = module["type"].rpartition(".")[2], folder / Path(module["path"]).name
            if kind == "Pooling":
                settings = json.loads((place / "config.json").read_bytes())
            elif kind == "Normalize":
                steps.append(None)
            elif kind == "Dense" and (activation := _activation(place)) in _ACTIVATIONS:
                steps.append(_Dense(place / "model.safetensors", activation))
            elif kind != "Transformer" or module["path"]:
                raise ValueError(f"cachedsum cannot compute its module {kind}")
        modes = settings.get("pooling_mode") or [
            key[13:] for key in settings if key[:13] == "pooling_mode_" and settings[key]
        ]
        modes = [modes] if isinstance(modes, str) else modes or [MEAN]
        if len(modes) > 1 or modes[0] not in _TOKENS:
            raise ValueError(f"it pools by {' and '.join(modes)}, and cachedsum by the mean, first or last token")
        about, reading = (
            _read(folder / "config_sentence_transformers.json"),
            _read(folder / "sentence_bert_config.json"),
        )
        prompts, names = about.get("prompts") or {}, (about.get("default_prompt_name"), *_DOCUMENT_PROMPTS)
        prompt = next((prompts[name] for name in names if name in prompts), "") or ""
        options = settings.get("include_prompt", True) or not prompt, bool(reading.get("do_lower_case"))
        return cls(_TOKENS[modes[0]], prompt, *options, reading.get("max_seq_length"), tuple(steps))

    @property
    def name(self) -> str:
        """Part of the key of its vectors."""
        if self == Pooling():
            return MEAN
        steps = [step and (hashlib.sha256(step.file.read_bytes()).hexdigest(), step.activation) for step in self.steps]
        details = digest(self.prompt, self.counts_prompt, self.lowers_case, self.limit, steps)[:12]
        return f"{self.token}{', normalised' * (None in self.steps)} ({details})"

    def finish(self, vectors: np.ndarray) -> np.ndarray:
        for step in self.steps:
            vectors = (
                step.apply(vectors) if step else vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
            )
        return vectors.astype(np.float32)


def _read(file: Path) -> Any:
    return json.loads(file.read_bytes()) if file.is_file() else {}


def _activation(module: Path) -> str:
    return _read(module / "config.json").get("activation_function", "Tanh").rpartition(".")[2]
