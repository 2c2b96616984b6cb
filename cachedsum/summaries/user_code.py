"""Finding a user's module, and carrying its source to workers that do not have it."""

import ast
import atexit
import importlib
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType

from cachedsum.base.errors import InputError
from cachedsum.base.hashing import digest

MAX_SOURCE_BYTES = 5_000_000
_OURS = ("cachedsum", "analysis")
_loaded: dict[str, ModuleType] = {}


@dataclass(frozen=True)
class UserCode:
    module: str
    sources: dict[str, str]
    """By relative path: the module, and those beside it that it imports."""
    is_installed: bool

    @classmethod
    def find(cls, what: str, module: str, folder: str | None) -> "UserCode":
        importlib.invalidate_caches()
        top = module.partition(".")[0]
        spec = PathFinder.find_spec(top, [folder or ".", ".", *sys.path])
        if not spec and top not in sys.modules:
            spec = importlib.util.find_spec(top)  # an editable install
        places = spec and (list(spec.submodule_search_locations or ()) or [str(spec.origin)])
        root = Path(places[0]).parent if places else None
        if not root or not _files_of(module, root):
            raise InputError(f"{what}: there is no module {module} in {folder or 'this folder'}, nor is one installed.")
        is_installed = root.name in ("site-packages", "dist-packages") or root == Path(ast.__file__).parent
        sources: dict[str, str] = {}
        waiting = _files_of(module, root)
        for file in waiting:
            if (name := file.relative_to(root).as_posix()) not in sources:
                try:
                    sources[name] = file.read_text("utf-8-sig")
                    imported = list(_imports(sources[name], name))
                except (SyntaxError, UnicodeDecodeError, ImportError) as error:
                    raise InputError(f"{what}: {file} is not valid Python in UTF-8: {error}") from None
                for other in imported:
                    if other.partition(".")[0] == top or not (is_installed or other.partition(".")[0] in _OURS):
                        waiting += _files_of(other, root)
        if sum(map(len, sources.values())) > MAX_SOURCE_BYTES and not is_installed:
            raise InputError(
                f"{what}: {module} has over {MAX_SOURCE_BYTES:,} bytes of source. Install it on every node."
            )
        return cls(module, sources, is_installed)

    @property
    def key(self) -> str:
        return digest(self.module, self.sources)

    def load(self) -> ModuleType:
        """The module as it was when it was found, even if this process has imported another version of it."""
        if self.is_installed:
            if UserCode.find("A worker", self.module, None).key != self.key:
                raise InputError(
                    f"{self.module} differs between nodes, or changed during the run. Install one version."
                )
            return importlib.import_module(self.module)
        if self.key not in _loaded:
            folder = Path(tempfile.mkdtemp(prefix="cachedsum-code-"))
            atexit.register(shutil.rmtree, folder, ignore_errors=True)
            for name, source in self.sources.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_text(source, "utf-8")
            tops = {name.partition("/")[0].removesuffix(".py") for name in self.sources}
            for name in [name for name in sys.modules if name.partition(".")[0] in tops]:
                del sys.modules[name]
            sys.path.insert(0, str(folder))  # and stays, for imports inside functions
            _loaded[self.key] = importlib.import_module(self.module)
        return _loaded[self.key]


def _files_of(module: str, root: Path) -> list[Path]:
    """The module's file and those of its packages, or nothing if it is not below `root`."""
    parts = module.split(".")
    packages = [root.joinpath(*parts[:depth], "__init__.py") for depth in range(1, len(parts) + 1)]
    file_of_module = packages[-1] if packages[-1].is_file() else root.joinpath(*parts).with_suffix(".py")
    return [file for file in (*packages[:-1], file_of_module) if file.is_file()] if file_of_module.is_file() else []


def _imports(source: str, path: str) -> Iterator[str]:
    package = ".".join(path.split("/")[:-1])
    for node in ast.walk(ast.parse(source, path)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names if alias.name != "*"))
