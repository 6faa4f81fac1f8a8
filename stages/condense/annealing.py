"""Run simulated annealing over a first-match rule list, in batches that Ctrl-C can interrupt."""

import math

import numpy as np

from ...model.core.arrays import Ints
from ...model.core.threads import stop_if_interrupted
from .annealing_kernel import Schedule, Workspace, run_moves
from .problem import AnnealingProblem
from .proposals import ProposalForest

# Bitset words read per kernel call. Ctrl-C takes effect only between calls.
_WORDS_PER_CALL = 3e8


def anneal_list(
    problem: AnnealingProblem, paths: ProposalForest, initial: Ints, capacity: int, move_count: int,
    temperatures: tuple[float, float], state: Ints,
) -> tuple[Ints, float]:  # fmt: skip
    """Anneal from `initial`; return the best list of at most `capacity` rules, and its cost.

    The temperature falls geometrically from `temperatures[0]` to `temperatures[1]`. After the
    moves, rules and conditions are removed one at a time while that lowers the cost.
    """
    word_count, class_count, (hot, cold) = (
        len(problem.all_samples),
        len(problem.max_rows_per_sample),
        temperatures,
    )
    current, best = np.zeros((2, capacity, *initial.shape[1:]), np.int64)
    last_used, order, trial = np.zeros((3, capacity + 1), np.int64)
    covers, reaching = np.zeros((2, capacity + 1, word_count), np.uint64)
    work = Workspace(
        np.zeros((capacity + 1, *initial.shape[1:]), np.int64), covers, np.zeros(capacity + 1),
        last_used, order, trial, reaching, np.zeros((capacity + 1, 5)),
        np.zeros(word_count, np.uint64),
    )  # fmt: skip
    work.prefix_costs[0, 2] = math.inf  # The first rule of a falling list may have any rate.
    size = best_size = len(initial)
    current[:size] = best[:size] = initial
    best_cost, done, cooling = math.inf, 0, (cold / hot) ** (1 / max(1, move_count))
    while True:
        stop_if_interrupted()
        # A list may grow to one rule per class, and a class takes as long as a few words.
        reads = (word_count + 4 * class_count) * max(size, min(capacity, class_count), 20)
        batch_size = min(move_count - done, math.ceil(_WORDS_PER_CALL / reads))
        schedule = Schedule(
            batch_size, hot * cooling**done, cooling, done + batch_size == move_count
        )
        size, best_size, best_cost = run_moves(
            problem, paths, work, schedule, current, size, best, best_size, best_cost, state
        )
        done, last_used[:] = done + batch_size, 0
        if done == move_count:
            return best[:best_size], best_cost
