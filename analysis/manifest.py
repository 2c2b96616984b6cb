"""Filling in what the `run.json` of an earlier release lacks."""

from typing import Any

_FEWEST_SUBJECTS_TO_NAME = 5


def upgrade(manifest: dict[str, Any]) -> None:
    for task in manifest["tasks"].values():
        if "checked" not in task["audit"]:
            _upgrade_first_release(task)


def _upgrade_first_release(task: dict[str, Any]) -> None:
    audit = task["audit"]
    audit["checked"] = (
        "Only codes that name a death, fresh billing codes, and single codes at either end of a history. "
        "Run the sweep again for the full audit, which trains nothing that is done."
    )
    audit["findings"] = [finding | {"is_certain": False, "is_accepted": False} for finding in audit["findings"]]
    for split in task["splits"].values():
        rare = [name for name, count in split.get("class_subjects", {}).items() if count < _FEWEST_SUBJECTS_TO_NAME]
        for name in sorted(rare, key=len, reverse=True):
            split["distribution"] = f"{split['distribution']}, ".replace(f"% {name}, ", "% in a small class, ")[:-2]
