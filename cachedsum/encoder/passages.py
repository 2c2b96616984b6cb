"""Texts to encode, held as ranges of one array of phrase numbers so that workers can share it."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from cachedsum.base.hashing import hash_texts

KEY = np.dtype("S16")
_CHARACTERS_PER_TOKEN = 3.5


@dataclass(frozen=True)
class Passages:
    """Passage i is the phrases numbered `sequence[start[i]:stop[i]]`; its key is a hash of their text."""

    phrases: list[str]
    sequence: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    keys: np.ndarray

    @classmethod
    def of(cls, phrases: list[str], sequence: np.ndarray, start: np.ndarray, stop: np.ndarray) -> "Passages":
        phrase_hash = hash_texts(phrases)
        hashes = [
            hashlib.sha256(phrase_hash.take(sequence[first:end]).data).digest()[: KEY.itemsize]
            for first, end in zip(start.tolist(), stop.tolist(), strict=True)
        ]
        return cls(phrases, sequence, start, stop, np.frombuffer(b"".join(hashes), KEY))

    @classmethod
    def joined(cls, groups: list["Passages"]) -> "Passages":
        if len(groups) == 1:
            return groups[0]
        phrases: list[str] = []
        sequences, starts, stops, before = [np.empty(0, np.int32)], [np.empty(0, int)], [np.empty(0, int)], 0
        for group in groups:
            sequences.append(group.sequence + len(phrases))
            starts.append(group.start + before)
            stops.append(group.stop + before)
            phrases, before = phrases + group.phrases, before + len(group.sequence)
        keys = np.concatenate([np.empty(0, KEY), *(group.keys for group in groups)])
        return cls(phrases, np.concatenate(sequences), np.concatenate(starts), np.concatenate(stops), keys).distinct()

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, which: np.ndarray) -> "Passages":
        return replace(self, start=self.start[which], stop=self.stop[which], keys=self.keys[which])

    def distinct(self) -> "Passages":
        """The first passage with each text, in the same order."""
        return self.take(np.sort(np.unique(self.keys, return_index=True)[1]))

    def texts(self, which: slice) -> list[list[str]]:
        ranges = zip(self.start[which], self.stop[which], strict=True)
        return [[self.phrases[number] for number in self.sequence[first:end].tolist()] for first, end in ranges]

    def total(self, per_phrase: np.ndarray) -> np.ndarray:
        """For each passage, the sum of a whole number over its phrases."""
        running = np.zeros(len(self.sequence) + 1, np.uint32)  # may wrap around, which differences undo
        np.cumsum(per_phrase.astype(np.uint32)[self.sequence], out=running[1:])
        return (running[self.stop] - running[self.start]).astype(np.int64)

    def rough_tokens(self) -> np.ndarray:
        return self.total(np.array([len(phrase) + 2 for phrase in self.phrases])) / _CHARACTERS_PER_TOKEN + 2
