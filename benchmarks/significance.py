"""Does the paired test hold its 5% level? Simulated studies, beside the paper's pooled Wilcoxon test.

    python -m benchmarks.significance [--studies 2000]

A study scores two arms on one held-out set. A score is the label times a separation, plus noise of unit variance that
has parts for the subject (shared by both arms), for the arm and subject (shared by its seeds and cells), and for the
single trial. The separation varies from seed to seed, partly in common over an arm's cells.
"""

import argparse
import itertools
from dataclasses import dataclass, replace
from multiprocessing import Pool

import numpy as np
from scipy import special, stats

from analysis.auroc import BinaryLabels
from analysis.paired import ALPHA, PairedTest, by_seed

BASE_AUROC = 0.75
TRUE_GAIN = 0.03
# The arm's and the trial's shares of a score's variance, and the spread of the separation between seeds.
NOISE = {
    "subjects": (0.15, 0.05, 0.01),
    "both": (0.08, 0.10, 0.06),
    "seeds": (0.005, 0.02, 0.12),
}


@dataclass(frozen=True)
class Case:
    seeds: int
    noise: str
    labels_per_subject: int
    cells: int
    subjects: int = 800
    prevalence: float = 0.15
    gain: float = 0.0


def simulate(case: Case, random: np.random.Generator) -> tuple[PairedTest, np.ndarray]:
    """One study's test, and each pair's difference in AUROC."""
    arm_share, trial_share, seed_spread = NOISE[case.noise]
    subject = np.repeat(np.arange(case.subjects), random.integers(1, 2 * case.labels_per_subject, case.subjects))

    def clustered(*shape: int) -> np.ndarray:
        of_subject = random.standard_normal((*shape, case.subjects))[..., subject]
        return 0.8**0.5 * of_subject + 0.2**0.5 * random.standard_normal(of_subject.shape)

    label = clustered() < special.ndtri(case.prevalence)
    # Averaged over seeds, the AUROC is Phi(mean separation / sqrt(2 + its variance)).
    mean = special.ndtri([BASE_AUROC + case.gain, BASE_AUROC]) * (2 + 2 * seed_spread**2) ** 0.5
    luck = random.standard_normal((2, 1, case.seeds)) + random.standard_normal((2, case.cells, case.seeds))
    separation = (mean[:, None, None] + seed_spread * luck)[..., None]
    scores = separation * label + (1 - arm_share - trial_share) ** 0.5 * clustered()
    scores += arm_share**0.5 * clustered(2, 1, 1) + trial_share**0.5 * clustered(2, case.cells, case.seeds)

    labels = BinaryLabels(label, subject)
    areas, influence = map(np.array, zip(*map(labels.auroc, scores.reshape(-1, len(label))), strict=True))
    differences, influence = np.subtract(*np.split(areas, 2)), np.subtract(*np.split(influence, 2))
    cell, seed = np.divmod(np.arange(len(differences)), case.seeds)
    test = PairedTest.of(by_seed(differences, cell, seed), by_seed(influence, cell, seed), labels.rarer_class_subjects)
    return test, differences


def rates(case: Case, studies: int, seed: int = 0) -> dict[str, float]:
    """Shares of all studies; `coverage` is of those that the test did not decline."""
    random = np.random.default_rng([seed, *map(ord, repr(case))])
    tests, differences = zip(*(simulate(case, random) for _ in range(studies)), strict=True)
    intervals = np.array([test.interval for test in tests if not test.declines]).reshape(-1, 2)
    wilcoxon = stats.wilcoxon(differences, axis=1, method="exact").pvalue
    covers = (intervals[:, 0] <= case.gain) & (case.gain <= intervals[:, 1])
    return {
        "significant": np.mean([test.p_value < ALPHA for test in tests]),
        "coverage": covers.mean() if len(covers) else np.nan,
        "declined": 1 - len(intervals) / studies,
        "wilcoxon": np.mean(wilcoxon < ALPHA),
    }


def row(case: Case, studies: int) -> str:
    null, real = rates(case, studies), rates(replace(case, gain=TRUE_GAIN), studies)
    shares = null["significant"], real["coverage"], real["significant"], null["declined"], null["wilcoxon"]
    labels = "1" if case.labels_per_subject == 1 else f"1-{2 * case.labels_per_subject - 1}"
    cells = [case.seeds, case.noise, labels, case.cells, round(case.subjects * case.prevalence)]
    return "| " + " | ".join([*map(str, cells), *(f"{share:.1%}" for share in shares)]) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--studies", type=int, default=2_000)
    studies = parser.parse_args().studies
    cases = [Case(*values) for values in itertools.product((3, 10), NOISE, (1, 3), (1, 6))]
    cases += [Case(3, "subjects", 1, 1, subjects=300, prevalence=positives / 300) for positives in (30, 15, 8)]
    print(f"{studies:,} studies with no difference, and as many with a gain of {TRUE_GAIN} AUROC, per row.\n")
    print(
        "| Seeds | Main noise | Labels per subject | Cells | Positive subjects | False positives | Coverage | Power "
        "| Declined | Wilcoxon's false positives |\n" + "|---" * 10 + "|"
    )
    with Pool() as pool:
        print(*pool.starmap(row, [(case, studies) for case in cases], chunksize=1), sep="\n")


if __name__ == "__main__":
    main()
