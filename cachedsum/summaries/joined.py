"""A `learned` or `live` summarizer `with` others. A linear model of each one's vectors adds its scores to the summary.

It is cross-fitted on the same folds as the trees. So a part has dimensions of its own, which a control can leave out.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from cachedsum.base.choices import ALL, Precision
from cachedsum.base.hashing import digest
from cachedsum.data.cohort import Cohort, TaskData
from cachedsum.data.excerpt import pack_texts, unpack_texts
from cachedsum.data.windows import Window
from cachedsum.encoder.language_model import LanguageModel
from cachedsum.encoder.passages import Passages
from cachedsum.summaries.description_parts import EveryDescription, KnownDescriptions
from cachedsum.summaries.from_table import FromTable
from cachedsum.summaries.summarizer import Encoded, State, Summarizer, make_summarizer
from cachedsum.tabular import ensemble

if TYPE_CHECKING:
    from cachedsum.config.sweep import SummarizerSettings


class Part(NamedTuple):
    summarizer: Summarizer
    refresh: int

    def window(self, joined: Window) -> Window:
        """It ends where the joined summary's does, or at its own last refresh."""
        [size], [source] = self.summarizer.settings.S or [ALL], self.summarizer.settings.source or ["recent"]
        return Window(0 if self.refresh else joined.tail, size, "recent" if size == ALL else source)

    def per_label(self, vectors: np.ndarray, cohort: Cohort, joined: Window) -> np.ndarray:
        """NaN where its window is empty."""
        summarised, summary_of_row = cohort.at_refreshes(self.refresh)
        return np.where(summarised.has_window(self.window(joined))[:, None], vectors, np.nan)[summary_of_row]


class Joined(Summarizer):
    uses_labels = True
    reads_background = True

    def __init__(
        self,
        name: str,
        settings: "SummarizerSettings",
        language_model: LanguageModel | None,
        parts: Mapping[str, "SummarizerSettings"],
    ) -> None:
        super().__init__(name, settings, language_model)
        own = make_summarizer(name, settings)
        assert isinstance(own, FromTable)
        self.own, self.is_live = own, own.is_live
        self.can_follow = own.is_live and all(map(_can_be_live, parts.values()))
        self.parts = []
        for part_name, part in parts.items():
            model = language_model if part.has_language_model else None
            if part.kind == "pooled":
                made: Summarizer = (KnownDescriptions if self.can_follow else EveryDescription)(part_name, part, model)
            else:
                made = make_summarizer(part_name, part, model)
            self.parts.append(Part(made, part.period))
        self.reads_dates = any(part.summarizer.reads_dates for part in self.parts)

    @property
    def reads_text(self) -> bool:
        return any(part.summarizer.reads_text for part in self.parts)

    @property
    def refresh_periods(self) -> set[int]:
        return {part.refresh for part in self.parts} - {0}

    @property
    def key(self) -> str:
        shown = {"kind", "values", "free_text", "S", "source"}
        parts = [(made.key, made.settings.model_dump(include=shown), refresh) for made, refresh in self.parts]
        return digest("joined", self.version, self.own.key, parts)

    def data_hashes(self, cohort: Cohort, descriptions: list[str]) -> list[object]:
        return [cohort.fingerprint, descriptions, cohort.text_fingerprint if self.reads_text else ""]

    def at_precision(self, precision: Precision) -> Self:
        changed = super().at_precision(precision)
        changed.parts = [Part(made.at_precision(precision), refresh) for made, refresh in self.parts]
        return changed

    def check(self) -> None:
        for part in self.parts:
            part.summarizer.check()

    def passages(self, data: TaskData, windows: Sequence[Window], state: State | None = None) -> Passages:
        states = [None] * len(self.parts) if state is None else [own for own, _ in states_of_parts(state)]
        return Passages.joined(
            [
                part.summarizer.passages(data.at_refreshes(part.refresh), list(map(part.window, windows)), of_part)
                for part, of_part in zip(self.parts, states, strict=False)
                if part.summarizer.language_model
            ]
        )

    def fit(
        self, data: TaskData, window: Window, seed: int, encoded: Encoded | None = None
    ) -> tuple[State, np.ndarray]:
        state, own_scores = self.own.fit(data, window, seed)
        problem = ensemble.Problem.of(data.cohort, data.cohort.has_window(window), seed)
        if problem.is_too_small:
            return state, own_scores
        scores, names = [own_scores], unpack_texts(state["names"])
        for number, part in enumerate(self.parts):
            of_part, vectors = part.summarizer.fit(data.at_refreshes(part.refresh), part.window(window), 0, encoded)
            vectors = part.per_label(vectors, data.cohort, window)
            present = problem.rows[~np.isnan(vectors[problem.rows, 0])]
            blank = vectors[present].mean(axis=0) if len(present) else np.zeros(vectors.shape[1], np.float32)
            np.copyto(vectors, blank, where=np.isnan(vectors))
            fitted = ensemble.fit_linear(vectors[problem.rows], None, problem)
            scores.append(ensemble.apply(fitted.state, vectors, None))
            scores[-1][problem.rows] = fitted.out_of_fold
            state |= {f"part {number}:{key}": array for key, array in of_part.items()}
            state |= {f"model {number}:{key}": array for key, array in (fitted.state | {"blank": blank}).items()}
            names += [f"part {number}: {output}" for output in range(problem.kind.outputs)]
        return state | {"names": pack_texts(names)}, np.hstack(scores).astype(np.float32)

    def summarize(self, state: State, data: TaskData, window: Window, encoded: Encoded | None = None) -> np.ndarray:
        scores = [self.own.summarize(state, data, window)]
        for part, (of_part, linear) in zip(self.parts, states_of_parts(state), strict=False):
            vectors = part.summarizer.summarize(of_part, data.at_refreshes(part.refresh), part.window(window), encoded)
            vectors = part.per_label(vectors, data.cohort, window)
            if len(linear["blank"]) < vectors.shape[1]:  # no train row had this part
                vectors = vectors[:, :1] * np.nan
            scores.append(ensemble.apply(linear, np.where(np.isnan(vectors), linear["blank"], vectors), None))
        return np.hstack(scores).astype(np.float32)

    def dimensions(self, state: State) -> dict[str, np.ndarray]:
        """By its name, which dimensions of the summary are each part's."""
        names = unpack_texts(state["names"]) if "names" in state else [""]
        return {
            part.summarizer.name: np.char.startswith(names, f"part {number}:") for number, part in enumerate(self.parts)
        }

    def can_be_restored(self, state: State) -> bool:
        pairs = zip(self.parts, states_of_parts(state), strict=False)
        return all(part.summarizer.can_be_restored(of_part) for part, (of_part, _) in pairs)

    def check_exportable(self, state: State, public_texts: set[str], fewest: int, trained_with: int) -> None:
        for part, (of_part, _) in zip(self.parts, states_of_parts(state), strict=False):
            part.summarizer.check_exportable(of_part, public_texts, fewest, trained_with)


def _can_be_live(part: "SummarizerSettings") -> bool:
    return part.kind == "pooled" and not (part.values or part.free_text or part.period) and part.S in (None, [ALL])


def states_of_parts(state: State) -> list[tuple[State, State]]:
    """What each part fitted, and its linear model. Empty if there was too little to learn from."""

    def under(prefix: str) -> State:
        return {key.removeprefix(prefix): array for key, array in state.items() if key.startswith(prefix)}

    parts = sum(key.endswith(":blank") for key in state)
    return [(under(f"part {number}:"), under(f"model {number}:")) for number in range(parts)]


def any_summarizer(
    name: str,
    settings: "SummarizerSettings",
    model: LanguageModel | None,
    parts: Mapping[str, "SummarizerSettings"],
) -> Summarizer:
    return Joined(name, settings, model, parts) if parts else make_summarizer(name, settings, model)
