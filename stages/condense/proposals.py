"""Propose rules for the search: the incoming rules, and every path of a small bootstrap forest."""

from collections.abc import Callable
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from ...model.core.arrays import Floats, Ints, expand_segment_ids, sum_by_index
from ...plugins import shares
from ..shared.search.codes import MAX_MASK_VALUES, NEGATED, OR_MISSING, SLOT_STRIDE, Codebook
from ..shared.search.driver import SearchInput
from ..shared.search.forest import TREE_COUNT, drop_rejected_columns, grow_forest
from ..shared.tree import GrowthResult

_MAX_INCOMING_RULES = 300  # Those with the most support are used.


class ProposalForest(NamedTuple):
    """A forest of conditions. Each node proposes a rule: its condition and its ancestors'."""

    parent: Ints
    feature: Ints
    code: Ints


def propose_rules(
    inputs: SearchInput, compute_impurity: Callable[[GrowthResult], Floats]
) -> tuple[ProposalForest, Floats]:
    """Return the proposals, and each feature's fraction of the forest's impurity reduction.

    `compute_impurity` gives each node's weighted impurity. The columns that the criterion rejects
    are removed from the codebook.
    """
    rules, codebook = inputs.incoming, inputs.codebook
    growth = grow_forest(codebook.sample, rules.classes, inputs.criterion, inputs.rng)
    drop_rejected_columns(codebook, rules, inputs.criterion, growth)
    tree_paths, loss = _encode_tree_paths(growth, codebook), compute_impurity(growth)
    gains = loss[growth.parent[TREE_COUNT::2]] - loss[TREE_COUNT::2] - loss[TREE_COUNT + 1 :: 2]
    importance = shares(
        sum_by_index(tree_paths.feature[::2], np.maximum(gains, 0), len(growth.features))
    )
    incoming_nodes: list[tuple[int, int, int]] = []
    encode_condition = cache(lambda condition: list(codebook.encode_conditions([condition])))
    # The last digits of a sum of weights depend on the order of the rows, and must not break a tie.
    for rule in sorted(rules.rules, key=lambda rule: -float(f"{rule.support:.9g}"))[
        :_MAX_INCOMING_RULES
    ]:
        parent = -1
        for encoded in chain.from_iterable(map(encode_condition, rule.conditions)):
            incoming_nodes.append((parent, *encoded))
            parent = len(tree_paths.parent) + len(incoming_nodes) - 1
    incoming = np.array(incoming_nodes, np.int64).reshape(-1, 3).T
    return ProposalForest(*map(np.concatenate, zip(tree_paths, incoming, strict=True))), importance


def _encode_tree_paths(growth: GrowthResult, codebook: Codebook) -> ProposalForest:
    features = growth.features
    node_features: list[Ints] = [np.empty(0, np.int64)]
    codes = node_features.copy()
    for routes, _ in growth.levels:
        split, bin_counts = expand_segment_ids(routes.start), features.bin_counts[routes.feature]
        slot = (routes.bin + 1) % (bin_counts[split] + 1)
        is_left = routes.branch == 0
        indexed = codebook.indexed[routes.feature]
        # The first branch's code; the second branch gets its complement.
        bits, max_slot = np.zeros((2, len(routes.node)), np.int64)
        np.bitwise_or.at(bits, split[is_left], 1 << np.minimum(slot[is_left], MAX_MASK_VALUES))
        np.maximum.at(max_slot, split[is_left], slot[is_left])
        code = np.where(indexed, (max_slot - 1) * SLOT_STRIDE + (bits & OR_MISSING), bits)
        for s in np.flatnonzero(indexed & ~features.ordered[routes.feature]).tolist():
            bins = routes.bin[(split == s) & is_left & (slot > 0)].tolist()
            code[s] = codebook.encode_set(int(routes.feature[s]), bins) + (bits[s] & OR_MISSING)
        full_mask = (2 << np.minimum(bin_counts, MAX_MASK_VALUES)) - 2
        missing_flag = OR_MISSING * features.has_missing[routes.feature]
        complement = code ^ (np.where(indexed, NEGATED, full_mask) | missing_flag)
        node_features.append(np.repeat(routes.feature, 2))
        codes.append(np.column_stack([code, complement]).ravel())
    parent = np.maximum(growth.parent[TREE_COUNT:] - TREE_COUNT, -1)
    return ProposalForest(parent, np.concatenate(node_features), np.concatenate(codes))
