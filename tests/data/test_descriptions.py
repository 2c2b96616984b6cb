import gzip

import pyarrow as pa
import pytest

from cachedsum.base.errors import InputError
from cachedsum.base.storage import Location
from cachedsum.data.descriptions import Glossary
from cachedsum.data.meds import Dataset
from cachedsum.data.phrases import phrase_for
from tests.helpers import prepare, random_records, write, write_meds


@pytest.mark.parametrize(
    ("code", "name", "expected"),
    [
        ("GENDER//F", None, "Gender recorded as female"),
        ("LAB//226512//kg", "Body weight", "Body weight (kg)"),
        ("LAB//226512//kg", "Admission Weight (Kg)", "Admission Weight (Kg)"),
        ("LAB//227969//UNK", "Safety Measures", "Safety Measures"),
        ("LAB//RESULT//50912//mg/dL", "Creatinine", "Creatinine (mg/dL)"),
        ("LAB//SPECIMEN_COLLECTED//50912//STAT", "Creatinine", "Creatinine specimen collected (STAT)"),
        ("LAB//50912//mg/dL", None, "Item 50912 (mg/dL)"),
        ("INFUSION_START//222168", "propofol", "Infusion of propofol started"),
        ("INFUSION.END//222168", "propofol", "Infusion of propofol ended"),
        ("PROCEDURE//END//225459", "Chest X-ray", "Chest X-ray ended"),
        ("DIAGNOSIS//ICD//9//4019", "Hypertension", "Hypertension (ICD-9: 4019)"),
        ("DIAGNOSIS//ICD//10//E119", None, "Diagnosis (ICD-10: E119)"),
        ("MEDICATION//Acetaminophen//Administered", None, "Acetaminophen administered"),
        ("MEDICATION//START//Furosemide//00409610204", None, "Furosemide started"),
        ("HOSPITAL_ADMISSION//URGENT//PHYSICIAN REFERRAL", None, "Hospital admission: urgent, physician referral"),
        ("ICU_ADMISSION//Medical ICU (MICU)", None, "ICU admission: Medical ICU (MICU)"),
        ("pH", None, "pH"),
        ("{odd}//UNK", None, "{odd}"),
        ("//", None, "Unnamed event"),
    ],
)
def test_phrases_keep_what_tells_codes_apart(code, name, expected):
    assert phrase_for(code, name) == expected


def glossary(tmp_path, *sources, metadata=None):
    root = write_meds(tmp_path / "meds", *random_records(0))
    if metadata:
        write(root / "metadata/codes.parquet", pa.table(metadata))
    return Glossary.load(Dataset.open(Location.parse(root)), list(map(Location.parse, sources)))


def test_sources_are_tried_in_order(tmp_path):
    codes = ["LAB//1//g", "LAB//2//g", "LAB//3//g", "LAB//4//g", "DIAGNOSIS//ICD//9//0010"]
    (tmp_path / "user.csv").write_text("code,description\nLAB//1//g,Mine\nLAB//2//g,\n")
    (tmp_path / "mimic/icu").mkdir(parents=True)
    (tmp_path / "mimic/icu/d_items.csv.gz").write_bytes(gzip.compress(b"itemid,label\n1,One\n2,Two\n3,Three\n"))
    (tmp_path / "mimic/d_icd_diagnoses.csv").write_text('icd_code,icd_version,long_title\n0010,9,"Cholera, classic"\n')
    metadata = {"code": [*codes[:3], codes[1]], "description": ["First", "Second\nAlso known as", " ", None]}
    described = glossary(tmp_path, tmp_path / "mimic", tmp_path / "user.csv", metadata=metadata).describe(codes)
    assert described.texts == ["Mine", "Second (g)", "Three (g)", "Item 4 (g)", "Cholera, classic (ICD-9: 0010)"]
    assert described.sources[:4] == ["user table", "codes.parquet", "MIMIC dictionaries", "own words"]


def test_codes_that_share_a_description_stay_distinct(tmp_path):
    metadata = {
        "code": ["DRUG//START//77", "DRUG//STOP//77", "DRUG//START//78"],
        "description": ["Heparin"] * 2 + ["Salt"],
    }
    texts = glossary(tmp_path, metadata=metadata).describe(metadata["code"]).texts
    assert texts == ["Heparin (Start)", "Heparin (Stop)", "Salt"]


@pytest.mark.parametrize(
    "content",
    [
        "code,description\nA,Alpha\n",
        "\ufeffMy codes\r\n\r\nDescription; CODE\r\n Alpha ;A\r\n;\r\n",
        "code\tdescription\nA\tAlpha",
    ],
)
def test_a_table_is_read_as_people_save_it(tmp_path, content):
    (tmp_path / "user.csv").write_bytes(content.encode())
    assert glossary(tmp_path, tmp_path / "user.csv").user == {"A": "Alpha"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"code,text\nA,x", "no header row with the columns code, description"),
        (b"code,description\nA,x\nA,y", "row 3: this code has another description"),
        (b"code,description\nA,x, y", "row 2: the header has 2 cells, and this row 3"),
        (b'code,description\nA,"x\nB,y', "quote that is not closed"),
        (b"code,description\nA,\x81\x8d", "not text in one encoding"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, content, message):
    (tmp_path / "user.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        glossary(tmp_path, tmp_path / "user.csv")


def test_the_item_dictionaries_describe_the_mimic_demo(mimic, tmp_path):
    cohort = prepare(mimic, tmp_path, labels=mimic / "labels/icu_stay_ends_within_3d").cohort
    described = Glossary.load(Dataset.open(Location.parse(mimic)), [Location.parse(mimic / "item_names")]).describe(
        cohort.codes
    )
    assert described.coverage(cohort.event_counts)["own words"] < 0.1
    assert all(text.strip() and "\n" not in text for text in described.texts)
    assert described.texts[cohort.codes.index("LAB//220045//bpm")] == "Heart Rate (bpm)"


def test_the_three_spellings_of_mimics_codes_read_alike(tmp_path):
    (tmp_path / "d_labitems.csv").write_text("itemid,label\n50912,Creatinine")
    describe = glossary(tmp_path, tmp_path / "d_labitems.csv").describe
    up_to_0_0_7 = ["LAB//50912//mg/dL", "MEDICATION//Heparin//Administered", "MEDICATION//STOP//Heparin"]
    from_0_1 = ["LAB//RESULT//50912//mg/dL", *up_to_0_0_7[1:]]
    from_0_2 = [from_0_1[0], *(f"{code}//63323026201" for code in from_0_1[1:])]
    for codes in (up_to_0_0_7, from_0_1, from_0_2):
        assert describe(codes).texts == ["Creatinine (mg/dL)", "Heparin administered", "Heparin stopped"]
