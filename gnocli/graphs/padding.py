"""Conversion between the concatenated rows of several cases and one padded matrix per case."""

# B cases, N rows in total. Case b has the rows offsets[b] to offsets[b + 1].

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


def pad_cases(rows: Tensor, offsets: Sequence[int]) -> Tensor:
    """[N, ...] to [B, the largest row count, ...], padded with zeros. Cases of one size give a view."""
    row_counts = count_case_rows(offsets)
    if _are_equal(row_counts):
        return rows.unflatten(0, (len(row_counts), row_counts[0]))
    return pad_sequence(list(rows.split(row_counts)), batch_first=True)


def unpad_cases(cases: Tensor, offsets: Sequence[int]) -> Tensor:
    """The inverse of `pad_cases`."""
    row_counts = count_case_rows(offsets)
    if _are_equal(row_counts):
        return cases.flatten(0, 1)
    return torch.cat([rows[:count] for rows, count in zip(cases, row_counts, strict=True)])


def count_case_rows(offsets: Sequence[int]) -> list[int]:
    return [stop - start for start, stop in pairwise(offsets)]


def _are_equal(row_counts: list[int]) -> bool:
    return all(count == row_counts[0] for count in row_counts)
