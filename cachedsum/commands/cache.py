"""`cachedsum cache`"""

import re
from dataclasses import dataclass

from cachedsum.base.errors import InputError
from cachedsum.base.storage import Location, PathLike
from cachedsum.config.sweep_file import default_cache
from cachedsum.data import synthetic, writer

_KEY = "[0-9a-f]{32}"
_CACHE_FILES = {
    "summaries": rf"{_KEY}/(about\.json|{_KEY}\.parquet)",
    "vectors": rf"{_KEY}/(about\.json|{_KEY}\.npz)",
    "prepared": rf"{_KEY}/(about\.json|audit-{_KEY}\.json|((table|counts)-{_KEY}/)?(\d+|cohort|columns)\.npz)",
    "labels": rf"{_KEY}/(about\.json|\d+\.parquet)",
    "synthetic": r"\d+/((data|labels/\w+)/\d+\.parquet|metadata/((codes|subject_splits)\.parquet|dataset\.json))",
}
"""The names under which each kind of entry is written. Nothing else is listed, or deleted."""


@dataclass(frozen=True)
class CacheEntry:
    id: str
    kind: str
    about: str
    bytes: int
    location: Location
    files: tuple[Location, ...]

    def delete(self) -> None:
        """Whatever a later sweep needs of it is made again. Files that someone else has put there stay."""
        for file in self.files:
            file.delete()
        self.location.delete_if_empty()


def list_cache(cache: PathLike | None = None) -> list[CacheEntry]:
    """What a cache folder (by default the user's) holds: an entry per summarizer, prepared task and ACES task."""
    root = Location.parse(cache) if cache else default_cache()
    if root.is_file() or (cache and not root.exists()):
        raise InputError(f"{root} is not a folder. Give the `cache` of a sweep.")
    entries: list[CacheEntry] = []
    for group in root.children():
        kind, _, version = group.name.partition("-v")
        if kind in _CACHE_FILES and version.isdigit() and not group.is_file():
            entries += filter(None, (_cache_entry(kind, folder) for folder in group.children()))
    return entries


def delete_entries(cache: PathLike | None, ids: list[str]) -> list[CacheEntry]:
    """An id can be `all`. Returns what is left."""
    entries = list_cache(cache)
    if unknown := set(ids) - {"all", *(entry.id for entry in entries)}:
        raise InputError(f"The cache has no entry {min(unknown)}. Run without --delete to list the ids.")
    for entry in entries:
        if "all" in ids or entry.id in ids:
            entry.delete()
    return list_cache(cache)


def _cache_entry(kind: str, folder: Location) -> CacheEntry | None:
    found = {} if folder.is_file() else folder.files()
    files = [file for file in found if re.fullmatch(_CACHE_FILES[kind], file.relative_to(folder.parent))]
    about = folder / "about.json"
    if kind == "synthetic":
        is_ours = writer.written_metadata(folder).get("dataset_name") == synthetic.NAME
    else:
        is_ours = about in files or (kind == "prepared" and bool(files))  # which is described only once it is whole
    if not is_ours:
        return None
    text = ", ".join(map(str, about.read_json().values())) if about in files else ""
    # The file that marks the entry goes last, so that a deletion which was cut short can be repeated.
    files.sort(key=lambda file: file.name.endswith(".json"))
    return CacheEntry(folder.name[:10], kind, text, sum(found[file].size for file in files), folder, tuple(files))
