"""Sentences as batches of word numbers, for a `BucketingModule`."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any

import numpy as np

from mxdc.diagnostics import counted, note
from mxdc.frontend.engine.tensor import array_of
from mxdc.frontend.mxnet.io import DataBatch, DataDesc, DataIter

__all__ = ["BucketSentenceIter", "encode_sentences"]


def encode_sentences(
    sentences: Iterable[Iterable[Any]],
    vocab: dict[Any, int] | None = None,
    invalid_label: int = -1,
    invalid_key: Any = "\n",
    start_label: int = 0,
    unknown_token: Any = None,
) -> tuple[list[list[int]], dict[Any, int]]:
    numbers = (number for number in count(start_label) if number != invalid_label)
    known = {invalid_key: invalid_label} if vocab is None else vocab

    def number_of(word: Any) -> int:
        if word not in known:
            if vocab is not None and not unknown_token:
                raise AssertionError(f"Unknown token {word}")
            word = unknown_token or word
            known[word] = next(numbers)
        return known[word]

    return [list(map(number_of, sentence)) for sentence in sentences], known


class BucketSentenceIter(DataIter):
    """Each sentence is padded to the shortest bucket that holds it. A word's label is the next word."""

    def __init__(
        self,
        sentences: Sequence[Sequence[int]],
        batch_size: int,
        buckets: Sequence[int] | None = None,
        invalid_label: int = -1,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: Any = "float32",
        layout: str = "NT",
    ) -> None:
        if layout not in ("NT", "TN"):
            raise ValueError(f"Invalid layout {layout}: it must be NT or TN")
        super().__init__(batch_size)
        self.layout = layout
        self._names = (data_name, label_name)
        lengths = sorted(buckets or (size for size, n in Counter(map(len, sentences)).items() if n >= batch_size))
        rows: dict[int, list[list[int]]] = {}
        for sentence in sentences:
            if (place := bisect_left(lengths, len(sentence))) < len(lengths):
                padding = [invalid_label] * (lengths[place] + 1 - len(sentence))  # one more, for the last label
                rows.setdefault(lengths[place], []).append([*sentence, *padding])
        if dropped := len(sentences) - sum(map(len, rows.values())):
            note("too-long", f"left out {counted(dropped, 'sentence')} longer than the largest bucket")
        self._rows = {length: np.array(found, dtype) for length, found in rows.items()}
        self.buckets = sorted(rows)
        self.default_bucket_key = max(rows)
        self.provide_data, self.provide_label = self._described(self.default_bucket_key)
        self.reset()

    def _described(self, length: int) -> list[list[DataDesc]]:
        shape = (self.batch_size, length) if self.layout == "NT" else (length, self.batch_size)
        return [[DataDesc(name, shape, layout=self.layout)] for name in self._names]

    def reset(self) -> None:
        batches = []
        for rows in self._rows.values():
            np.random.shuffle(rows)
            batches += [
                rows[end - self.batch_size : end] for end in range(self.batch_size, len(rows) + 1, self.batch_size)
            ]
        self._batches = (batches[index] for index in np.random.permutation(len(batches)))

    def next(self) -> Any:
        rows = next(self._batches)
        length = rows.shape[1] - 1
        data, label = ([array_of(np.array(x if self.layout == "NT" else x.T))] for x in (rows[:, :-1], rows[:, 1:]))
        return DataBatch(data, label, 0, None, length, *self._described(length))
