"""`cachedsum import physionet2019`: the records of the PhysioNet Challenge 2019 become a MEDS root."""

from dataclasses import dataclass

from cachedsum.base.storage import Location, PathLike
from cachedsum.importers import physionet2019


@dataclass
class ImportSummary:
    hospitals: list[str]
    stays: int
    septic_stays: int
    hours: int
    events: int


def import_physionet2019(source: PathLike, destination: PathLike) -> ImportSummary:
    """Write a MEDS root from training_setA and training_setB in `source`, or from the one that is there."""
    sets = physionet2019.find_sets(Location.parse(source))
    stays = physionet2019.read_stays(sets)
    physionet2019.write_meds(Location.parse(destination), stays)
    return ImportSummary(
        hospitals=list(sets),
        stays=len(stays),
        septic_stays=sum(bool(stay.label.any()) for stay in stays.values()),
        hours=sum(len(stay.label) for stay in stays.values()),
        events=sum(len(stay.code) for stay in stays.values()),
    )
