"""One patient, followed event by event by a live model."""

import hashlib
import struct
import zlib
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from datetime import datetime

import numpy as np

from cachedsum.bundle.events import CheckedEvent, Clock
from cachedsum.bundle.runtime import ENOUGH_FOR_A_SHARE, UNKNOWN_TOKEN, ClassProbabilities, Prediction, Runtime
from cachedsum.tabular.running import NO_TIME, Totals

_STATE_VERSION = 1
_REMEMBERED = 256
_SUMMED_AT_ONCE = 128
_ZONES = (None, False, True)
_IN_DOUBT = (
    f"The event is older than the last {_REMEMBERED} and not the newest of its code, so it may have been counted "
    "already. If it is new, follow the patient anew from the whole record."
)

# An event: the time from which it is known, its negated delay, token, value, and a hash of its time, code and value.
_RECORD = struct.Struct("<qfif8s")
_Record = tuple[int, float, int, float, bytes]
# A saved state: version, trial id, zone, latest time, time up to which events are forgotten, size of the recent ones.
_HEADER = struct.Struct("<B16sB?qqI")


class Patient:
    """Get one from `Predictor.follow`. It holds running statistics and the last few events, and no code's text."""

    def __init__(self, runtime: Runtime, saved: bytes | None = None) -> None:
        if runtime.live is None:
            raise ValueError("Only a live model can follow a patient. Export one from `ward` or `recommended`.")
        self._runtime, self._models, self._totals = runtime, runtime.live, Totals(runtime.live.channels)
        self._remembered = max(_REMEMBERED, runtime.about["events"] + 1)
        self.clock = Clock()
        self._recent = bytearray()
        """In the order of a history, where a delayed event comes before those that are stamped at its new time."""
        self._delayed = bytearray()
        self._has_code = np.zeros(runtime.live.described_tokens, bool)
        self._unsummed: list[tuple[int, int, float]] = []
        self._latest_time = NO_TIME
        self._forgotten_up_to: int | None = None
        if saved is not None:
            self._restore(saved)

    def add(self, time: datetime | None, code: str, value: float | None = None, text: str | None = None) -> None:
        """Take in one event. A static fact has the time None.

        A late event counts at its own time. One with the same time, code and value as another counts once, as in
        training. If it is too old to tell whether it is such a repeat, this raises a ValueError and changes nothing.
        """
        if not self.add_checked(*self.clock.read_event(self._runtime.refined((time, code, value, text)), "the event")):
            raise ValueError(_IN_DOUBT)

    def add_checked(self, time: int, code: str, value: float) -> bool:
        """False if the event is left out because it may be a repeat."""
        if not (record := self._record(time, code, value)) or self._remembers(record):
            return True
        if self._is_in_doubt(record):
            return False
        self._advance_to(time)
        if record[0] > self._latest_time:
            _insert(self._delayed, record)
        else:
            self._count(record)
        return True

    def catch_up(self, events: Sequence[CheckedEvent]) -> None:
        """Take in a record's newest events. They have to reach back to what is held already."""
        records = {record for event in events if (record := self._record(*event))}
        # A static fact shows nothing of the events between.
        linking = (record for record in records if record[0] != NO_TIME or self.newest_time == NO_TIME)
        if self._recent and not any(self._remembers(record) or self._is_forgotten(record) for record in linking):
            raise ValueError(
                "Events since the summary may be missing. Give all of them, and at least one that the summary holds."
            )
        were_taken = [self.add_checked(*event) for event in sorted(events, key=lambda event: event[0])]
        if not all(were_taken):
            # Those in doubt are in the summary, unless that leaves a code with fewer events than were given.
            distinct = {record[4]: record for record in records if record[0] <= self._latest_time}.values()
            self._sum_up()
            for channel, given in Counter(self._runtime.channel_of(*record[2:4]) for record in distinct).items():
                if channel is not None and given > self._totals.count_and_last_time(0, channel)[0]:
                    raise ValueError("An old event is missing from the summary. Summarize again.")

    def predict(self, now: datetime) -> Prediction | ClassProbabilities:
        """As `Predictor.predict` returns it. `now` cannot be before an event that has been counted.

        A delayed event is counted once any event or prediction has reached its time.
        """
        return self.predict_at(self.clock.read(now, "now"))

    def predict_at(self, now: int) -> Prediction | ClassProbabilities:
        if now == NO_TIME:
            raise ValueError("Give the time of the prediction, as a datetime.")
        if now < self.newest_time:
            raise ValueError("An event from after this time has been counted already. Predict for a later time.")
        self._advance_to(now)
        self._sum_up()
        runtime, size = self._runtime, self._runtime.about["events"]
        records = list(_RECORD.iter_unpack(self._recent[-max(size + 1, ENOUGH_FOR_A_SHARE) * _RECORD.size :]))
        runtime.check_codes([record[2] for record in records])
        events = [(time, token, value) for time, _, token, value, _ in records[-size - 1 :]]
        summary = (
            self._models.summary(self._totals.table(slice(1), np.array([now]))[0], self._has_code) if events else None
        )
        outputs = runtime.outputs(summary, events[-size:], events[0][0] if len(events) > size else NO_TIME)
        return runtime.result(outputs, is_empty=not events)

    @property
    def newest_time(self) -> int:
        return _RECORD.unpack_from(self._recent, -_RECORD.size)[0] if self._recent else NO_TIME

    def save(self) -> bytes:
        """For `follow(saved)` with the same model. It is patient data."""
        self._sum_up()
        trial, has_forgotten = self._runtime.about["trial"]["trial_id"].encode(), self._forgotten_up_to is not None
        times = self._latest_time, self._forgotten_up_to or 0
        zone = _ZONES.index(self.clock.has_zone)
        header = _HEADER.pack(_STATE_VERSION, trial, zone, has_forgotten, *times, len(self._recent))
        totals = [array.astype("<f8").tobytes() for array in (self._totals.of_any_channel, self._totals.of_series)]
        return zlib.compress(b"".join([header, *totals, self._has_code.tobytes(), self._recent, self._delayed]), 1)

    def _restore(self, saved: bytes) -> None:
        try:
            content = zlib.decompress(saved)
            version, trial, zone, has_forgotten, self._latest_time, forgotten, size = _HEADER.unpack_from(content)
        except (zlib.error, struct.error, TypeError):
            raise ValueError("The saved state is damaged. Give all the bytes that `save` returned.") from None
        if (version, trial.decode()) != (_STATE_VERSION, self._runtime.about["trial"]["trial_id"]):
            raise ValueError("The state was saved with another model. Follow the patient anew, from the first event.")
        self.clock, self._forgotten_up_to, at = Clock(_ZONES[zone]), forgotten if has_forgotten else None, _HEADER.size
        for array in (self._totals.of_any_channel, self._totals.of_series):
            array[:], at = np.frombuffer(content, "<f8", array.size, at).reshape(array.shape), at + array.nbytes
        self._has_code[:], at = np.frombuffer(content, bool, self._has_code.size, at), at + self._has_code.size
        self._recent, self._delayed = bytearray(content[at : at + size]), bytearray(content[at + size :])

    def _record(self, time: int, code: str, value: float) -> _Record | None:
        """None for a code that is excluded."""
        if (delay := self._runtime.delay_of(code)) is None:
            return None
        identity = hashlib.blake2b(struct.pack("qf", time, value) + code.encode(errors="replace"), digest_size=8)
        delay, token = delay * (time != NO_TIME), self._runtime.tokens.get(code, UNKNOWN_TOKEN)
        return time + delay, -float(np.float32(delay)) if delay else 0.0, token, value, identity.digest()

    def _remembers(self, record: _Record) -> bool:
        return record[4] in self._recent or record[4] in self._delayed

    def _is_forgotten(self, record: _Record) -> bool:
        return self._forgotten_up_to is not None and record[0] <= self._forgotten_up_to

    def _is_in_doubt(self, record: _Record) -> bool:
        """An event that is newer than all of its code is no repeat. An old one without statistics changes nothing."""
        if not self._is_forgotten(record) or (channel := self._runtime.channel_of(*record[2:4])) is None:
            return False
        self._sum_up()
        return record[0] <= self._totals.count_and_last_time(0, channel)[1]

    def _advance_to(self, time: int) -> None:
        self._latest_time = max(self._latest_time, time)
        while self._delayed and (record := _RECORD.unpack_from(self._delayed))[0] <= self._latest_time:
            del self._delayed[: _RECORD.size]
            self._count(record)

    def _count(self, record: _Record) -> None:
        time, _, token, value, _ = record
        _insert(self._recent, record)
        self._has_code[token : token + 1] = token != UNKNOWN_TOKEN
        # All events of the newest time are kept, since more of that time may follow.
        while len(self._recent) > self._remembered * _RECORD.size:
            if (oldest := _RECORD.unpack_from(self._recent)[0]) == self.newest_time:
                break
            del self._recent[: _RECORD.size]
            self._forgotten_up_to = oldest if self._forgotten_up_to is None else max(oldest, self._forgotten_up_to)
        if (channel := self._runtime.channel_of(token, value)) is not None:
            self._unsummed.append((channel, time, value))
            if len(self._unsummed) >= _SUMMED_AT_ONCE:
                self._sum_up()

    def _sum_up(self) -> None:
        if self._unsummed:
            channel, time, value = map(np.array, zip(*self._unsummed, strict=True))
            self._totals.add(np.zeros(len(channel), int), channel, time, value)
            self._unsummed.clear()


def _insert(records: bytearray, record: _Record) -> None:
    places = range(0, len(records), _RECORD.size)

    def order(place: int) -> tuple[int, float]:
        return _RECORD.unpack_from(records, place)[:2]

    is_newest = not records or order(places[-1]) <= record[:2]
    place = len(records) if is_newest else bisect_right(places, record[:2], key=order) * _RECORD.size
    records[place:place] = _RECORD.pack(*record)
