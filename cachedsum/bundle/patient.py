"""One patient, followed event by event by a live model."""

import hashlib
import struct
import zlib
from bisect import bisect_right
from datetime import datetime

import numpy as np

from cachedsum.bundle.events import Clock
from cachedsum.bundle.runtime import ENOUGH_FOR_A_SHARE, UNKNOWN_TOKEN, ClassProbabilities, Prediction, Runtime
from cachedsum.tabular.running import NO_TIME, Totals

_STATE_VERSION = 1
_REMEMBERED = 256
_SUMMED_AT_ONCE = 128
_ZONES = (None, False, True)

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
        self._unsummed: list[tuple[int, int, float]] = []
        self._latest_time = NO_TIME
        self._forgotten_up_to: int | None = None
        if saved is not None:
            self._restore(saved)

    def add(self, time: datetime | None, code: str, value: float | None = None) -> None:
        """Take in one event. A static fact has the time None.

        A late event counts at its own time. One with the same time, code and value as another counts once, as in
        training. If it is too old to tell whether it is such a repeat, this raises a ValueError and changes nothing.
        """
        self.add_checked(*self.clock.read_event((time, code, value), "the event"))

    def add_checked(self, time: int, code: str, value: float, skip_if_old: bool = False) -> bool:
        """Whether the event is new to the model. With `skip_if_old`, one from before the recent ones is not."""
        if (delay := self._runtime.delay_of(code)) is None:
            return False
        identity = hashlib.blake2b(
            struct.pack("qf", time, value) + code.encode(errors="replace"), digest_size=8
        ).digest()
        if identity in self._recent or identity in self._delayed:
            return False
        delay, token = delay * (time != NO_TIME), self._runtime.tokens.get(code, UNKNOWN_TOKEN)
        if self._forgotten_up_to is not None and time + delay <= self._forgotten_up_to:
            if skip_if_old:
                return False
            self._refuse_if_in_doubt(time + delay, self._runtime.channel_of(token, value))
        self._advance_to(time)
        record = time + delay, -float(np.float32(delay)) if delay else 0.0, token, value, identity
        if time + delay > self._latest_time:
            _insert(self._delayed, record)
        else:
            self._count(record)
        return True

    def predict(self, now: datetime) -> Prediction | ClassProbabilities:
        """As `Predictor.predict` returns it. `now` cannot be before an event that has been added."""
        return self.predict_at(self.clock.read(now, "now"))

    def predict_at(self, now: int) -> Prediction | ClassProbabilities:
        if now == NO_TIME:
            raise ValueError("Give the time of the prediction, as a datetime.")
        if now < self.newest_time:
            raise ValueError("The patient has an event from after this time. Predict for a later time.")
        self._advance_to(now)
        self._sum_up()
        runtime, size = self._runtime, self._runtime.about["events"]
        records = list(_RECORD.iter_unpack(self._recent[-max(size + 1, ENOUGH_FOR_A_SHARE) * _RECORD.size :]))
        runtime.check_codes([record[2] for record in records])
        events = [(time, token, value) for time, _, token, value, _ in records[-size - 1 :]]
        summary = self._models.summary(self._totals.table(slice(1), np.array([now]))[0]) if events else None
        outputs = runtime.outputs(summary, events[-size:], events[0][0] if len(events) > size else NO_TIME)
        return runtime.result(outputs, is_empty=not events)

    @property
    def has_events(self) -> bool:
        return bool(self._recent)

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
        return zlib.compress(b"".join([header, *totals, self._recent, self._delayed]), 1)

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
        self._recent, self._delayed = bytearray(content[at : at + size]), bytearray(content[at + size :])

    def _refuse_if_in_doubt(self, time: int, channel: int | None) -> None:
        """An event that is newer than all of its code is no repeat. One without statistics changes nothing."""
        self._sum_up()
        if channel is not None and time <= self._totals.last_time(0, channel):
            raise ValueError(
                f"The event is older than the last {self._remembered} and not the newest of its code, so it may have "
                "been counted already. If it is new, follow the patient anew from the whole record."
            )

    def _advance_to(self, time: int) -> None:
        self._latest_time = max(self._latest_time, time)
        while self._delayed and (record := _RECORD.unpack_from(self._delayed))[0] <= self._latest_time:
            del self._delayed[: _RECORD.size]
            self._count(record)

    def _count(self, record: _Record) -> None:
        time, _, token, value, _ = record
        _insert(self._recent, record)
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
