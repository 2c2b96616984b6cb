"""Find out whether a cached summary of a patient's history is worth having. docs/python.md describes the functions."""

from importlib import import_module
from typing import Any

# Imported on first use, so that the command line starts quickly and workers load only what they need.
_HOMES = {
    "run": "commands.run",
    "plan": "commands.plan",
    "encode": "commands.encode",
    "status": "commands.status",
    "report": "commands.report",
    "list_cache": "commands.cache",
    "init": "commands.init",
    "export": "commands.export",
    "predict": "commands.predict",
    "evaluate": "commands.evaluate",
    "match": "commands.match",
    "summarize": "commands.summarize",
    "import_csv": "commands.import_csv",
    "import_physionet2012": "commands.import_physionet2012",
    "import_physionet2019": "commands.import_physionet2019",
    "load_sweep": "config.sweep_file",
    "CachedsumError": "base.errors",
    "InputError": "base.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cachedsum' has no attribute {name!r}")
    return getattr(import_module(f"cachedsum.{_HOMES[name]}"), name)
