"""Which files an import reads, and what their columns are: from its options, or from a file that describes tables."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from pydantic import ValidationError

from cachedsum.base.choices import TimeUnit
from cachedsum.base.errors import InputError
from cachedsum.base.storage import Location, PathLike
from cachedsum.config.fields import AnyCase, Section, Text
from cachedsum.config.yaml_file import MAX_FILE_BYTES, describe_error, parse_yaml
from cachedsum.data import tables
from cachedsum.data.delimited import NoTableError

Paths = PathLike | Sequence[PathLike]


class Columns(Section):
    """Of one table of events."""

    subject: Text = "subject_id"
    time: Text | None = "time"
    code: Text = "code"
    value: Text | None = None
    text: Text | None = None
    wide: bool | list[Text] = False
    """Whether all other columns are codes, or which are."""
    prefix: str = ""
    skip_without_code: bool = False

    @property
    def required(self) -> list[str]:
        if self.wide:  # which needs no time, unless one was named
            named = [self.time if "time" in self.model_fields_set else None, *([] if self.wide is True else self.wide)]
        else:
            named = [self.time, self.code, self.value, self.text]
        return [self.subject, *filter(None, named)]


class _Table(Columns):
    file: Text


class _Description(Section):
    subject: Text | None = None
    time_unit: AnyCase[TimeUnit] | None = None
    tables: list[dict]


@dataclass
class Sources:
    encoding: str | None
    decimal: str | None
    time_unit: TimeUnit | None
    label_files: set[Location] = field(default_factory=set)
    """They are events only if they are named as such, and not for lying in a folder of events."""
    events: list[tuple[tables.TableFile, Columns]] = field(default_factory=list)
    unread: list[Location] = field(default_factory=list)
    """Files in the given folders that are no tables."""

    def add_events(self, source: Location, columns: Columns) -> None:
        if source.name.lower().endswith((".yaml", ".yml")):
            return self._add_described(source, columns)
        fix = "Name your columns with --subject, --time, --code and --value, or pass --wide."
        self._add(source, columns, fix)

    def _add(self, source: Location, columns: Columns, fix: str) -> None:
        known = {table.file for table, earlier in self.events if earlier == columns}
        found = self.tables_in(source, columns.required, fix, passed_over=self.label_files - {source})
        self.events += [(table, columns) for table in found if table.file not in known]

    def tables_in(
        self,
        source: Location,
        required: Sequence[str],
        fix: str,
        preferred: Sequence[str] = (),
        passed_over: Collection[Location] = (),
    ) -> list[tables.TableFile]:
        found = []
        for file in [source] if source.is_file() else source.files(with_hidden=True):
            if file in passed_over:
                continue
            *folders, name = file.relative_to(source).split("/") if file != source else [""]
            if name.startswith((".", "~$")) or any(folder.startswith((".", "_")) for folder in folders):
                self.unread.append(file)
                continue
            try:
                found.append(
                    tables.TableFile.open(file, required, fix, self.encoding, decimal=self.decimal, preferred=preferred)
                )
            except NoTableError:
                if file == source or name.lower().endswith(tables.ENDINGS):
                    raise
                self.unread.append(file)
        if not found:
            raise InputError(f"{source} does not exist, or is a folder without tables. Check the path.")
        return found

    def _add_described(self, file: Location, defaults: Columns) -> None:
        if not file.is_file() or file.info().size > MAX_FILE_BYTES:
            raise InputError(f"{file} does not exist, or has over {MAX_FILE_BYTES:,} bytes. Check the path.")
        place = str(file)
        try:
            description = _Description.model_validate(parse_yaml(file.read_bytes(), place))
            shared = defaults.model_dump(exclude_unset=True) | {"subject": description.subject or defaults.subject}
            described = []
            for number, entry in enumerate(description.tables, 1):
                place = f"{file}, table {number}"
                described.append(_Table.model_validate(shared | entry))
        except ValidationError as error:
            raise InputError(
                f"{place}: {describe_error(error, _Description if place == str(file) else _Table)}"
            ) from None
        if self.time_unit and description.time_unit not in (None, self.time_unit):
            raise InputError(f"{file}: `time_unit` is not the {self.time_unit} that were given before. Use one unit.")
        self.time_unit = description.time_unit or self.time_unit
        for table in described:
            self._add(Location.parse(table.file, file.parent), table, f"Correct {file}.")


def locations(paths: Paths) -> Iterator[Location]:
    return iter(dict.fromkeys(map(Location.parse, [paths] if isinstance(paths, str | os.PathLike) else paths)))
