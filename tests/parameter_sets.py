"""Subsets of a cross product of test parameters."""

from itertools import combinations, product

BOTH_PRECISIONS = "float32", "bfloat16"


def list_pairwise_cases(*axes):
    """Return tuples of one value per axis, in which each pair of values of two axes occurs."""
    pairs_by_case = {
        indices: set(combinations(enumerate(indices), 2))
        for indices in product(*(range(len(axis)) for axis in axes))
    }
    uncovered_pairs, cases = set().union(*pairs_by_case.values()), []
    while uncovered_pairs:
        indices = max(pairs_by_case, key=lambda case: len(pairs_by_case[case] & uncovered_pairs))
        uncovered_pairs -= pairs_by_case[indices]
        cases.append(tuple(axis[index] for axis, index in zip(axes, indices, strict=True)))
    return cases


def list_cycled_cases(*axes):
    """Return tuples of one value per axis, in which each value of each axis occurs."""
    case_count = max(map(len, axes))
    return [tuple(axis[index % len(axis)] for axis in axes) for index in range(case_count)]
