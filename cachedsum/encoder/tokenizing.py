"""From passages to token sequences that fit a model, without dropping any text."""

from collections.abc import Sequence
from typing import Any

SEPARATOR = "; "


class Splitter:
    def __init__(self, tokenizer: Any, limit: int, prompt: str = "", lowers_case: bool = False) -> None:
        self._tokenizer, self.limit, self._prompt, self._lowers_case = tokenizer, limit, prompt, lowers_case
        [opening] = self._tokenize([""])
        self._room = limit - len(opening)
        self.prompt_tokens = len(opening) - (bool(opening) and opening[-1] in tokenizer.all_special_ids)
        """With any special token before it."""
        self._token_counts: dict[str, int] = {}

    def split(self, passages: Sequence[Sequence[str]]) -> list[list[list[int]]]:
        """For each passage (a run of phrases), its pieces: one if it fits, else several, cut between phrases."""
        whole = self._tokenize([SEPARATOR.join(phrases) for phrases in passages])
        return [
            [tokens] if len(tokens) <= self.limit else self._pieces(phrases)
            for phrases, tokens in zip(passages, whole, strict=True)
        ]

    def count(self, phrase: str, is_first: bool = False) -> int:
        """The tokens that the phrase adds to a passage."""
        text = phrase if is_first else SEPARATOR + phrase
        if text not in self._token_counts:
            self._token_counts[text] = len(self._tokenize([text], is_whole=False)[0])
        return self._token_counts[text]

    def _tokenize(self, texts: list[str], is_whole: bool = True) -> list[list[int]]:
        texts = [self._prompt * is_whole + text for text in texts]
        texts = [text.lower() for text in texts] if self._lowers_case else texts
        options = {"add_special_tokens": is_whole, "truncation": False, "return_attention_mask": False}
        encoded = self._tokenizer(texts, verbose=False, **options)
        return encoded["input_ids"]

    def _pieces(self, phrases: Sequence[str]) -> list[list[int]]:
        """Consecutive runs of phrases, each as long as fits."""
        pieces = []
        start, used = 0, self.count(phrases[0], is_first=True)
        for index in range(1, len(phrases)):
            used += self.count(phrases[index])
            if used > self._room:
                pieces += self._fit(phrases[start:index])
                start, used = index, self.count(phrases[index], is_first=True)
        return pieces + self._fit(phrases[start:])

    def _fit(self, phrases: Sequence[str]) -> list[list[int]]:
        """Halves a run that is still too long: one huge phrase, or tokens that did not add up across a separator."""
        tokens = self._tokenize([SEPARATOR.join(phrases)])[0]
        if len(tokens) <= self.limit:
            return [tokens]
        if len(phrases) > 1:
            return self._fit(phrases[: len(phrases) // 2]) + self._fit(phrases[len(phrases) // 2 :])
        text = phrases[0]
        middle = max(text.rfind(" ", 0, len(text) // 2), 0) or len(text) // 2
        return self._fit([text[:middle]]) + self._fit([text[middle:]])
