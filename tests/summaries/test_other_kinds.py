"""The summarizers without a language model, and phrases with values."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from cachedsum import InputError
from cachedsum.base.storage import Location
from cachedsum.data import synthetic
from cachedsum.data.windows import ENDLESS, Window
from cachedsum.encoder.language_model import LanguageModel
from cachedsum.model.inputs import Summaries
from cachedsum.runs.controls.shuffled import Shuffled
from cachedsum.summaries.values import fit_categories, with_values
from cachedsum.tabular import ensemble, features
from tests.data.test_windows import slow_history
from tests.helpers import at, prepare, random_records, write_meds
from tests.summaries.making import summarizer

WHOLE = Window(4, -1, "recent")


def test_stats_stays_768_wide_with_10_000_codes_and_keeps_static_facts(tmp_path):
    random = np.random.default_rng(0)
    events = [(subject, None, f"SEX//{subject % 2}", None) for subject in range(90)]
    events += [
        (subject, at(minute), f"C{code}", 1.0 * minute)
        for subject in range(90)
        for minute, code in enumerate(random.integers(10_000, size=900))
    ]
    data = prepare(
        write_meds(tmp_path, events, [(subject, at(999), subject < 45) for subject in range(90)]), tmp_path / "cache"
    )
    state, vectors = summarizer("stats").fit(data, Window(8, 256, "recent"), 0)
    names = features.NarrowFeatures.from_state(state).names
    assert vectors.shape == (90, 768) and np.isfinite(vectors).all() and len(set(names)) == 768
    assert (vectors[:, names.index("SEX//1: count")] > 0).tolist() == [False, True] * 45


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("meds")
    synthetic.write_synthetic_cohort(Location.parse(root), 600)
    return prepare(root, root / "cache", depth=(0, ENDLESS))


def with_labels(data, label):
    return replace(data, cohort=replace(data.cohort, label=label))


def test_learned_scores_owe_nothing_to_their_own_labels(data):
    cohort, train = data.cohort, data.cohort.split == 0
    state, vectors = summarizer("learned").fit(data, WHOLE, 0)
    assert roc_auc_score(cohort.label[~train], vectors[~train].mean(axis=1)) > 0.7
    assert np.array_equal(vectors, summarizer("learned").fit(with_labels(data, cohort.label ^ ~train), WHOLE, 0)[1])
    assert not np.array_equal(vectors, summarizer("learned").fit(data, WHOLE, 1)[1])
    served = summarizer("learned").summarize(state, data, WHOLE)
    assert served[~train] == pytest.approx(vectors[~train], abs=1e-6)

    # On labels that are noise, the folds' models have memorised their rows, and the summaries show none of it.
    noise = with_labels(data, np.random.default_rng(0).permutation(cohort.label))
    state, vectors = summarizer("learned").fit(noise, WHOLE, 0)
    scores = [
        roc_auc_score(noise.cohort.label[train], scores_of[train].sum(axis=1))
        for scores_of in (vectors, summarizer("learned").summarize(state, noise, WHOLE))
    ]
    assert scores[0] < 0.6 < 0.7 < scores[1]


def test_folds_and_shuffles_go_by_subject(data):
    cohort = replace(data.cohort, subject_id=np.arange(600) // 3, split=np.arange(600) // 200)
    problem = ensemble.Problem.of(cohort, np.ones(600, bool), 0)
    assert pd.Series(problem.fold).groupby(cohort.subject_id[problem.rows]).nunique().max() == 1
    present = np.arange(600) % 7 > 0
    source = (
        Shuffled().change_summaries(Summaries(np.arange(600)[:, None], present, None, None), cohort, 0).vectors[:, 0]
    )
    assert sorted(source) == list(range(600)) and np.array_equal(cohort.split[source], cohort.split)
    assert np.array_equal(cohort.subject_id[source] != cohort.subject_id, present)


def test_phrases_carry_levels_and_common_texts_only(tmp_path):
    values = np.random.default_rng(0).normal(80, 10, 90)
    events = [
        (subject, at(0), "Pulse", [30, 200][subject] if subject < 2 else value) for subject, value in enumerate(values)
    ]
    events += [(subject, at(1), "Rhythm", None) for subject in range(90)]
    root = write_meds(tmp_path, events, [(subject, at(5), subject < 45) for subject in range(90)])
    texts = ["120/80"] * 90 + ["sinus" if subject > 12 else "seen at home" for subject in range(90)]
    pd.read_parquet(root / "data/0.parquet").assign(text_value=texts).to_parquet(root / "data/0.parquet")
    data = prepare(root, tmp_path / "cache", with_text=True, min_subjects=6)
    phrased = with_values(data, fit_categories(data))
    phrases = [phrased.descriptions[number] for number in phrased.events.code]
    assert phrases[:3] == ["Pulse very low", "Rhythm", "Pulse very high"] and phrases[-1] == "Rhythm: sinus"
    assert 30 < phrases.count("Pulse typical") < 70 and len(set(phrases)) == 7


def custom(folder, body, **options):
    (folder / "mine.py").write_text(
        f"from analysis_helper import SCALE\nclass Mine:\n    def summarize(self, window):\n        {body}\n"
    )
    return summarizer("custom", **{"class": "mine.Mine"}, folder=str(folder), options=options)


def test_a_users_class_travels_with_its_source_and_sees_its_window_alone(tmp_path):
    events, labels = random_records(0)
    data = prepare(write_meds(tmp_path, events, labels), tmp_path / "cache", with_text=True)
    versions = []
    for scale in (1, 2):
        (tmp_path / "analysis_helper.py").write_text(f"SCALE = {scale}")
        versions.append(custom(tmp_path, "return [SCALE * len(window), (window.code == 'CODE//1').sum()]"))
    for name in ("mine.py", "analysis_helper.py"):  # as on a worker
        (tmp_path / name).unlink()
    assert versions[0].key != versions[1].key
    windows = [slow_history(events, subject, cutoff)[:-4][-5:] for subject, cutoff, _ in sorted(labels)]
    for scale, version in enumerate(versions, 1):
        expected = [[scale * len(window), sum(row[2] == "CODE//1" for row in window)] for window in windows]
        assert version.fit(data, Window(4, 5, "recent"), 0)[1].tolist() == expected


@pytest.mark.parametrize(
    ("body", "options", "message"),
    [
        ("return {}[window.code[0]]", {}, "raised KeyError in summarize at mine.py, line 4"),
        ("return [0] * len(window)", {}, "equally long for every window"),
        ("return [1, float('nan')]", {}, "NaN or infinity at index 1"),
        ("return (", {}, "is not valid Python"),
        ("return [1]", {"width": 3}, "TypeError before it was given any data.*takes no arguments"),
    ],
)
def test_a_users_mistake_is_named_without_patient_data(tmp_path, body, options, message):
    data = prepare(write_meds(tmp_path, *random_records(0)), tmp_path / "cache", with_text=True)
    (tmp_path / "analysis_helper.py").write_text("SCALE = 1")
    with pytest.raises(InputError, match=message) as caught:
        custom(tmp_path, body, **options).fit(data, WHOLE, 0)
    assert "CODE//" not in str(caught.value)


def test_a_class_that_changes_while_it_summarises_cannot_be_exported(tmp_path):
    data = prepare(write_meds(tmp_path, *random_records(0)), tmp_path / "cache", with_text=True)
    (tmp_path / "analysis_helper.py").write_text("SCALE = 1")
    assert "attributes" in custom(tmp_path, "return [1]").fit(data, WHOLE, 0)[0]
    assert not custom(tmp_path, "self.last = len(window); return [1]").fit(data, WHOLE, 0)[0]


def test_summaries_depend_neither_on_the_sharding_nor_on_what_comes_later(tmp_path):
    def seen(name, events, shards):
        root = write_meds(tmp_path / name, events, labels, shards)
        for file in root.glob("data/*"):
            table = pd.read_parquet(file)
            table.assign(text_value="level " + (table.numeric_value // 20).map(str)).to_parquet(file)
        data = prepare(root, tmp_path / "cache", depth=(0, ENDLESS), with_text=True)
        phrased = with_values(data, fit_categories(data))
        phrases = [
            phrased.events.code[start:stop].tolist() for start, stop in zip(*data.cohort.locate(WHOLE), strict=True)
        ]
        vectors = [kind.fit(data, WHOLE, 0)[1].tolist() for kind in (summarizer("stats"), summarizer("learned"))]
        return data.cohort.text_fingerprint, phrases, phrased.descriptions, vectors

    events, labels = random_records(2, subjects=90)
    last = {subject: cutoff for subject, cutoff, _ in sorted(labels)}
    changed = [row if row[1] is None or row[1] <= last[row[0]] else (*row[:3], 1e9) for row in events]
    assert seen("whole", events, 1) == seen("sharded", changed, 7)


def test_a_state_can_be_saved_and_loaded_even_if_it_is_empty(tmp_path):
    kind, file = summarizer("stats"), Location.parse(tmp_path / "state.npz")
    kind.save({"codes": np.arange(3)}, file)
    assert kind.load(file)["codes"].tolist() == [0, 1, 2]
    kind.save({}, file)
    assert not any(array.size for array in kind.load(file).values())


@pytest.mark.parametrize("kind", ["text", "pooled", "stats", "learned", "custom"])
def test_a_new_version_of_any_kind_has_a_new_key(monkeypatch, kind):
    made = summarizer(kind, **{"class": "fractions:Fraction"} if kind == "custom" else {})
    made.language_model = LanguageModel("model", "revision", "float32")
    before = made.key
    monkeypatch.setattr(type(made), "version", 2)
    assert made.key != before
