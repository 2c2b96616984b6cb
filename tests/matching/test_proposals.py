"""Matching codes by name and value, with the real language model."""

import numpy as np
import pytest

from cachedsum.base.errors import InputError
from cachedsum.base.storage import Location
from cachedsum.data.code_rules import CodeRules
from cachedsum.data.code_table import CodeTable
from cachedsum.encoder.encoder import Encoder
from cachedsum.encoder.language_model import LanguageModel, resolve_pooling, resolve_revision
from cachedsum.matching.proposals import CONFIDENT, Codes, propose
from tests.helpers import SMALL_BERT

KNOWN = {
    "Body temperature (degrees Celsius)": (37, 0.7),
    "Serum creatinine (mg/dL)": (1, 0.6),
    "Invasive systolic arterial blood pressure (mmHg)": (118, 24),
    "Non-invasive systolic arterial blood pressure (mmHg)": (117, 23),
    "Troponin I (ug/L)": (2, 5),
}
NEW = {
    "Temperature (°F)": (98.4, 1.1, 0, "Fahrenheit to Celsius"),
    "Creatinine, plasma (umol/L)": (90, 45, 1, "umol/L to mg/dL"),
    "NIBP systolic": (120, 20, 3, ""),
    "Creatinine in urine (mg/dL)": (70, 50, None, None),
    "Troponin T (ug/L)": (0.1, 0.3, None, None),
    "Pain score": (3, 2, None, None),
}


def codes(described):
    centre, spread = np.array([figures[:2] for figures in described.values()], float).T
    return Codes([f"{id(described)}-{number}" for number in range(len(described))], list(described), centre, spread)


def test_units_are_converted_and_no_match_is_an_answer():
    revision = resolve_revision(SMALL_BERT, None)
    encoder = Encoder.load(LanguageModel(SMALL_BERT, revision, "float32", resolve_pooling(SMALL_BERT, revision)), "cpu")
    proposals = propose(codes(NEW), codes(KNOWN), lambda texts: encoder.encode([[text] for text in texts]))
    found = [
        (best.known, best.conversion.name) if best.confidence >= CONFIDENT else (None, None) for best, *_ in proposals
    ]
    assert found == [figures[2:] for figures in NEW.values()]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("pulse,Hr,", "row 3: `known_code` is not in the bundle"),
        ("pulse,HR,twice", "row 3: `multiply` is no number"),
        ("beat,HR,2", "row 2: a later row gives this `code` another match"),
        ("BILL//1,HR,", "row 3: the model excludes or delays this `code`"),
        ("DIED,HR,", "row 3: the model excludes or delays this `code`"),
    ],
)
def test_a_bad_table_is_refused_by_its_row(tmp_path, row, message):
    (tmp_path / "codes.csv").write_text(f"code,known_code,multiply\nbeat,HR,\n{row}\n")
    with pytest.raises(InputError, match=message):
        CodeTable.read(Location.parse(tmp_path / "codes.csv"), ["HR"], CodeRules(("DIED",), (("BILL//*", "7d"),)))
