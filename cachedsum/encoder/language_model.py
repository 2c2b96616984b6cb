"""Which language model, exactly: finding its files and pinning its weights."""

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cachedsum.base.choices import Precision
from cachedsum.base.errors import InputError, explain
from cachedsum.base.hashing import digest
from cachedsum.encoder.pooling import MEAN, Pooling

ENCODING_VERSION = 1
"""Raise it with any change to how text becomes a vector, so that older vectors are not reused."""

_SUPPORT_FILES = ["*.json", "*.txt", "*.model"]
_SAFETENSORS, _PYTORCH_WEIGHTS = "model*.safetensors", "pytorch_model*.bin"


@dataclass(frozen=True)
class LanguageModel:
    name: str
    """A name on the Hugging Face Hub, or an absolute folder."""
    revision: str
    """The Hub's commit, or a hash of the folder's files."""
    precision: Precision
    pooling: str = MEAN
    """A `Pooling.name`. The first release took the mean of every model, and its runs and bundles still do."""

    @property
    def key(self) -> str:
        return digest(ENCODING_VERSION, self.pooling, self.revision, self.precision)

    def read_pooling(self, folder: Path) -> Pooling:
        pooling = Pooling() if self.pooling == MEAN else Pooling.read(folder)
        if pooling.name != self.pooling:
            raise ValueError("its pooling is not the one that the sweep was run with")
        return pooling

    def folder(self) -> Path:
        """The model's files on this machine, which are downloaded if need be."""
        if not is_folder(self.name):
            return _download(self.name, self.revision)
        if _hash_folder(Path(self.name)) != self.revision:
            raise InputError(f"The model in {self.name} changed during the run, or differs between nodes.")
        return Path(self.name)


def is_folder(name: str) -> bool:
    return os.path.isabs(name)


def cannot_load(name: str, cause: object) -> InputError:
    reason = (str(cause).strip().splitlines() or [type(cause).__name__])[0].rstrip(". ")
    return InputError(
        f"The model {name} cannot be loaded: {reason:.300}. Check its name, your access to the Hugging Face Hub "
        "(`hf auth login` for a gated model), or give a local folder that holds its config, tokenizer and weights."
    )


def resolve_revision(name: str, revision: str | None) -> str:
    """The revision that `name` stands for now, after checking that its files can be opened."""
    from safetensors import safe_open

    folder = Path(name) if is_folder(name) else _download(name, revision)
    resolved = _hash_folder(folder) if is_folder(name) else folder.name
    try:
        load_tokenizer(folder)
        for file in folder.glob(_SAFETENSORS):
            with safe_open(file, "numpy"):
                pass
    except Exception as error:
        raise cannot_load(name, error) from None
    return resolved


def resolve_pooling(name: str, revision: str) -> str:
    try:
        return Pooling.read(Path(name) if is_folder(name) else _download(name, revision)).name
    except (ValueError, KeyError, OSError) as error:
        raise cannot_load(name, error) from None


def load_config(folder: Path) -> Any:
    from transformers import CONFIG_MAPPING, AutoConfig, PretrainedConfig

    stored, _ = PretrainedConfig.get_config_dict(folder)
    if "model_type" in stored:
        return AutoConfig.from_pretrained(folder, trust_remote_code=False)
    # Older checkpoints name only their class, and the oldest are all BERT. Wrong weights are noticed when they load.
    architecture = (stored.get("architectures") or ["BertModel"])[0]
    return CONFIG_MAPPING[re.split("For|Model|LMHead", architecture)[0].lower()].from_pretrained(folder)


def load_tokenizer(folder: Path) -> Any:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(
        folder, config=load_config(folder), trust_remote_code=False, split_special_tokens=True
    )
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # what the library builds when the files are missing
        raise ValueError("it has no tokenizer files")
    return tokenizer


def _weights(folder: Path) -> list[Path]:
    return sorted(folder.glob(_SAFETENSORS)) or sorted(folder.glob(_PYTORCH_WEIGHTS))


def _hash_folder(folder: Path) -> str:
    if not _weights(folder):
        raise cannot_load(str(folder), "it holds no weights" if folder.is_dir() else "there is no such folder")
    hashes = {}
    for file in [*_weights(folder), *(file for pattern in _SUPPORT_FILES for file in folder.glob(pattern))]:
        with file.open("rb") as content:
            hashes[file.name] = hashlib.file_digest(content, "sha256").hexdigest()
    return digest(hashes)


def _download(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    disable_progress_bars()
    try:
        for weights in (_SAFETENSORS, _PYTORCH_WEIGHTS):
            patterns = [*_SUPPORT_FILES, weights, "[0-9]_*/model.safetensors"]
            others = "[!0-9]*/*"  # folders, but for those of the pooling's modules
            folder = Path(snapshot_download(name, revision=revision, allow_patterns=patterns, ignore_patterns=others))
            if _weights(folder):
                return folder
    except Exception as error:
        if explain(error):
            raise
        raise cannot_load(name, getattr(error, "server_message", None) or error) from None
    raise cannot_load(name, "it has no PyTorch weights")
