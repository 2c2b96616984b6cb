"""One summarizer's folder in the cache."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from cachedsum.base.errors import unseen
from cachedsum.base.storage import Location


@dataclass(frozen=True)
class CacheFolder(ABC):
    root: Location

    @property
    @abstractmethod
    def folder(self) -> Location: ...

    @property
    @abstractmethod
    def about(self) -> dict[str, Any]:
        """What `cachedsum cache` shows."""

    def describe(self) -> None:
        self.folder.parent.keep_from_uploads()
        (self.folder / "about.json").write_json(self.about)

    def check_visible(self) -> None:
        """On a worker, after `describe`. A node that lacks the mount would write to its own disk."""
        if not (self.folder / "about.json").is_file():
            raise unseen(self.root)
