"""`cachedsum import physionet2012`: the records of the PhysioNet Challenge 2012 become a MEDS root."""

from dataclasses import dataclass

from cachedsum.base.storage import Location, PathLike
from cachedsum.importers import physionet2012


@dataclass
class ImportSummary:
    sets: list[str]
    stays: int
    events: int
    deaths: int
    unnamed_rows: int
    """Rows without a parameter name, which are left out."""


def import_physionet2012(
    source: PathLike, destination: PathLike, download: bool = False, url: str | None = None
) -> ImportSummary:
    """Write a MEDS root from whichever of the sets a, b and c are in `source`, as archives or folders.

    With `download`, the sets and outcome files that `source` lacks are first fetched into it from PhysioNet or `url`.
    """
    folder, root = Location.parse(source), Location.parse(destination)
    if download:
        physionet2012.download_missing(folder, (url or physionet2012.URL).rstrip("/"))
    sets = physionet2012.find_sets(folder)
    physionet2012.check_destination(root, sets)
    stays = physionet2012.read_stays(folder, sets)
    physionet2012.write_meds(root, stays)
    events = sum(len(subject) for subject, *_ in stays.columns_by_set.values())
    return ImportSummary(list(sets), len(stays.died), events, int(sum(stays.died.values())), stays.unnamed_rows)
