"""Made-up inputs of the real shapes, which need no network, no files and no Ray."""

from typing import NamedTuple

import numpy as np
import tokenizers
import torch
import transformers

from cachedsum.data.cohort import Cohort, Events, TaskData
from cachedsum.model.inputs import Summaries

MIMIC_CODES = 7_000


class PaperSettings(NamedTuple):
    """Stands for a sweep's `model` and `training`, whose own classes need pydantic."""

    width: int = 128
    layers: int = 2
    heads: int = 2
    dropout: float = 0.0
    max_epochs: int = 2
    patience: int = 99
    learning_rate: float = 1e-3
    batch_size: int = 64


def random_task(train_rows, events, shortest=None):
    """Split 80/10/10, with histories of `events` events, or of `shortest` to `events`."""
    random, rows = np.random.default_rng(0), train_rows * 10 // 8
    length = random.integers(shortest or events, events + 1, rows)
    end, index, per_code = np.cumsum(length), np.arange(rows), np.ones(MIMIC_CODES)
    split = np.searchsorted([train_rows, (train_rows + rows) // 2], index, "right")
    value = np.where(random.random(end[-1]) < 0.5, random.standard_normal(end[-1]), np.nan).astype(np.float32)
    code = random.integers(MIMIC_CODES, size=end[-1], dtype=np.int32)
    label = np.nan_to_num(value[end - 1]) > 0
    codes = [f"code {number}" for number in range(MIMIC_CODES)]
    cohort = Cohort(
        "", codes, index, index, label, split, length, end - length, end, np.ones((3, MIMIC_CODES)), *[per_code] * 3
    )
    return TaskData(cohort, Events(code, random.random(end[-1], np.float32), value), codes)


def random_summaries(data, width=768):
    vectors = np.random.default_rng(0).standard_normal((len(data.cohort.label), width), np.float32)
    return Summaries.standardised(vectors, np.ones(len(vectors), bool), data.cohort.split)


def random_modernbert(device, dtype, **changes):
    """ModernBERT-base with random weights, and a tokenizer that makes one token of each word."""
    torch.manual_seed(0)
    config = transformers.ModernBertConfig(**changes)
    model = transformers.AutoModel.from_config(config, dtype=dtype, attn_implementation="sdpa").to(device).eval()
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0} | {str(n): n for n in range(1, 999)}, "?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return model, transformers.PreTrainedTokenizerFast(tokenizer_object=words)
