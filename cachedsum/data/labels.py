"""A task's label rows, from a table or a folder of tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import assert_never

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cachedsum.base.choices import LabelKindName
from cachedsum.base.errors import InputError
from cachedsum.base.storage import Location
from cachedsum.data import tables
from cachedsum.data.label_kinds import Binary, LabelKind, Multiclass, Regression
from cachedsum.data.spelling import Numbers, Spelling, is_missing
from cachedsum.data.subjects import SubjectMap
from cachedsum.data.times import Times

MAX_CLASSES = 1_000

VALUE_COLUMNS = ("boolean_value", "categorical_value", "float_value", "integer_value", "label")
_KIND_OF_COLUMN: dict[str, LabelKindName] = {
    "boolean_value": "binary",
    "categorical_value": "multiclass",
    "float_value": "regression",
}
_MOST_INTEGER_CLASSES = 10
_TRUE, _FALSE = r"true|t|yes|y|1([.,]0*)?(e\+?0+)?", r"false|f|no|n|0([.,]0*)?(e\+?0+)?"


@dataclass(frozen=True)
class LabelFormat:
    """How to read a label table that is not as MEDS has it."""

    kind: LabelKindName | None = None
    column: str | None = None
    subject: str = "subject_id"
    time: str = "prediction_time"
    spelling: Spelling = field(default_factory=Spelling)
    subjects: SubjectMap = field(default_factory=lambda: SubjectMap({}))
    ids_as_source: bool = False
    read_times: Callable[[Times, pa.Table, np.ndarray], np.ndarray] | None = None
    """An import has its own way to each row's time, given the row's subject. The table then needs no column for it."""

    @property
    def fix(self) -> str:
        """The advice for a missing column."""
        options = "Name your columns with --label-subject, --label-time and --label."
        return options if self.spelling.has_options else "Add or rename the column."


@dataclass(frozen=True)
class LabelRows:
    subject_id: np.ndarray
    prediction_time: np.ndarray
    time_zone: str | None
    files: list[Location]
    origin: np.ndarray
    """[rows, 2]: the index into `files` and the row's number in that file, for messages."""

    def place(self, index: int) -> str:
        file, row = self.origin[index]
        return f"{self.files[file]}, row {row:,}"

    def refuse(self, bad: np.ndarray, problem: str) -> None:
        if bad.any():
            others = f" (and {bad.sum() - 1:,} more)" if bad.sum() > 1 else ""
            raise InputError(f"{self.place(int(bad.argmax()))}{others}: {problem}")


@dataclass(frozen=True)
class Labels(LabelRows):
    """Sorted by (subject_id, prediction_time), with no key twice."""

    value: np.ndarray
    kind: LabelKind
    has_outcome: np.ndarray
    copies: np.ndarray
    """How often each row was given."""

    def describe(self) -> str:
        distribution = self.kind.statistics(self.value, self.subject_id)["distribution"]
        return f"{len(self.value):,} {self.kind.name} labels, {distribution}"


def read_labels(
    what: str,
    source: Location,
    form: LabelFormat | None = None,
    known: LabelKind | None = None,
    files: list[Location] | None = None,
) -> Labels:
    """`what` names the setting that gave `source`. Rows to predict have a `known` kind, and need no outcome yet."""
    form = form or LabelFormat()
    if not source.exists():
        raise InputError(f"{what}: {source} does not exist. Point it at a label file, or a folder of them.")
    files = files or tables.files_of(source)
    rows, outcomes, column = _read_files(what, source, files, form, needs_outcomes=known is None)
    has_outcome = outcomes[column].is_valid().to_numpy()
    if known is None:
        rows.refuse(~has_outcome, f"`{column}` is empty. Fill it in or remove the row.")
    value, kind = _interpret(rows, outcomes, column, form, known)

    order = np.lexsort((~has_outcome, rows.prediction_time, rows.subject_id))
    subject, time = rows.subject_id[order], rows.prediction_time[order]
    repeats = np.append(False, (subject[1:] == subject[:-1]) & (time[1:] == time[:-1]))
    conflicts = np.flatnonzero(repeats & has_outcome[order] & (value[order] != np.roll(value[order], 1)))
    if len(conflicts):
        raise InputError(
            f"{rows.place(order[conflicts[0] - 1])} and {rows.place(order[conflicts[0]])} give different labels to one "
            "subject at one prediction_time. Remove one, and check that the folder holds a single task."
        )
    keep, copies = order[~repeats], np.diff(np.flatnonzero(~repeats), append=len(order))
    keys = rows.subject_id[keep], rows.prediction_time[keep]
    return Labels(*keys, rows.time_zone, files, rows.origin[keep], value[keep], kind, has_outcome[keep], copies)


def _read_files(
    what: str, source: Location, files: list[Location], form: LabelFormat, needs_outcomes: bool
) -> tuple[LabelRows, pa.Table, str]:
    parts, cells, zones, columns = [], [], {}, dict[str, Location]()
    text_metadata: dict[bytes, bytes] | None = None
    candidates = [form.column] if form.column else VALUE_COLUMNS
    for number, file in enumerate(files):
        required = [form.subject] if form.read_times else [form.subject, form.time]
        opened = tables.TableFile.open(
            file, required, form.fix, form.spelling.encoding, decimal=form.spelling.decimal, preferred=candidates
        )
        table = opened.read([form.subject, form.time, *candidates])
        if not len(table):
            continue
        subject = form.subjects.read(file, table, form.subject, form.ids_as_source)
        times = Times(file, form.spelling, scan=partial(opened.parts, [form.time]))
        time = form.read_times(times, table, subject) if form.read_times else times.read(table, form.time)
        fix = "Fill it in; in an ACES task, give one window an `index_timestamp`."
        tables.refuse_rows(file, table, time == tables.STATIC, f"`{form.time}` is empty. {fix}")
        zones[times.zone] = file
        origin = np.column_stack([np.full(len(table), number), table[tables.ROW].to_numpy()])
        parts.append((subject, time, origin))
        # ACES writes all four value columns and leaves the unused ones null.
        filled = {name: _texts(file, table, name) for name in candidates if name in table.column_names}
        filled = {name: texts for name, texts in filled.items() if texts.null_count < len(texts)}
        if len(filled) > 1 or (needs_outcomes and not filled):
            raise InputError(_no_single_column(file, list(filled), candidates, form))
        columns |= dict.fromkeys(filled, file)
        if any(tables.is_text(table[name]) for name in filled):
            text_metadata = table.schema.metadata or {}
        cells.append(next(iter(filled.values()), pa.nulls(len(table), pa.string())))
    if not parts:
        raise InputError(f"{what}: {source} holds no label rows in Parquet or CSV files. Check the task's definition.")
    if len(zones) > 1 and None in zones:
        other = next(file for zone, file in zones.items() if zone)
        raise InputError(f"`{form.time}` has a time zone in {other}, and none in {zones[None]}. Give one to all.")
    if len(columns) > 1:
        places = " and ".join(f"`{name}` in {file}" for name, file in columns.items())
        raise InputError(f"{what}: the labels are in {places}. Check that the folder holds a single task.")
    subject, time, origin = (np.concatenate(column) for column in zip(*parts, strict=True))
    zone = min(zones, key=lambda zone: zone == "UTC")
    column = next(iter(columns), candidates[0])
    # Numbers that were stored as such have just been spelt with a decimal point.
    metadata = {b"decimal": b"."} if text_metadata is None else text_metadata
    outcomes = pa.table({column: pa.concat_arrays(cells), tables.ROW: origin[:, 1]}, metadata=metadata)
    return LabelRows(subject, time, zone, files, origin), outcomes, column


def _no_single_column(file: Location, filled: list[str], candidates: Sequence[str], form: LabelFormat) -> str:
    option = "--label" if form.spelling.has_options else "the task's `column`"
    if filled:
        return f"{file} has labels in both `{filled[0]}` and `{filled[1]}`. Choose one with {option}."
    return f"{file} has no values in a column named {' or '.join(candidates)}. Name the labels' column with {option}."


def _texts(file: Location, table: pa.Table, name: str) -> pa.Array:
    """Every label goes through text, so that a table gives the same labels as Parquet and as CSV."""
    texts = tables.cast_column(file, table, name, pa.string()).combine_chunks()
    return pc.if_else(is_missing(texts), None, texts)


def _interpret(
    rows: LabelRows, table: pa.Table, column: str, form: LabelFormat, known: LabelKind | None
) -> tuple[np.ndarray, LabelKind]:
    cells = table[column].combine_chunks()
    is_given = cells.is_valid().to_numpy(False)
    stated = known.name if known else form.kind or _KIND_OF_COLUMN.get(column)
    name = stated or _guess_kind(rows, table, column, form)
    match name:
        case "binary":
            is_bad = is_given & ~_is_one_of(cells, _TRUE, _FALSE)
            rows.refuse(is_bad, f"`{column}` is neither true nor false, 1 nor 0. Correct it.")
            return _is_one_of(cells, _TRUE), Binary()
        case "regression":
            numbers, _ = _numbers(rows, table, column, form)
            fix = "Correct it." if stated else "Correct it, or set the task's `kind` to multiclass."
            rows.refuse(is_given & ~np.isfinite(numbers), f"`{column}` is not a number. {fix}")
            return np.nan_to_num(numbers), known or Regression()
        case "multiclass":
            return _classes(rows, pc.replace_substring_regex(cells, r"^(-?\d+)\.0$", r"\1"), column, known)
        case _:
            assert_never(name)


def _guess_kind(rows: LabelRows, table: pa.Table, column: str, form: LabelFormat) -> LabelKindName:
    if _is_one_of(table[column].combine_chunks(), _TRUE, _FALSE).all():
        return "binary"
    numbers, is_text = _numbers(rows, table, column, form)
    are_few_integers = (numbers == numbers.round()).all() and len(np.unique(numbers)) <= _MOST_INTEGER_CLASSES
    return "multiclass" if is_text.all() or are_few_integers else "regression"


def _is_one_of(cells: pa.Array, *patterns: str) -> np.ndarray:
    is_match = pc.match_substring_regex(cells, f"^({'|'.join(patterns)})$", ignore_case=True)
    return is_match.fill_null(False).to_numpy(False)


def _numbers(rows: LabelRows, table: pa.Table, column: str, form: LabelFormat) -> tuple[np.ndarray, np.ndarray]:
    spelling = replace(form.spelling, decimal=".") if b"decimal" in (table.schema.metadata or {}) else form.spelling
    return Numbers(rows.files[0], spelling, scan=[table].copy).read(table, column)


def _classes(rows: LabelRows, cells: pa.Array, column: str, known: LabelKind | None) -> tuple[np.ndarray, LabelKind]:
    # Whole numbers come first, by size.
    names = cells.unique().drop_null().to_pylist()
    names.sort(key=lambda name: (0, len(name), name) if name.isdigit() else (1, 0, name))
    if len(names) > MAX_CLASSES:
        raise InputError(
            f"{rows.files[0]}: `{column}` has {len(names):,} classes, and the limit is {MAX_CLASSES:,}. "
            "Merge classes, or set the task's `kind` to regression."
        )
    learned = known.classes if isinstance(known, Multiclass) else tuple(names)
    spellings = {name.casefold(): name for name in (*names, *learned)}
    twins = pa.array([name for name in names if spellings[name.casefold()] != name], pa.string())
    problem = f"`{column}` differs from another class in letter case alone. Spell each class one way."
    rows.refuse(pc.is_in(cells, twins).to_numpy(False), problem)
    kind = Multiclass(learned, tuple(name for name in names if name not in learned))
    return pc.index_in(cells, pa.array(kind.names)).fill_null(0).to_numpy().astype(np.int64), kind
