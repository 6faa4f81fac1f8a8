"""Sample sets as bitsets, and weighted sums over them computed by popcount."""

import math
from typing import NamedTuple

import numpy as np

from ...model.core.arrays import Flags, Floats, Ints
from ...model.core.jit import allocating_kernel, popcount


def pack_bits(passes: Flags) -> Ints:
    words = np.zeros((len(passes) + 63) // 64, np.uint64)
    words.view(np.uint8)[: (len(passes) + 7) // 8] = np.packbits(passes, bitorder="little")
    return words


def unpack_bits(words: Ints, sample_count: int) -> Flags:
    """Invert `pack_bits` along the last axis."""
    return np.unpackbits(words.view(np.uint8), -1, sample_count, "little").view(bool)


class BitPlanes(NamedTuple):
    """One value per sample, quantised and stored as one bitset per binary digit."""

    bits: Ints
    """(planes, words). The first plane contains every sample."""
    plane_values: Floats
    """The value that each plane adds to the samples that it contains."""

    @classmethod
    def from_values(cls, values: Floats, digits: int) -> "BitPlanes":
        """Quantise `values` to `digits` bits, diffusing the rounding errors so that sums cancel
        them.
        """
        low, high = float(values.min()), float(values.max())
        step = max(high, -low) / (2**digits - 1) or 1.0
        plane_count = math.ceil((high - low) / step).bit_length()
        plane_values = np.append(low, step * 2.0 ** np.arange(plane_count))
        return cls(_build_planes(values, low, step, plane_count), plane_values)

    def sum_sets(self, sets: Ints) -> Floats:
        """Return the sum of the values over each bitset of `sets`, which is (sets, words)."""
        return self.sum_intersections(sets, self.bits[:1])[:, 0]

    def sum_intersections(self, sets: Ints, others: Ints) -> Floats:
        """Return (sets, others): the sum of the values over each pair's intersection."""
        return _sum_intersections(sets, others, self.bits, self.plane_values)


@allocating_kernel
def _build_planes(values: Floats, low: float, step: float, plane_count: int) -> Ints:
    word_count = (len(values) + 63) // 64
    bits = np.zeros((1 + plane_count, word_count), np.uint64)
    codes = np.zeros(64 * word_count, np.uint64)
    total, emitted, scale = 0.5, 0, 1 / step
    for sample in range(len(values)):
        total += (values[sample] - low) * scale
        codes[sample] = 1 + 2 * min(int(total) - emitted, (1 << plane_count) - 1)
        emitted = int(total)
    for w in range(word_count):
        word_codes = codes[64 * w : 64 * w + 64]
        for plane in range(1 + plane_count):
            word = np.uint64(0)
            for bit in range(len(word_codes)):
                word |= (word_codes[bit] >> np.uint64(plane) & np.uint64(1)) << np.uint64(bit)
            bits[plane, w] = word
    return bits


@allocating_kernel
def _sum_intersections(sets: Ints, others: Ints, planes: Ints, plane_values: Floats) -> Floats:
    sums = np.zeros((len(sets), len(others)))
    for i in range(len(sets)):
        for j in range(len(others)):
            for plane in range(len(planes)):
                count = 0
                for w in range(sets.shape[1]):
                    count += popcount(sets[i, w] & others[j, w] & planes[plane, w])
                sums[i, j] += plane_values[plane] * count
    return sums


@allocating_kernel
def sum_set_weights(sets: Ints, weights: Floats, sample_count: int) -> Floats:
    """Return, for each sample, the sum of the `weights` of the `sets` that contain it."""
    sums = np.zeros(64 * sets.shape[1])
    for w in range(sets.shape[1]):
        word_sums = sums[64 * w : 64 * w + 64]
        for index in range(len(sets)):
            word, weight = sets[index, w], weights[index]
            for bit in range(len(word_sums)):
                word_sums[bit] += weight if word >> np.uint64(bit) & np.uint64(1) else 0.0
    return sums[:sample_count]
