"""`cachedsum report`"""

from cachedsum.base.storage import PathLike
from cachedsum.runs.analysis_package import analysis, analysis_errors_as_bad_input


def report(run: PathLike, out: PathLike | None = None, margin: float | None = None) -> str:
    """Write the run's report to `out` (by default `report/` in the run) and return the place of its index.html.

    A report that is up to date is left as it is. `margin` is the AUROC difference that counts as equivalent.
    """
    with analysis_errors_as_bad_input():
        return analysis.write_report(run, out) if margin is None else analysis.write_report(run, out, margin)
