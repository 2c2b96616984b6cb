"""What an earlier release stored still opens, and gives the same numbers. `released/make.py` made the archive."""

import json

import pandas as pd
import pytest

import analysis
import cachedsum

BUNDLES = ["outcome-pooled", "outcome-stats", "outcome-learned", "amount-stats"]


def assert_predicts_as_before(released, bundle, name, threshold=0.5):
    cachedsum.predict(bundle, released / "meds", released / f"{name.split('-')[0]}.csv", released / "now.parquet")
    before, now = pd.read_parquet(released / f"predicted/{name}.parquet"), pd.read_parquet(released / "now.parquet")
    if "predicted_boolean_value" in before:
        before["predicted_boolean_value"] = before.predicted_boolean_probability >= threshold
    pd.testing.assert_frame_equal(now.drop(columns="source_id"), before, atol=1e-5, rtol=1e-6)
    ids = pd.read_parquet(released / "meds/metadata/subject_id_map.parquet").set_index("subject_id").source_id
    assert now.source_id.tolist() == ids[now.subject_id].tolist()


def test_the_run_opens_and_reports(released):
    assert cachedsum.status(released / "run").complete
    now, before = analysis.comparisons(released / "run"), pd.read_parquet(released / "comparisons.parquet")
    pd.testing.assert_frame_equal(now[now.a != "chosen"].reset_index(drop=True), before)
    with open(cachedsum.report(released / "run")) as page:
        assert "Run the sweep again for the full audit" in page.read()


def test_running_it_again_trains_and_encodes_nothing(released, one_ray):
    def written():
        patterns = "run/trials/*/*", "run/predictions/*", "cache/summaries-v1/*/*.parquet", "cache/vectors-v1/*/*.npz"
        return {file: file.stat().st_mtime_ns for pattern in patterns for file in released.glob(pattern)}

    before, results = written(), pd.read_parquet(released / "run/results.parquet")
    assert {entry.kind for entry in cachedsum.list_cache(released / "cache")} == {"prepared", "summaries", "vectors"}
    assert cachedsum.run(released / "sweep.yaml", released / "run", quiet=True).result_grid is None
    assert [record["encoded"] for record in cachedsum.encode(released / "sweep.yaml", released / "run").values()] == [
        0
    ] * 3
    assert written() == before
    now = pd.read_parquet(released / "run/results.parquet")
    pd.testing.assert_frame_equal(now[results.columns], results)
    assert now.refresh_hours.isna().equals(now.summarizer.isna()) and not now.refresh_hours.any()


@pytest.mark.parametrize("name", BUNDLES)
def test_a_bundle_predicts_the_same(released, name):
    assert_predicts_as_before(released, released / "bundles" / name, name)


@pytest.mark.parametrize("name", BUNDLES)
def test_the_run_exports_the_same_model(released, name):
    before = json.loads((released / "bundles" / name / "bundle.json").read_text())
    cachedsum.export(released / "run", released / "bundle", before["trial"]["trial_id"])
    threshold = json.loads((released / "bundle/bundle.json").read_text()).get("threshold")
    assert_predicts_as_before(released, released / "bundle", name, threshold)
    if name == "amount-stats":  # the median of the labels is one of them
        labels, now = (
            pd.read_csv(released / "amount.csv").float_value,
            json.loads((released / "bundle/bundle.json").read_text()),
        )
        assert (
            now["label"]["centre"] == round(before["label"]["centre"]) and now["label"]["centre"] not in labels.tolist()
        )
