"""What meds_etl makes of a small, made-up OMOP CDM."""

import os
import shutil
import subprocess

import pandas as pd
import pytest

from cachedsum.base.storage import Location
from cachedsum.data.descriptions import Glossary
from cachedsum.data.meds import Dataset
from tests.helpers import prepare

CONCEPTS = {
    8532: ("Gender", "F", "FEMALE"),
    9201: ("Visit", "IP", "Inpatient Visit"),
    3027018: ("LOINC", "8867-4", "Heart rate"),
    201826: ("SNOMED", "44054006", "Type 2 diabetes mellitus"),
    2_000_000_001: ("Ward", "falls", "Risk of falls"),
}


def write_cdm(folder):
    people = {"person_id": range(1, 61)}
    concepts = pd.DataFrame([(number, *rest) for number, rest in CONCEPTS.items()])
    concepts.columns = ["concept_id", "vocabulary_id", "concept_code", "concept_name"]
    born = {"year_of_birth": 1950, "month_of_birth": 2, "day_of_birth": 3, "birth_datetime": "1950-02-03 00:00:00"}
    measured = {"measurement_datetime": "2024-01-01 10:00:00", "value_source_value": "80", "value_as_concept_id": 0}
    measured["measurement_source_value"] = "pulse"
    tables = {
        "concept": concepts,
        "concept_relationship": {"concept_id_1": [2_000_000_001], "concept_id_2": 201826, "relationship_id": "Maps to"},
        "cdm_source": {"cdm_source_name": ["Made up"], "cdm_release_date": "2024-06-01"},
        "person": people | born | {"gender_concept_id": 8532, "race_concept_id": 0, "ethnicity_concept_id": 0},
        "measurement": people | measured | {"measurement_concept_id": 3027018, "value_as_number": range(61, 121)},
        "condition_occurrence": people
        | {"condition_concept_id": [201826, 2_000_000_001] * 30, "condition_start_date": "2024-01-01"},
    }
    folder.mkdir()
    for name, table in tables.items():
        pd.DataFrame(table).to_csv(folder / f"{name}.csv", index=False)
    labels = people | {"prediction_time": "2024-01-02", "label": [0, 1] * 30}
    pd.DataFrame(labels).rename(columns={"person_id": "subject_id"}).to_csv(folder.parent / "died.csv", index=False)


@pytest.mark.slow
def test_its_output_is_read_and_described(tmp_path):
    if not (converter := os.environ.get("MEDS_ETL_OMOP") or shutil.which("meds_etl_omop")):
        pytest.skip("needs meds_etl_omop on the PATH, or named by MEDS_ETL_OMOP")
    write_cdm(tmp_path / "cdm")
    subprocess.run([converter, tmp_path / "cdm", tmp_path / "meds", "--num_shards", "3"], check=True)
    data = prepare(tmp_path / "meds", tmp_path / "cache", labels=tmp_path / "died.csv")
    glossary = Glossary.load(
        Dataset.open(Location.parse(tmp_path / "meds")), [Location.parse(tmp_path / "cdm/concept.csv")]
    )
    described = glossary.describe(data.cohort.codes).texts
    assert sorted(described) == ["Birth", "FEMALE", "Heart rate", "Risk of falls", "Type 2 diabetes mellitus"]
    assert data.cohort.length.tolist() == [4] * 60
    assert data.raw.value[data.events.code == described.index("Heart rate")].sum() == sum(range(61, 121))
    assert str(data.raw.time.max().view("datetime64[us]")).startswith("2024-01-01T23:59")


def test_athenas_names_keep_their_quotes(tmp_path):
    rows = ["concept_name\tvocabulary_id\tconcept_code", '"Big" needle\tSNOMED\t1', 'Needle, 5"\tSNOMED\t2']
    (tmp_path / "CONCEPT.csv").write_text("\n".join(rows))
    glossary = Glossary(concept_tables=[Location.parse(tmp_path / "CONCEPT.csv")])
    assert glossary.describe(["SNOMED/1", "SNOMED//2"]).texts == ['"Big" needle', 'Needle, 5"']
