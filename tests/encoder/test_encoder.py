"""The encoder against the library's own forward pass, on real weights."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

from cachedsum.base.errors import CachedsumError, InputError
from cachedsum.encoder.attention import BlockKernels
from cachedsum.encoder.encoder import Encoder
from cachedsum.encoder.language_model import LanguageModel, load_tokenizer, resolve_revision
from cachedsum.encoder.tokenizing import Splitter
from tests.helpers import SMALL_BERT, SMALL_MODERNBERT

pytestmark = pytest.mark.slow  # each loads a real language model

PHRASES = ["Heart rate (bpm)", "Infusion of propofol started", "pH", "Glucose [Mass/volume] in Serum (mg/dL)", "Größe"]


def passage(length, seed=0):
    return [PHRASES[index] for index in np.random.default_rng(seed).integers(len(PHRASES), size=length)]


def model_named(name, precision="float32"):
    return LanguageModel(str(name), resolve_revision(str(name), None), precision)


@pytest.fixture(scope="module", params=[SMALL_MODERNBERT, SMALL_BERT])
def encoder(request):
    return Encoder.load(model_named(request.param), "cpu")


@torch.no_grad()
def library_mean(encoder, pieces):
    states = [encoder.model(input_ids=torch.tensor([piece])).last_hidden_state[0] for piece in pieces]
    return torch.cat(states).mean(0).numpy()


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def test_vectors_equal_the_librarys_whatever_they_are_batched_with(encoder):
    passages = [["pH"], ["pH"], *(passage(length, length) for length in (1, 3, 9, 20, 30, 30, 60, 150))]
    together = encoder.encode(passages)
    for vector, phrases, pieces in zip(together, passages, encoder.splitter.split(passages), strict=True):
        assert relative_error(vector, library_mean(encoder, pieces)) < 1e-4
        assert np.array_equal(vector, encoder.encode([phrases])[0])


@pytest.mark.parametrize("length", [64, 65, 66, 67, 159, 160, 161, 192, 193])
def test_the_edges_of_the_local_window(encoder, length):
    pieces = [np.random.default_rng(length).integers(1_000, 20_000, length).tolist()]
    assert relative_error(encoder.encode_tokens([pieces])[0], library_mean(encoder, pieces)) < 1e-4


def test_padded_batches_as_on_a_gpu(encoder):
    pieces = [split[0] for split in encoder.splitter.split([passage(12), passage(2)])]
    with torch.no_grad():
        short = encoder._library_sums(pieces)[1].numpy() / len(pieces[1])
    assert relative_error(short, library_mean(encoder, pieces[1:])) < 1e-4


@pytest.mark.parametrize("name", [SMALL_MODERNBERT, SMALL_BERT])
def test_long_text_is_split_between_events_and_never_dropped(name):
    tokenizer = load_tokenizer(model_named(name).folder())
    phrases = [f"event number {number} was here" for number in range(50)]
    pieces = Splitter(tokenizer, 40).split([phrases])[0]
    assert all(30 < len(piece) <= 40 for piece in pieces[:-1])
    decoded = "; ".join(tokenizer.batch_decode(pieces, skip_special_tokens=True))
    assert decoded.replace(" ;", ";") == "; ".join(phrases)  # BERT decodes punctuation as a word of its own

    pieces = Splitter(tokenizer, 40).split([[" ".join(phrases)]])[0]
    assert max(map(len, pieces)) <= 40
    assert " ".join(tokenizer.batch_decode(pieces, skip_special_tokens=True)).split() == " ".join(phrases).split()

    [[tokens]] = Splitter(tokenizer, 40).split([["a [SEP] b"]])
    assert tokens.count(tokenizer.sep_token_id) == 1


def test_a_roberta_is_given_no_more_tokens_than_it_has_positions():
    shape = {"hidden_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1, "max_position_embeddings": 34}
    model = transformers.RobertaModel(transformers.RobertaConfig(**shape))
    encoder = Encoder(model, load_tokenizer(model_named(SMALL_BERT).folder()))
    assert encoder.splitter.limit == 32 and encoder.encode([["a"] * 99]).shape == (1, 8)


def test_bfloat16_is_close_and_cached_apart(modernbert, monkeypatch):
    halved = model_named(SMALL_MODERNBERT, "bfloat16")
    passages = [["pH"], passage(25), passage(25), passage(120)]
    encoder, exact = Encoder.load(halved, "cpu"), Encoder.load(modernbert, "cpu").encode(passages)
    vectors = encoder.encode(passages)
    assert max(map(relative_error, vectors, exact)) < 2e-2 and halved.key != modernbert.key
    assert np.array_equal(vectors, np.concatenate([encoder.encode([phrases]) for phrases in passages]))

    monkeypatch.setattr("cachedsum.encoder.encoder.cpu_has_bfloat16", lambda: False)
    without_instructions = Encoder.load(halved, "cpu")
    assert without_instructions.model.dtype == torch.float32
    assert max(map(relative_error, without_instructions.encode(passages), vectors)) < 2e-2


def test_a_fast_forward_that_disagrees_is_caught_at_start(modernbert, monkeypatch):
    monkeypatch.setattr("cachedsum.encoder.modernbert._rotate", lambda heads, rotation: heads)
    with pytest.raises(CachedsumError, match="differs from the library's"):
        Encoder.load(modernbert, "cpu")


@pytest.mark.parametrize("reach", [32, 9_999], ids=["half the window", "no window"])
def test_so_is_a_wrong_window_in_bfloat16(modernbert, monkeypatch, reach):
    start = BlockKernels.__init__
    monkeypatch.setattr(BlockKernels, "__init__", lambda self, lengths, _, like: start(self, lengths, reach, like))
    monkeypatch.setattr("cachedsum.encoder.encoder.has_bfloat16", lambda device: True)
    with pytest.raises(CachedsumError, match="differs from the library's"):
        Encoder.load(replace(modernbert, precision="bfloat16"), "cpu")


@pytest.mark.parametrize("keeps_class", [True, False])
def test_an_older_checkpoint_without_a_model_type_loads(tmp_path, keeps_class):
    folder = shutil.copytree(model_named(SMALL_BERT).folder(), tmp_path / "model")
    expected = Encoder.load(model_named(folder), "cpu").encode([PHRASES])
    config = json.loads((folder / "config.json").read_text())
    lacking = {"model_type"} if keeps_class else {"model_type", "architectures"}
    (folder / "config.json").write_text(json.dumps({key: config[key] for key in config.keys() - lacking}))
    (folder / "tokenizer_config.json").unlink()
    assert np.array_equal(Encoder.load(model_named(folder), "cpu").encode([PHRASES]), expected)


def test_a_local_folder_is_known_by_its_content(tmp_path):
    folder = shutil.copytree(model_named(SMALL_BERT).folder(), tmp_path / "model")
    before = model_named(folder)
    assert model_named(shutil.copytree(folder, tmp_path / "copy")).key == before.key

    weights = safetensors.torch.load_file(folder / "model.safetensors")
    del weights["encoder.layer.0.output.dense.weight"]
    safetensors.torch.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    with pytest.raises(InputError, match="changed during the run"):
        Encoder.load(before, "cpu")
    with pytest.raises(InputError, match="lack 1 weights"):
        Encoder.load(model_named(folder), "cpu")

    for name in ("tokenizer.json", "vocab.txt"):
        (folder / name).unlink()
    with pytest.raises(InputError, match="cannot be loaded"):
        model_named(folder)
