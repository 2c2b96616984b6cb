"""Drug names in `text_value`, and notes, from `init` to a served model."""

import json
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import analysis
import cachedsum
from cachedsum.bundle.predictor import Predictor
from tests.helpers import SMALL_BERT, assert_reasons_add_up, at, write_meds

DRUGS = ["Norepinephrine", "Saline", "Insulin", "Heparin", "Propofol", "Cefazolin"]
NOTES = [
    "Resting comfortably, eating well and walking in the hall.",
    "Septic shock, intubated, and rapidly getting worse.",
]


def write_records(root):
    """The outcome follows from a note that no two subjects share, and from norepinephrine."""
    random, events, labels = np.random.default_rng(0), [], []
    for subject in range(300):
        drugs, is_grave = random.choice(DRUGS, 2, replace=False), random.random() < 0.4
        note = f"{NOTES[is_grave]} Seen in bed {subject} by the night team. " * (150 if subject == 2 else 1)
        events += [(subject, at(0), "NOTE", None, note), (subject, at(1), "INFUSION", 2.0, f"Trial drug no{subject}")]
        events += [(subject, at(2 + turn), "INFUSION", 1.0, str(drug)) for turn, drug in enumerate([*drugs] * 2)]
        events += [(subject, at(60 * hour), "HR", random.integers(60, 99), None) for hour in range(1, 9)]
        risk = 0.03 + 0.75 * is_grave + 0.2 * ("Norepinephrine" in drugs)
        labels.append((subject, at(600), bool(random.random() < risk)))
    write_meds(root, [event[:4] for event in events], labels)
    table = pd.read_parquet(root / "data/0.parquet").assign(text_value=[event[4] for event in events])
    table.to_parquet(root / "data/0.parquet")


@pytest.fixture(scope="module")
def home(tmp_path_factory, one_ray):
    home = tmp_path_factory.mktemp("words")
    write_records(home / "meds")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("platformdirs.user_cache_dir", lambda name: str(home / "cache"))
        sweep = cachedsum.init(home / "meds", home / "meds/labels", home / "sweep.yaml", quiet=True)
    summarizers = {
        "ward": {"kind": "live", "with": "known"},
        "known": {"kind": "pooled", "model": SMALL_BERT},
        "notes": {"kind": "live", "with": ["words", "numbers"]},
        "words": {"kind": "pooled", "model": SMALL_BERT, "free_text": True, "refresh": "4h"},
        "numbers": {"kind": "stats", "S": 4},
    }
    changes = {"summarizers": summarizers, "grid": {"N": 2, "integration": "direct", "seed": 0}, "oracle": None}
    changes |= {"folds": None, "cache": home / "cache", "training.max_epochs": 1, "resources.precision": "float32"}
    assert cachedsum.run(sweep, home / "run", changes | {"model.width": 8}, quiet=True).status.complete
    return home


def exported(home, name):
    run = analysis.load(home / "run")
    [trial] = run.select(arm="cached", summarizer=name).trial_id
    return Path(cachedsum.export(home / "run", home / name, trial, quiet=True)), run.predictions(trial)


def events_of(home, subject):
    rows = pd.read_parquet(home / "meds/data").query(f"subject_id == {subject}")
    return rows[["time", "code", "numeric_value", "text_value"]].to_numpy().tolist()


def test_init_refines_the_infusions_adds_a_language_model_and_says_why(home):
    sweep = cachedsum.load_sweep(home / "sweep.yaml")
    assert sweep.refine == ["INFUSION"] and sweep.parts_of("recommended")["words"].free_text
    assert "100% of the subjects have words in text_value" in (home / "sweep.yaml").read_text()


def test_the_report_says_what_each_part_adds(home):
    controls = analysis.Findings(home / "run").controls.query("summarizer == 'notes'").set_index("against")
    assert controls.verdict["the same model without words"] == "better"
    assert controls.estimate["the same model without words"] > 0.1 > controls.estimate["the same model without numbers"]
    assert "In notes, adding words to the rest gives +" in (home / "run/report/index.html").read_text()


def test_a_live_mean_of_descriptions_is_served_as_it_was_measured(home):
    bundle, expected = exported(home, "ward")
    predictor = Predictor(bundle)
    for row in expected[:20].itertuples():
        patient = predictor.follow()
        for event in events_of(home, row.subject_id):
            patient = predictor.follow(patient.save())
            patient.add(*event)
        risk = patient.predict(row.prediction_time)
        assert risk == pytest.approx(row.predicted_boolean_probability, abs=1e-5)
        assert risk.flagged == row.predicted_boolean_value
    assert "INFUSION = norepinephrine" in predictor.runtime.tokens
    assert "is passed over" in (bundle / "MODEL_CARD.md").read_text()
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'cachedsum']))\nimport predictor; predictor.Predictor()"
    )
    subprocess.run([sys.executable, "-B", "-c", script], cwd=bundle, check=True)


def test_notes_reach_the_served_model_and_stay_out_of_every_file(home, tmp_path):
    bundle, expected = exported(home, "notes")
    arguments = bundle, home / "meds", home / "meds/labels"
    cachedsum.predict(*arguments, tmp_path / "out.parquet", split="held_out", explain=True, quiet=True)
    actual = pd.read_parquet(tmp_path / "out.parquet")
    assert_reasons_add_up(actual)
    pd.testing.assert_frame_equal(actual[expected.columns], expected, atol=1e-4)
    assert actual.reasons.map(lambda reasons: reasons[0]["reason"]).mode()[0] == "The summary “words”"

    cachedsum.summarize(*arguments, tmp_path / "summaries.parquet", split="held_out", quiet=True)
    summary, predictor = pd.read_parquet(tmp_path / "summaries.parquet").iloc[1].to_dict(), Predictor(bundle)
    events, now = events_of(home, summary["subject_id"]), summary["prediction_time"]
    assert predictor.predict(summary, events, now) == pytest.approx(expected.iloc[1, -1], abs=1e-4)
    with pytest.raises(ValueError, match="one prediction_time alone"):
        predictor.predict(summary, events, now + timedelta(hours=1))

    for file in [*bundle.iterdir(), *(home / "run/report").rglob("*.*"), home / "sweep.yaml"]:
        assert not any(text in file.read_bytes().lower() for text in (b"night team", b"trial drug"))
    assert json.loads((bundle / "bundle.json").read_text())["summarizer"]["pooling"].startswith("mean, normalised")


@pytest.mark.parametrize(
    ("summarizers", "message"),
    [
        ({"a": {"kind": "live", "with": "b"}}, "names `b`, which is no summarizer"),
        ({"a": {"kind": "live", "with": "a"}}, "`a` cannot be a part"),
        ({"a": {"kind": "stats", "with": "b"}}, "does not apply to `kind: stats`"),
        ({"a": {"kind": "live", "with": "b"}, "b": {"kind": "stats", "S": [1, 2]}}, "at most one value"),
        (
            {"a": {"kind": "live", "with": "b", "refresh": "1d"}, "b": {"kind": "stats"}},
            "give the schedule to its parts",
        ),
    ],
)
def test_what_cannot_be_joined_is_refused(summarizers, message):
    with pytest.raises(cachedsum.InputError, match=message):
        cachedsum.load_sweep("demo", {"summarizers": summarizers})


def test_another_hospitals_codes_and_units_are_matched_and_applied(home, tmp_path):
    """It has other names for two codes, and counts the pulse per second, which the user has to see."""
    bundle = home / "ward" if (home / "ward").exists() else exported(home, "ward")[0]
    expected = analysis.load(home / "run").predictions(Predictor(bundle).about["trial"]["trial_id"])
    events = pd.read_parquet(home / "meds/data").replace({"code": {"HR": "hr", "INFUSION": "=INFUSIONS"}})
    events.loc[events.code == "hr", "numeric_value"] /= 60
    (tmp_path / "meds/data").mkdir(parents=True)
    events.to_parquet(tmp_path / "meds/data/0.parquet")
    expected.iloc[:, :3].to_parquet(tmp_path / "rows.parquet")
    arguments = bundle, tmp_path / "meds", tmp_path / "rows.parquet", tmp_path / "out.parquet"
    with pytest.raises(cachedsum.InputError, match="`cachedsum match` proposes"):
        cachedsum.predict(*arguments)

    cachedsum.match(bundle, tmp_path / "meds", tmp_path / "codes.csv", refine="=INFUSIONS", quiet=True)
    table = pd.read_csv(tmp_path / "codes.csv", index_col="code")
    assert table.known_code["'=INFUSIONS = saline"] == "INFUSION = saline" and "trial" not in table.to_csv()
    assert table.note["hr"] == "no match" and table.runners_up["hr"]
    table.loc["hr", ["known_code", "multiply"]] = "HR", 60
    table.to_csv(tmp_path / "codes.csv", sep=";")
    cachedsum.predict(*arguments, codes=tmp_path / "codes.csv", quiet=True)
    pd.testing.assert_frame_equal(pd.read_parquet(arguments[-1]), expected, atol=1e-3)
    with pytest.raises(cachedsum.InputError, match="may hold your review"):
        cachedsum.match(bundle, tmp_path / "meds", tmp_path / "codes.csv")
