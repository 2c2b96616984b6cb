"""Files and folders, local or behind a URI, with writes that are atomic and private."""

import io
import json
import os
import posixpath
import tempfile
import zipfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any, Self
from urllib.parse import unquote, urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from cachedsum.base.errors import DamagedFileError, InputError

PathLike = str | os.PathLike[str]

_BEING_WRITTEN = ".writing-"


@cache
def _filesystem(scheme: str, bucket: str, options: str) -> fs.FileSystem:
    if not scheme:
        return fs.LocalFileSystem()
    try:
        return fs.FileSystem.from_uri(f"{scheme}://{bucket}?{options}")[0]
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot open {scheme}://{bucket}: {error}") from None


@dataclass(frozen=True, order=True)
class Location:
    """An absolute path, or an object store's `bucket/key` with the scheme and query of its URI."""

    path: str
    scheme: str = ""
    options: str = ""

    @classmethod
    def parse(cls, text: PathLike, base: "Location | None" = None) -> Self:
        """A path or URI. A relative path starts at `base`, or else at the working directory."""
        text = os.fspath(text)
        if "://" not in text:
            text = os.path.expanduser(text)
            if base is None or os.path.isabs(text):
                return cls(os.path.abspath(text))
            return cls(posixpath.normpath(posixpath.join(base.path, text)), base.scheme, base.options)
        uri = urlsplit(text)
        if uri.password:
            raise InputError("A URI holds a password, which would be saved with the run. Set it in the environment.")
        if uri.scheme == "file":
            return cls(os.path.abspath(unquote(uri.path)))
        return cls((uri.netloc + uri.path).rstrip("/"), uri.scheme, uri.query)

    def __str__(self) -> str:
        if self.is_local:
            return self.path
        return f"{self.scheme}://{self.path}" + (f"?{self.options}" if self.options else "")

    def __truediv__(self, name: str) -> "Location":
        return Location(posixpath.join(self.path, name), self.scheme, self.options)

    @property
    def is_local(self) -> bool:
        return not self.scheme

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Location":
        return Location(posixpath.dirname(self.path), self.scheme, self.options)

    @property
    def filesystem(self) -> fs.FileSystem:
        return _filesystem(self.scheme, self.path.split("/")[0], self.options)

    def relative_to(self, folder: "Location") -> str:
        return posixpath.relpath(self.path, folder.path)

    def info(self) -> fs.FileInfo:
        return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return self.info().type != fs.FileType.NotFound

    def is_file(self) -> bool:
        return self.info().is_file

    def _listing(self, recursive: bool) -> list[fs.FileInfo]:
        return self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True, recursive=recursive))

    def children(self) -> list["Location"]:
        return sorted(self / info.base_name for info in self._listing(recursive=False))

    def files(self, suffix: str | tuple[str, ...] = "", with_hidden: bool = False) -> dict["Location", fs.FileInfo]:
        """The files at any depth, in order. Hidden ones are such as `.logs/`, `_SUCCESS` and writes in progress."""
        found = {}
        for info in self._listing(recursive=True):
            file = Location(info.path, self.scheme, self.options)
            hidden = any(part.startswith((".", "_")) for part in file.relative_to(self).split("/"))
            if info.is_file and (with_hidden or not hidden) and file.name.lower().endswith(suffix):
                found[file] = info
        return dict(sorted(found.items()))

    def open(self) -> pa.NativeFile:
        return self.filesystem.open_input_file(self.path)

    def stream(self) -> pa.NativeFile:
        """The content, decompressed if the name ends in `.gz` or the like."""
        return self.filesystem.open_input_stream(self.path)

    def read_bytes(self) -> bytes:
        with self.stream() as stream:
            return stream.read()

    def read_snapshot(self) -> bytes:
        """One whole version of a file that may be replaced meanwhile."""
        while True:
            with self.open() as file:
                size = file.size()
                try:
                    content = file.read()
                except OSError:  # the answer can overrun Arrow's buffer if the file has changed
                    if self.info().size == size:
                        raise
                    continue
            # From an object store Arrow asks for the size first, and then for that many bytes of whatever is there.
            if self.is_local or self.info().size == size:
                return content

    def read_notes(self) -> dict[str, str]:
        """What `write_table` noted in a Parquet file; nothing for any other file."""
        try:
            with self.open() as file:
                stored = pq.read_metadata(file).metadata or {}
        except pa.ArrowInvalid:
            return {}
        return {key.decode(): note.decode() for key, note in stored.items() if key.startswith(b"cachedsum.")}

    def read_json(self) -> Any:
        return json.loads(self.read_snapshot())

    def read_arrays(self, *names: str) -> dict[str, np.ndarray]:
        """The named arrays, or all, of a file from `write_arrays`, checked against their CRCs."""
        try:
            with self.open() as file, zipfile.ZipFile(file) as archive:
                names = names or tuple(name.removesuffix(".npy") for name in archive.namelist())
                # np.load on the archive would parse a member before its checksum is known, and may never reach it.
                return {name: np.load(io.BytesIO(archive.read(f"{name}.npy"))) for name in names}
        except (zipfile.BadZipFile, FileNotFoundError, ValueError, KeyError, EOFError, RuntimeError):
            raise DamagedFileError(f"{self} is damaged or gone. Run the same command again to rebuild it.") from None

    def make_private_folder(self) -> None:
        """Create the folder and its missing parents for their owner alone. Object stores need no folders."""
        if self.is_local and not os.path.isdir(self.path):
            self.parent.make_private_folder()
            os.makedirs(self.path, mode=0o700, exist_ok=True)

    def write_bytes(self, content: bytes | memoryview) -> None:
        """Readers see the old content or the new, never a part."""
        if not self.is_local:
            # Arrow publishes an upload that Ctrl-C has cut short. Only the main thread can be interrupted.
            with ThreadPoolExecutor(1) as uninterrupted:
                return uninterrupted.submit(self._upload, content).result()
        self.parent.make_private_folder()
        descriptor, temporary = tempfile.mkstemp(dir=self.parent.path, prefix=_BEING_WRITTEN)
        try:
            with open(descriptor, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(descriptor)
            os.replace(temporary, self.path)
        except BaseException as error:
            os.unlink(temporary)
            if isinstance(error, OSError):
                error.filename = self.path
            raise

    def _upload(self, content: bytes | memoryview) -> None:
        with self.filesystem.open_output_stream(self.path, compression=None) as stream:
            stream.write(content)

    def keep_from_uploads(self) -> None:
        """Mark a folder of patient data, so that git and `ray job submit --working-dir` pass it over."""
        if self.is_local and not (self / ".gitignore").exists():
            (self / ".gitignore").write_bytes(b"# Patient-level data\n*\n")

    def write_json(self, value: object) -> None:
        self.write_bytes(json.dumps(value, indent=1, allow_nan=False).encode())

    def write_table(self, table: pa.Table, notes: Mapping[str, str] | None = None, **parquet_options: Any) -> None:
        """`notes` go into the Parquet file's key-value metadata."""
        buffer = pa.BufferOutputStream()
        with pq.ParquetWriter(buffer, table.schema, **parquet_options) as writer:
            writer.write_table(table)
            if notes:
                writer.add_key_value_metadata(dict(notes))
        self.write_bytes(memoryview(buffer.getvalue()))

    def write_arrays(self, arrays: Mapping[str, Any]) -> None:
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **arrays)
        self.write_bytes(buffer.getbuffer())

    def delete_if_empty(self) -> None:
        """Remove the folder if it holds no file at any depth, but for writes of ours that were cut short."""
        if all(info.base_name.startswith(_BEING_WRITTEN) for info in self._listing(recursive=True) if info.is_file):
            self.delete()

    def delete(self) -> None:
        """Remove the file, or the folder with all in it, if it is there."""
        try:
            if self.is_file():
                self.filesystem.delete_file(self.path)
            elif self.exists():
                self.filesystem.delete_dir(self.path)
        except FileNotFoundError:
            pass
