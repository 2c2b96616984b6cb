"""Sets of one file per record, as PhysioNet serves them: in a folder or in an archive."""

import io
import lzma
import re
import tarfile
import zipfile
from collections.abc import Iterator

from cachedsum.base.errors import InputError
from cachedsum.base.storage import Location
from cachedsum.data import writer

_ARCHIVES = (".tar.gz", ".tgz", ".tar.xz", ".tar", ".zip")


def find_set(folder: Location, name: str) -> Location | None:
    candidates = [folder / f"{name}{ending}" for ending in (*_ARCHIVES, "")]
    return next((candidate for candidate in candidates if candidate.exists()), None)


def read_set(location: Location, file_name: str) -> Iterator[tuple[str, bytes]]:
    """The path and the content of each file whose name matches this regular expression."""
    is_record = re.compile(f"(?:.*/)?{file_name}").fullmatch
    if not location.is_file():
        yield from ((file.path, file.read_bytes()) for file in location.files() if is_record(file.name))
        return
    try:
        with location.open() as file:
            content = io.BytesIO(file.read())
        if location.name.endswith(".zip"):
            with zipfile.ZipFile(content) as zipped:
                yield from ((name, zipped.read(name)) for name in zipped.namelist() if is_record(name))
            return
        with tarfile.open(fileobj=content) as tar:
            for member in tar:
                if member.isfile() and is_record(member.name) and (record := tar.extractfile(member)):
                    yield member.name, record.read()
    except (tarfile.TarError, zipfile.BadZipFile, lzma.LZMAError, EOFError, OSError) as error:
        raise InputError(f"{location} is not a whole archive ({error}). Download it again.") from None


def check_destination(root: Location, dataset_name: str, written: set[str]) -> None:
    """It may hold an earlier import of this data set, if the files that are now `written` replace all of it."""
    replaced = written | {"metadata/codes.parquet", "metadata/dataset.json"}
    present = {root.name} if root.is_file() else {file.relative_to(root) for file in root.files()}
    is_earlier_import = writer.written_metadata(root).get("dataset_name") == dataset_name
    if present and not (present <= replaced and is_earlier_import):
        raise InputError(f"{root} holds other files. Choose a new or empty folder.")
