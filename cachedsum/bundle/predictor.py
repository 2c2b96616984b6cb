"""The online step of a model that cachedsum exported. In a bundle, this file needs only numpy and onnxruntime.

    from predictor import Predictor

    patient = Predictor().follow()  # for a live model
    patient.add(datetime(2030, 1, 1, 8, 0), "HR", 92.0)
    patient.predict(datetime(2030, 1, 1, 8, 5))

    Predictor().predict(summary, [(datetime(2030, 1, 1, 8, 0), "HR", 92.0), ...], now)  # for any model

`summary` is a row of the table that `cachedsum summarize` writes, as a mapping, or None for a history that has no
events but these. An event is (time, code, value): a static fact has the time None, and a value may be None.
For a code that bundle.json lists under `refine`, its text comes fourth, also in `add`.
Either all times have a zone or none has. The result has the attribute `empty_history`, and a risk also `flagged`.
"""

import zlib
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from cachedsum.bundle.events import CheckedEvent, Clock, Event, microseconds
from cachedsum.bundle.patient import Patient
from cachedsum.bundle.runtime import FEWEST_CHECKED, UNKNOWN_TOKEN, ClassProbabilities, Prediction, ReadEvent, Runtime
from cachedsum.tabular.running import NO_TIME

Summary = Mapping[str, Any]


class Predictor:
    def __init__(self, folder: str | Path = Path(__file__).parent, threads: int = 1) -> None:
        self.runtime = Runtime(Path(folder), threads)
        self.about = self.runtime.about

    def follow(self, saved: bytes | None = None) -> Patient:
        """A patient without events, or as `save` left it."""
        return Patient(self.runtime, saved)

    def predict(
        self, summary: Summary | None, events: Sequence[Event], prediction_time: datetime | None = None
    ) -> Prediction | ClassProbabilities:
        """The probability of a binary label, the value of a numeric one, or each class's probability.

        `events` are the patient's newest, with none left out. If the model excludes or delays codes, give enough for N
        to be left, and the `prediction_time`. Events after that time are never used. Where the model cannot know the
        answer, or would miss events between the summary and these, this raises a ValueError.
        """
        clock = Clock()
        now = clock.read(prediction_time, "prediction_time")
        if now == NO_TIME and prediction_time is not None:
            raise ValueError("prediction_time is NaT. Give the time of the prediction.")
        if now == NO_TIME and (self.about["delay_seconds"] or self.about.get("refresh_hours")):
            raise ValueError("This model delays some codes or has a schedule, so it needs the prediction_time.")
        checked = [
            clock.read_event(self.runtime.refined(event), f"events[{number}]") for number, event in enumerate(events)
        ]
        if summary is not None:
            self._check_row(summary, now, clock)
        if self.runtime.live:
            return self._predict_live(summary, checked, now, clock)
        known, size = self._known_at(checked, now), self.about["events"]
        self.runtime.check_codes([token for _, token, _ in known[-max(size, FEWEST_CHECKED) :]])
        if self.about.get("refresh_hours"):
            vector = self._scheduled_summary(summary, known, now)
        else:
            vector = self._summary_up_to_tail(summary, known) if self.about["summary_width"] else None
        previous_time = NO_TIME if summary is None else microseconds(summary["previous_time"])
        outputs = self.runtime.outputs(
            vector, known[-size:], known[-size - 1][0] if len(known) > size else previous_time
        )
        return self.runtime.result(outputs, is_empty=not known and vector is None)

    def _known_at(self, events: Sequence[CheckedEvent], now: int) -> list[ReadEvent]:
        known = []
        for time, code, value in events:
            if (delay := self.runtime.delay_of(code)) is not None:
                later = time if time == NO_TIME else time + delay
                if now == NO_TIME or later <= now:
                    known.append(((later, time), (later, self.runtime.tokens.get(code, UNKNOWN_TOKEN), value)))
        return [event for _, event in sorted(known, key=lambda entry: entry[0])]

    def _check_row(self, summary: Summary, now: int, clock: Clock) -> None:
        if summary.get("trial_id", self.about["trial"]["trial_id"]) != self.about["trial"]["trial_id"]:
            raise ValueError("The summary was made for another model. Run `cachedsum summarize` with this bundle.")
        needed = ["summary", "previous_time"]
        if self.runtime.live:
            needed += ["prediction_time", "state"]
        elif self.about.get("refresh_hours"):
            needed += ["prediction_time", "tail_check", "refresh_time", "next_refresh_time"]
        if not all(column in summary for column in needed):
            raise ValueError("The summary should be a whole row of the table that `cachedsum summarize` writes.")
        summarised = clock.read(summary["previous_time"], "The summary's previous_time")
        if self.about.get("refresh_hours"):
            summarised = clock.read(summary["refresh_time"], "The summary's refresh_time")
        is_timed = self.about.get("summary_holds_tail") and self.about["summarizer"]["kind"] == "live"
        if is_timed and now not in (NO_TIME, microseconds(summary["prediction_time"])):
            raise ValueError("This model's summary holds for one prediction_time alone. Summarize again.")
        if now != NO_TIME and summarised > now:
            raise ValueError("The summary holds events from after the prediction_time. Use an earlier one.")
        vector, width = summary["summary"], self.about["summary_width"]
        if width and vector is not None and (len(vector) != width or not np.isfinite(vector).all()):
            raise ValueError(f"This model takes a summary of {width} finite numbers.")

    def _predict_live(
        self, summary: Summary | None, events: list[CheckedEvent], now: int, clock: Clock
    ) -> Prediction | ClassProbabilities:
        patient = self.follow(None if summary is None else summary["state"])
        if {clock.has_zone, patient.clock.has_zone} == {True, False}:
            raise ValueError("Only one of these has a time zone: the summary; the events. Give it to all or none.")
        made_at = NO_TIME if summary is None else microseconds(summary["prediction_time"])
        if now == NO_TIME:
            now = max([made_at, *(time for time, _, _ in events), NO_TIME + 1])
        if events or now > made_at:
            patient.catch_up([event for event in events if event[0] <= now])
        return patient.predict_at(now)

    def _summary_up_to_tail(self, summary: Summary | None, known: list[ReadEvent]) -> np.ndarray | None:
        size, vector = self.about["events"], None if summary is None else summary["summary"]
        holds_tail = self.about.get("summary_holds_tail")
        if vector is None and known and holds_tail:
            raise ValueError("This model needs a summary of the whole history. Make it with `cachedsum summarize`.")
        if vector is None and len(known) > size:
            raise ValueError(
                f"This history has more than {size} events, so the model needs a summary of the earlier ones. "
                "Make it with `cachedsum summarize`."
            )
        if vector is not None and len(known) < size and not holds_tail:
            raise ValueError(f"This model takes a summary with the last {size} events. Give all of them.")
        if summary is not None and not _follows_on(known, size, summary):
            raise ValueError(
                f"The last {size} events are not those that the summary was made for, so the model would miss some. "
                "Summarize again, or serve a model that is live or was trained with `grid.refresh`."
            )
        return vector

    def _scheduled_summary(self, summary: Summary | None, known: list[ReadEvent], now: int) -> np.ndarray | None:
        """With its age."""
        if summary is None:
            raise ValueError("This model needs the summary of the last refresh. Make it with `cachedsum summarize`.")
        age, size = (now - microseconds(summary["refresh_time"])) / 3.6e9, self.about["events"]
        if now >= microseconds(summary["next_refresh_time"]) or age > self.about["oldest_summary_hours"]:
            raise ValueError(
                f"The summary is older than the model was trained for: one from the last refresh, and at most "
                f"{self.about['oldest_summary_hours']:g} hours old. Summarize again."
            )
        is_whole_tail = len(known) == size or microseconds(summary["previous_time"]) == NO_TIME
        if len(known) <= size and not (is_whole_tail and _begins_as_it_did(known, summary)):
            raise ValueError(f"Give the last {size + 1} events, or all if there are fewer.")
        return None if summary["summary"] is None else np.append(summary["summary"], [age])


def tail_check(tail: Sequence[ReadEvent]) -> int:
    """Stands for a tail's times and codes, so that a summary is not used with another."""
    return zlib.crc32(np.array(sorted(event[:2] for event in tail), "<i8").tobytes())


def _begins_as_it_did(tail: Sequence[ReadEvent], summary: Summary) -> bool:
    """Whether no event has left the tail since the summary was made."""
    made_at = microseconds(summary["prediction_time"])
    return summary["tail_check"] == tail_check([event for event in tail if event[0] <= made_at])


def _follows_on(known: Sequence[ReadEvent], size: int, summary: Summary) -> bool:
    if "tail_check" in summary and "prediction_time" in summary:
        return _begins_as_it_did(known[-size:], summary)
    # Rows that were stored for bundle format 1 have only their times to go by.
    summarised = microseconds(summary["previous_time"])
    if summary["summary"] is None:
        return True
    has_newer = "prediction_time" in summary and known[-1][0] > microseconds(summary["prediction_time"])
    return not has_newer and sum(time > summarised for time, _, _ in known) <= size
