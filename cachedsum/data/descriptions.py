"""Readable text for every code: the user's table, then codes.parquet, then MIMIC's or OMOP's names, then the code."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cachedsum.base.errors import InputError
from cachedsum.base.refining import unrefined
from cachedsum.base.storage import Location
from cachedsum.data import tables
from cachedsum.data.meds import Dataset
from cachedsum.data.phrases import code_in_words, dictionary_key, phrase_for

SOURCES = ("user table", "codes.parquet", "MIMIC dictionaries", "OMOP concepts", "own words")

_ICD_COLUMNS = ("icd_version", "icd_code", "long_title")
_CONCEPT_COLUMNS = ("vocabulary_id", "concept_code", "concept_name")
_DICTIONARIES = {
    "d_items": ("item", ("itemid", "label")),
    "d_labitems": ("item", ("itemid", "label")),
    "d_icd_diagnoses": ("DIAGNOSIS", _ICD_COLUMNS),
    "d_icd_procedures": ("PROCEDURE", _ICD_COLUMNS),
}


@dataclass(frozen=True)
class Described:
    texts: list[str]
    sources: list[str]

    def coverage(self, event_counts: np.ndarray) -> dict[str, float]:
        """The share of events that each source describes."""
        sources, total = np.array(self.sources), max(event_counts.sum(), 1)
        return {source: float(event_counts[sources == source].sum() / total) for source in SOURCES}


@dataclass
class Glossary:
    user: dict[str, str] = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)
    mimic: dict[tuple[str, ...], str] = field(default_factory=dict)
    concept_tables: list[Location] = field(default_factory=list)
    """OMOP's. They have millions of rows, so only the wanted names are kept."""
    refine: Sequence[str] = ()

    @classmethod
    def load(cls, dataset: Dataset, sources: Sequence[Location], refine: Sequence[str] = ()) -> "Glossary":
        """Each source is a table of code and description, OMOP's concepts, or MIMIC's dictionaries or their folder."""
        glossary = cls(refine=refine)
        for source in sources:
            for file in _files_of(source):
                if _stem(file) in _DICTIONARIES:
                    glossary.mimic = _read_dictionary(file) | glossary.mimic
                elif _stem(file) == "concept" and _has_concepts(file):
                    glossary.concept_tables.append(file)
                else:
                    glossary.user = read_description_table(file) | glossary.user
        if codes_file := dataset.metadata_file("codes.parquet"):
            glossary.metadata = _read_metadata(codes_file)
        return glossary

    def describe(self, codes: Sequence[str]) -> Described:
        parts = [(code, "") if code in self.user else unrefined(code, self.refine) for code in codes]
        plain = [code for code, _ in parts]
        concepts = {code: name for file in self.concept_tables for code, name in _concept_names(file, plain)}
        described = [self._describe(code, concepts) for code in plain]
        texts = [f"{name}: {text}" if text else name for (name, _), (_, text) in zip(described, parts, strict=True)]
        return Described(texts, [source for _, source in described])

    def _describe(self, code: str, concepts: dict[str, str]) -> tuple[str, str]:
        if code in self.user:
            return self.user[code], "user table"
        if code in self.metadata:
            return self.metadata[code], "codes.parquet"
        if code in concepts:
            return concepts[code], "OMOP concepts"
        name = self.mimic.get(dictionary_key(code) or ())
        return phrase_for(code, name), "MIMIC dictionaries" if name else "own words"


def _stem(file: Location) -> str:
    return file.name.lower().split(".")[0]


def _files_of(source: Location) -> list[Location]:
    if source.is_file():
        return [source]
    if not source.exists():
        raise InputError(f"`descriptions`: {source} does not exist. Give a table, or a folder of MIMIC dictionaries.")
    files = [file for file in source.files() if _stem(file) in _DICTIONARIES]
    if not files:
        raise InputError(
            f"`descriptions`: {source} holds none of {', '.join(_DICTIONARIES)}. "
            "Give MIMIC's folder, or name your own table's file."
        )
    return files


def _rows(file: Location, table: pa.Table) -> Iterator[tuple[str, ...]]:
    names = [name for name in table.column_names if name != tables.ROW]
    columns = (tables.cast_column(file, table, name, pa.string()).to_pylist() for name in names)
    return zip(*([cell or "" for cell in column] for column in columns), strict=True)


def _read_dictionary(file: Location) -> dict[tuple[str, ...], str]:
    kind, columns = _DICTIONARIES[_stem(file)]
    table = tables.read_table(file, columns, ["fluid"])
    names = {}
    for row in _rows(file, table):
        *key, name = (cell.strip() for cell in row[: len(columns)])
        fluid = row[-1].strip() if len(row) > len(columns) else ""
        if name:  # "Glucose" is the label of several tests, which differ in their fluid
            names[(kind, *key)] = f"{name} in {fluid}" if fluid.lower() not in name.lower() else name
    return names


def _has_concepts(file: Location) -> bool:
    """A user's own table may have that name too."""
    try:
        return bool(tables.TableFile.open(file, _CONCEPT_COLUMNS))
    except InputError:
        return False


def _concept_names(file: Location, codes: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Converters write a concept as `SNOMED/123` or `SNOMED//123`."""
    spelt = {code.replace("//", "/", 1): code for code in codes}
    # Athena separates by tabs, and leaves the quotes in a name as they are.
    for part in (
        tables.TableFile.open(file, _CONCEPT_COLUMNS, tabs_have_quotes=False).parts(_CONCEPT_COLUMNS) if spelt else ()
    ):
        vocabulary, concept, name = (tables.cast_column(file, part, column, pa.string()) for column in _CONCEPT_COLUMNS)
        keys = pc.binary_join_element_wise(vocabulary, concept, "/")
        is_wanted = pc.and_(pc.is_in(keys, pa.array(spelt)), name.is_valid())
        yield from zip(
            map(spelt.__getitem__, keys.filter(is_wanted).to_pylist()), name.filter(is_wanted).to_pylist(), strict=True
        )


def read_description_table(file: Location, encoding: str | None = None) -> dict[str, str]:
    texts: dict[str, str] = {}
    table = tables.TableFile.open(file, ["code", "description"], encoding=encoding).read(["code", "description"])
    is_orphan = table["code"].is_null().to_numpy() & table["description"].is_valid().to_numpy()
    tables.refuse_rows(file, table, is_orphan, "`code` is empty. Fill it in or remove the row.")
    for index, (code, description) in enumerate(_rows(file, table)):
        text = " ".join(description.split())
        if text and texts.setdefault(code, text) != text:
            place = f"{file}, row {tables.row_number(table, index):,}"
            raise InputError(f"{place}: this code has another description in an earlier row. Keep one.")
    return texts


def _read_metadata(file: Location) -> dict[str, str]:
    table = tables.read_parquet(file, ["code"], ["description"])
    if "description" not in table.column_names:
        return {}
    texts: dict[str, str] = {}
    for code, description in sorted(_rows(file, table)):
        if description.strip():  # further lines are other names for the same thing
            texts.setdefault(code, phrase_for(code, " ".join(description.strip().splitlines()[0].split())))
    # Codes that share a description, such as a drug's start and stop, get the parts in which they differ.
    shared = Counter(texts.values())
    parts = Counter((text, part) for code, text in texts.items() for part in set(code.split("//")))
    for code, text in texts.items():
        named_parts = [part for part in code.split("//") if not part.isdigit()]
        differing = [part for part in named_parts if parts[text, part] < shared[text]]
        if dictionary_key(code) is None and (words := code_in_words("//".join(differing))):
            texts[code] = f"{text} ({words})"
    return texts
