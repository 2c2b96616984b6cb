"""Passages in, vectors out: a language model's last hidden states, pooled."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from cachedsum.base.choices import Precision
from cachedsum.base.errors import CachedsumError, explain
from cachedsum.base.machine import cpu_has_bfloat16
from cachedsum.encoder.language_model import LanguageModel, cannot_load, load_config, load_tokenizer
from cachedsum.encoder.modernbert import MIN_ROWS, PackedModernBert
from cachedsum.encoder.pooling import Pooling
from cachedsum.encoder.tokenizing import Splitter

_BATCH_TOKENS = {"cpu": 1_024, "cuda": 32_768}
_UNSTATED_LIMIT = 512
_PROBE_TOLERANCE = {torch.float32: 1e-3, torch.float16: 2e-2, torch.bfloat16: 3e-2}
_PHRASES = [f"Heart rate {beats} and arterial blood pressure {200 - beats}" for beats in range(60, 90)]
_PROBES = [_PHRASES, _PHRASES[:14], _PHRASES[-6:]]  # for each way in which local attention is computed
# cuDNN's attention, which an H100 would prefer, builds a plan for every length of text.
_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Encoder:
    def __init__(
        self, model: Any, tokenizer: Any, batch_tokens: int | None = None, pooling: Pooling | None = None
    ) -> None:
        self.model, self.pooling = model.eval(), pooling or Pooling()
        model.config.use_cache = False  # a decoder would keep every layer's keys and values
        self._batch_tokens = batch_tokens or _BATCH_TOKENS[model.device.type]
        stated = [
            self.pooling.limit or tokenizer.model_max_length,
            getattr(model.config, "max_position_embeddings", None),
        ]
        positions = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
        if positions is not None and getattr(positions, "padding_idx", None) is not None:  # RoBERTa counts from there
            stated.append(positions.num_embeddings - positions.padding_idx - 1)
        limit = min((size for size in stated if size and size < 1e9), default=_UNSTATED_LIMIT)
        self.splitter = Splitter(tokenizer, limit, self.pooling.prompt, self.pooling.lowers_case)
        can_be_packed = PackedModernBert.supports(model.config) and self.pooling.counts_prompt
        self._packed = PackedModernBert(model, self.pooling.token) if can_be_packed else None
        self.tokens_encoded = 0

    @classmethod
    def load(cls, source: LanguageModel, device: str, batch_tokens: int | None = None) -> "Encoder":
        folder = source.folder()
        try:
            model, tokenizer = _load_weights(folder, source.precision), load_tokenizer(folder)
            pooling = source.read_pooling(folder)
        except Exception as error:
            if explain(error):
                raise
            raise cannot_load(source.name, error) from None
        if source.precision == "bfloat16" and not has_bfloat16(device):
            model.float()  # the weights stay rounded, so the vectors stay close to those of a device that has it
        encoder = cls(model.to(device), tokenizer, batch_tokens, pooling)
        encoder.check_against_library()
        return encoder

    @torch.inference_mode()
    def check_against_library(self) -> None:
        """Guards against a checkpoint, a library release or a GPU kernel that the packed forward does not suit."""
        if self._packed is None:
            return
        probes = [pieces[0] for pieces in self.splitter.split(_PROBES)]
        expected = torch.cat([self._library_sums([probe]) for probe in probes])
        error = float(((self._packed(probes) - expected).norm(dim=1) / expected.norm(dim=1)).max())
        if not error <= _PROBE_TOLERANCE[self.model.dtype]:
            raise CachedsumError(
                f"The fast encoder differs from the library's by {error:.1e} on a probe text, so nothing was encoded. "
                "Try --set resources.precision=float32."
            )

    def encode(self, passages: Sequence[Sequence[str]]) -> np.ndarray:
        """[passages, width] float32. A passage is a run of phrases."""
        return self.encode_tokens(self.splitter.split(passages))

    @torch.inference_mode()
    def encode_tokens(self, passages: list[list[list[int]]]) -> np.ndarray:
        """A passage's pieces weigh as their token counts do."""
        pieces = [piece for passage in passages for piece in passage]
        lengths = np.array([len(piece) for piece in pieces])
        order = np.argsort(-lengths, kind="stable")
        forward = self._packed or self._library_sums
        with sdpa_kernel(_ATTENTION):
            batches = [forward(batch) for batch in self._batches([pieces[index] for index in order])]
        sums = torch.cat(batches).cpu().numpy()[np.argsort(order)]
        self.tokens_encoded += int(lengths.sum())
        firsts = np.cumsum([0] + [len(passage) for passage in passages[:-1]])
        return self.pooling.finish(np.add.reduceat(sums, firsts) / np.add.reduceat(lengths, firsts)[:, None])

    def _batches(self, longest_first: list[list[int]]) -> Iterator[list[list[int]]]:
        # Padding changes the rounding. On a CPU, where small batches cost little, only equal lengths go together.
        equal_only = self._packed is None and self.model.device.type == "cpu"
        batch: list[list[int]] = []
        tokens = 0
        for piece in longest_first:
            cost = len(piece) if self._packed or not batch else len(batch[0])
            if batch and (tokens + cost > self._batch_tokens or (equal_only and len(piece) != len(batch[0]))):
                yield batch
                batch, tokens, cost = [], 0, len(piece)
            batch.append(piece)
            tokens += cost
        yield batch

    def _library_sums(self, sequences: list[list[int]]) -> Tensor:
        """As the packed forward gives them."""
        longest, device = len(sequences[0]), self.model.device
        rows = sequences * math.ceil(MIN_ROWS / (longest * len(sequences)))
        padding = getattr(self.model.config, "pad_token_id", None) or 0
        tokens = torch.tensor([row + [padding] * (longest - len(row)) for row in rows], device=device)
        real = torch.arange(longest, device=device) < torch.tensor([[len(row)] for row in rows], device=device)
        states = self.model(input_ids=tokens, attention_mask=real.long()).last_hidden_state
        position, lengths = torch.arange(longest, device=device), real.sum(1, keepdim=True)
        first = 0 if self.pooling.counts_prompt else self.splitter.prompt_tokens
        pooled = {"mean": real & (position >= first), "cls": position == first, "lasttoken": position == lengths - 1}
        is_pooled = pooled[self.pooling.token].expand_as(real)
        sums = states.float().masked_fill(~is_pooled[..., None], 0).sum(1)
        return (sums * (lengths / is_pooled.sum(1, keepdim=True).clamp(min=1)))[: len(sequences)]


def has_bfloat16(device: str) -> bool:
    return torch.cuda.get_device_capability() >= (8, 0) if device == "cuda" else cpu_has_bfloat16()


def _load_weights(folder: Path, precision: Precision) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model, loading = transformers.AutoModel.from_pretrained(
        folder,
        config=load_config(folder),
        dtype=getattr(torch, precision),
        trust_remote_code=False,
        output_loading_info=True,
    )
    # The library fills missing weights with random numbers. Only those that are never used may be missing.
    missing = sorted(name for name in loading["missing_keys"] if not name.startswith(("pooler.", "decoder.")))
    if missing:
        raise ValueError(f"its files lack {len(missing)} weights, such as {missing[0]}")
    return model.get_encoder() if model.config.is_encoder_decoder else model
