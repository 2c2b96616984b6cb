"""Which summarizer classes this user has named in a sweep. A bundle can make cachedsum run those, and no others.

A hash in the bundle proves nothing, since whoever can change the class's name there can change the hash too.
"""

from contextlib import suppress
from pathlib import Path

from cachedsum.base.hashing import digest


def _record(key: str) -> Path:
    import platformdirs  # here, since a bare GPU host may lack it

    return Path(platformdirs.user_cache_dir("cachedsum"), "named-classes", digest(key))


def remember(key: str) -> None:
    """`key` stands for the class's name, source and options."""
    with suppress(OSError):  # with a read-only home, the class has to be named again
        _record(key).parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _record(key).parent.mkdir(exist_ok=True)
        _record(key).touch()


def was_named(key: str) -> bool:
    return _record(key).is_file()
