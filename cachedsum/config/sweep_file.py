"""Finding and reading a sweep file and applying `--set`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import platformdirs
from pydantic import ValidationError

from cachedsum.base.choices import BUILTIN
from cachedsum.base.errors import InputError
from cachedsum.base.storage import Location
from cachedsum.config.sweep import Sweep
from cachedsum.config.yaml_file import MAX_FILE_BYTES, describe_error, parse_yaml

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the sweeps inside the package, a checkout beside it.
PACKAGED_SWEEPS = _PACKAGE / "sweeps" if (_PACKAGE / "sweeps").is_dir() else _PACKAGE.parent / "sweeps"

SweepOrFile = str | os.PathLike[str] | Mapping[str, Any]
Overrides = Mapping[str, Any] | Sequence[str]


def load_sweep(source: SweepOrFile, overrides: Overrides = ()) -> Sweep:
    """Read a sweep: a file, the name of a packaged sweep, or a mapping.

    `overrides` is `{"grid.N": [8]}` or, as on the command line, `["grid.N=[8]"]`. Each replaces its key whole.
    """
    content: dict[str, Any]
    if isinstance(source, Mapping):
        origin, content = "sweep", dict(source)
    else:
        file, is_packaged = _find(os.fspath(source))
        origin = os.fspath(source)
        content = parse_yaml(file.read_bytes(), origin)
        if not isinstance(content, dict):
            raise InputError(f"{origin} should hold keys such as `data`, `tasks` and `grid`.")
        if content.get("name") is None:
            content["name"] = file.name.rsplit(".", 1)[0]
        if not is_packaged:
            content = _with_absolute_paths(content, file.parent)
    for key, value in overrides.items() if isinstance(overrides, Mapping) else map(_parse_override, overrides):
        content = _replaced(content, key.split("."), value)
    content = {key: value for key, value in content.items() if value is not None}
    try:
        return Sweep.model_validate(_with_absolute_paths(content, None))
    except ValidationError as error:
        raise InputError(f"{origin}: {describe_error(error, Sweep)}") from None


def default_cache(run: Location | None = None) -> Location:
    """The user's cache folder; or, for a run on an object store, a folder beside it, which its workers can reach."""
    if run is None or run.is_local:
        return Location.parse(platformdirs.user_cache_dir("cachedsum"))
    return run.parent / "cachedsum-cache" if run.parent.path else run / ".cache"


def _find(name: str) -> tuple[Location, bool]:
    file = Location.parse(name)
    if file.is_file():
        if file.info().size > MAX_FILE_BYTES:
            raise InputError(f"{name} is too large for a sweep file: the limit is {MAX_FILE_BYTES:,} bytes.")
        return file, False
    packaged = {path.stem: path for path in PACKAGED_SWEEPS.glob("*.yaml")}
    if name not in packaged:
        raise InputError(f"{name} is neither a sweep file nor a packaged sweep ({', '.join(sorted(packaged))}).")
    return Location.parse(packaged[name]), True


def _parse_override(assignment: str) -> tuple[str, Any]:
    key, equals, value = assignment.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set {assignment}: write KEY=VALUE, for example --set 'grid.N=[8, 32]'.")
    return key.strip(), parse_yaml(value, f"--set {key}")


def _replaced(content: Any, keys: list[str], value: Any) -> Any:
    if not keys:
        return value
    section = dict(content) if isinstance(content, Mapping) else {}
    return section | {keys[0]: _replaced(section.get(keys[0]), keys[1:], value)}


def _with_absolute_paths(content: dict[str, Any], base: Location | None) -> dict[str, Any]:
    def absolute(value: Any) -> Any:
        if isinstance(value, list):
            return [absolute(item) for item in value]
        if isinstance(value, Mapping):
            return {key: absolute(item) for key, item in value.items()}
        is_path = isinstance(value, str | os.PathLike) or type(value) is int
        return str(Location.parse(str(value), base)) if is_path and value != "" else value

    def of_task(task: Any) -> Any:
        task = dict(task) if isinstance(task, Mapping) else {"labels": task}
        files = [key for key in ("labels", "predicates") if key in task and not str(task[key]).startswith(BUILTIN)]
        return task | {key: absolute(task[key]) for key in files}

    def of_summarizer(settings: Any) -> Any:
        if not isinstance(settings, Mapping):
            return settings
        if settings.get("class") and (base is None or base.is_local):
            return {**settings, "folder": absolute(settings.get("folder") or ".")}
        model = str(settings.get("model") or "")
        is_folder = model.startswith(("/", ".", "~")) or (model and os.path.isdir(absolute(model)))
        return {**settings, "model": absolute(model)} if is_folder else settings

    content = content | {
        key: absolute(content[key])
        for key in ("data", "splits", "attributes", "descriptions", "cache")
        if key in content
    }
    for key, resolve in [("tasks", of_task), ("summarizers", of_summarizer)]:
        if isinstance(content.get(key), Mapping):
            content[key] = {name: resolve(entry) for name, entry in content[key].items()}
    return content
