import numpy as np
import pytest

from cachedsum.base.errors import CachedsumError, DamagedFileError
from cachedsum.base.storage import Location
from cachedsum.data.windows import Window
from cachedsum.encoder.encoder import Encoder
from cachedsum.encoder.language_model import LanguageModel
from cachedsum.encoder.passages import KEY
from cachedsum.runs.costs import encoding_units
from cachedsum.summaries.cache import TextCache
from tests.data.test_windows import slow_history
from tests.helpers import at, prepare, random_records, write_meds
from tests.summaries.making import summarizer


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["text", "pooled"])
def test_summaries_are_those_of_the_windows_descriptions(tmp_path, modernbert, kind):
    events, labels = random_records(1, subjects=9)
    data = prepare(write_meds(tmp_path, events, labels), tmp_path / "cache")
    encoder, cache = Encoder.load(modernbert, "cpu"), TextCache(Location.parse(tmp_path), modernbert)
    passages = summarizer(kind).passages(data, [Window(4, 5, "distant"), Window(4, 5, "recent")])
    for part in (slice(0, 3), slice(3, None)):
        cache.write(passages.keys[part], encoder.encode(passages.texts(part)))

    window = Window(4, 5, "recent")
    summaries = summarizer(kind).summarize({}, data, window, cache.index(passages.keys))
    present = data.cohort.has_window(window)
    assert present.any() and not present.all()
    for (subject, cutoff, _), summary, has_one in zip(sorted(labels), summaries, present, strict=True):
        texts = [f"Code: {row[2][6:]}" for row in slow_history(events, subject, cutoff)[:-4][-5:]]
        assert has_one == bool(texts)
        inputs = [["; ".join(texts)]] if kind == "text" else [[text] for text in texts]
        assert summary == pytest.approx(encoder.encode(inputs).mean(0) if texts else 0 * summary, abs=1e-5)


def test_identical_windows_are_encoded_once(tmp_path):
    codes = np.random.default_rng(0).integers(1_000, size=2_000)
    events = [(subject, at(minute), f"C{code}", None) for subject in range(6) for minute, code in enumerate(codes)]
    data = prepare(
        write_meds(tmp_path, events, [(subject, at(2_000), subject < 3) for subject in range(6)]), tmp_path / "cache"
    )
    grid = [Window(2**n, s, source) for n in range(3, 9) for s in (128, 256, 512) for source in ("recent", "distant")]
    passages = summarizer("text").passages(data, grid)
    assert len(passages) == 21
    units = encoding_units([passages], "cpu", actors=2)
    assert sorted(index for unit in units for index in range(unit.first, unit.stop)) == list(range(21))


@pytest.fixture
def filled(tmp_path):
    cache = TextCache(Location.parse(tmp_path), LanguageModel("model", "revision", "float32"))
    random = np.random.default_rng(0)
    keys = np.frombuffer(random.bytes(15 * 16) + bytes([1] + [0] * 15), KEY)  # numpy strips trailing zero bytes
    vectors = random.normal(size=(16, 768)).astype(np.float32)
    cache.write(keys[:3], vectors[:3])
    cache.write(keys[3:], vectors[3:])
    return cache, keys, vectors


def test_the_cache_returns_what_was_put_in_compactly(filled):
    cache, keys, vectors = filled
    wanted = [15, 0, 7, 0, 2]
    assert np.array_equal(cache.index(keys).vectors(keys[wanted]), vectors[wanted])
    assert cache.index(keys[:3]).stored_bytes / 3 < 3_300


@pytest.mark.parametrize("place", [0.004, 0.5, 0.999, None])
def test_a_damaged_shard_is_dropped(filled, place):
    cache, keys, _ = filled
    sound, file = cache.index(keys), cache.shard_for(keys[:3])
    content = bytearray(file.read_bytes())
    if place:
        content[int(place * len(content))] ^= 0x55
    file.write_bytes(content if place else content[:100])
    if place == 0.5:
        with pytest.raises(DamagedFileError):
            sound.vectors(keys)
    assert cache.index(keys, verify=True).holds(keys).tolist() == [False] * 3 + [True] * 13
    assert not file.exists()


def test_a_summary_that_is_not_finite_is_never_cached(filled):
    cache, keys, vectors = filled
    vectors[1, 5] = np.nan
    with pytest.raises(CachedsumError, match="not finite"):
        cache.write(keys[:2], vectors[:2])
    assert not cache.shard_for(keys[:2]).exists()
