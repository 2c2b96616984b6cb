"""A folder that is local or behind a URI."""

import os
import posixpath
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
from pyarrow import fs

from .errors import AnalysisError


@dataclass(frozen=True)
class Folder:
    filesystem: fs.FileSystem
    path: str
    address: str
    """As the user would write it."""

    @classmethod
    def at(cls, place: str | os.PathLike[str]) -> Self:
        address = os.fspath(place)
        if "://" not in address:
            path = os.path.abspath(os.path.expanduser(address))
            return cls(fs.LocalFileSystem(), path, path)
        try:
            filesystem, path = fs.FileSystem.from_uri(address)
        except (pa.ArrowException, OSError) as error:
            raise AnalysisError(f"Cannot open {address}: {error}") from None
        return cls(filesystem, path.rstrip("/"), address)

    def address_of(self, name: str) -> str:
        base, mark, options = self.address.partition("?") if "://" in self.address else (self.address, "", "")
        return posixpath.join(base, name) + mark + options

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.filesystem, f"{self.path}/{name}", self.address_of(name))

    @property
    def is_file(self) -> bool:
        return self.filesystem.get_file_info(self.path).is_file

    def contains(self, name: str) -> bool:
        """As a file or as a folder."""
        return self.filesystem.get_file_info(f"{self.path}/{name}").type != fs.FileType.NotFound

    def has_file(self, name: str) -> bool:
        return (self / name).is_file

    def read(self, name: str) -> bytes:
        """Reads again if a running sweep replaced the file: Arrow would cut the new content to the old size."""
        path = f"{self.path}/{name}"
        while True:
            with self.filesystem.open_input_file(path) as file:
                size = file.size()
                try:
                    content = file.read()
                except OSError:  # the answer can overrun Arrow's buffer if the file has changed
                    if self.filesystem.get_file_info(path).size == size:
                        raise
                    continue
            if self.filesystem.get_file_info(path).size == size:
                return content

    def write(self, name: str, content: bytes) -> None:
        """The file appears complete or not at all. On a local disk, only its owner can read it."""
        path = f"{self.path}/{name}"
        if not isinstance(self.filesystem, fs.LocalFileSystem):
            with ThreadPoolExecutor(1) as uninterrupted:  # Arrow would publish an upload that Ctrl-C has cut short
                return uninterrupted.submit(self._upload, path, content).result()
        for folder in (self.path, os.path.dirname(path)):
            os.makedirs(folder, mode=0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=os.path.dirname(path), prefix=".writing-", delete=False) as file:
            file.write(content)
        os.replace(file.name, path)

    def _upload(self, path: str, content: bytes) -> None:
        with self.filesystem.open_output_stream(path, compression=None) as stream:
            stream.write(content)

    def remove(self, name: str) -> None:
        if self.has_file(name):
            self.filesystem.delete_file(f"{self.path}/{name}")
