"""Vectors as a model's makers define them, against sentence-transformers."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from cachedsum.base.errors import InputError
from cachedsum.encoder.encoder import Encoder
from cachedsum.encoder.language_model import LanguageModel, resolve_pooling, resolve_revision
from tests.helpers import SMALL_BERT, SMALL_MODERNBERT

PASSAGES = [["pH"], ["Heart rate", "Infusion of Norepinephrine started"], [f"Lactate {level}" for level in range(30)]]


def as_defined(name):
    revision = resolve_revision(str(name), None)
    return LanguageModel(str(name), revision, "float32", resolve_pooling(str(name), revision))


def assert_agrees(name):
    expected = SentenceTransformer(str(name), device="cpu", model_kwargs={"dtype": torch.float32})
    expected = expected.encode_document(["; ".join(phrases) for phrases in PASSAGES])
    np.testing.assert_allclose(Encoder.load(as_defined(name), "cpu").encode(PASSAGES), expected, atol=1e-4)


@pytest.mark.parametrize(("name", "pooling"), [(SMALL_BERT, "mean, normalised"), (SMALL_MODERNBERT, "cls")])
def test_published_models_agree(name, pooling):
    assert as_defined(name).pooling.startswith(pooling)
    assert_agrees(name)


@pytest.mark.parametrize(("base", "mode"), [("distilbert/distilgpt2", "lasttoken"), (SMALL_BERT, "mean")])
def test_a_last_token_a_prompt_and_a_dense_layer_agree(tmp_path, base, mode):
    torch.manual_seed(0)
    tokens = modules.Transformer(base)
    tokens.tokenizer.pad_token = tokens.tokenizer.pad_token or tokens.tokenizer.eos_token
    width = tokens.auto_model.config.hidden_size
    parts = [
        tokens,
        modules.Pooling(width, mode, include_prompt=mode != "mean"),
        modules.Dense(width, 8),
        modules.Normalize(),
    ]
    SentenceTransformer(modules=parts, prompts={"query": "Find: ", "document": "A record: "}).save(str(tmp_path))
    assert_agrees(tmp_path)
    assert not Encoder.load(as_defined(tmp_path), "cpu").model.config.use_cache


def test_a_model_without_such_files_keeps_the_mean_and_an_unknown_pooling_is_refused(tmp_path):
    folder = shutil.copytree(as_defined(SMALL_BERT).folder(), tmp_path / "model")
    (folder / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode_max_tokens": True}))
    with pytest.raises(InputError, match="pools by max_tokens"):
        as_defined(folder)
    (folder / "modules.json").unlink()
    model = as_defined(folder)
    assert model.key == LanguageModel("", model.revision, "float32").key
    tokens = transformers.AutoTokenizer.from_pretrained(folder)("pH", return_tensors="pt")
    expected = transformers.AutoModel.from_pretrained(folder)(**tokens).last_hidden_state.mean(1).detach()
    np.testing.assert_allclose(Encoder.load(model, "cpu").encode([["pH"]]), expected, atol=1e-4)
