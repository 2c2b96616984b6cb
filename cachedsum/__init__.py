"""Find out whether a cached summary of a patient's history is worth having. docs/python.md describes the functions."""

from importlib import import_module
from typing import Any

# Imported on first use, so that the command line starts quickly and workers load only what they need.
_HOMES = {
    "run": "pipeline",
    "plan": "planning",
    "encode": "pipeline",
    "status": "inspection",
    "report": "inspection",
    "list_cache": "inspection",
    "init": "proposal",
    "export": "deploy.exporting",
    "predict": "deploy.predicting",
    "summarize": "deploy.predicting",
    "import_csv": "data.long_table",
    "import_physionet2012": "data.physionet2012",
    "load_sweep": "sweep_file",
    "CachedsumError": "errors",
    "InputError": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cachedsum' has no attribute {name!r}")
    return getattr(import_module(f"cachedsum.{_HOMES[name]}"), name)
