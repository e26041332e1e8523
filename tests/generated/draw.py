"""Random shapes, layouts, buffers and data. Layouts and buffers come as source text."""

import math

import numpy as np

from mosaicgpu import testing
from tests.generated import elements
from tests.support import converted

MAX_SIZE = 4096
MAX_REGISTERS = 12  # In a layout with no needless copies.


def power_of_two_in(n):
    return n & -n


def threads(warps):
    """How many threads can hold different elements."""
    return 32 * power_of_two_in(warps)


def is_small(shape, warps):
    size = math.prod(shape)
    return len(shape) <= 4 and size <= MAX_SIZE and size <= MAX_REGISTERS * min(power_of_two_in(size), threads(warps))


def subset(random, items, least=0):
    return tuple(sorted(random.sample(list(items), random.randint(least, len(items)))))


def permutation(random, count):
    return tuple(random.sample(range(count), count))


def divisor(random, n):
    return random.choice([d for d in range(1, n + 1) if n % d == 0])


def factors(random, size, rank):
    """A shape of this size."""
    extents, prime = [1] * rank, 2
    favourite = random.randrange(rank)
    while size > 1:
        if size % prime:
            prime += 1
        else:
            extents[random.choice([favourite, random.randrange(rank), random.randrange(rank)])] *= prime
            size //= prime
    return tuple(extents)


def shape(random, warps, least_rank=0):
    rank = max(least_rank, random.choice([0, 1, 1, 2, 2, 2, 2, 3, 3, 4]))
    while rank:
        size = random.choice([1, 1, 1, 1, 3, 3, 5, 7, 9]) * threads(warps) * 8 >> random.choice(
            [0, 1, 1, 2, 2, 3, 4, 8]
        )
        if size and is_small((size,), warps):
            return factors(random, size, rank)
    return ()


def _named_layouts(random, shape, warps):
    vector = math.gcd(random.choice([1, 2, 4, 8]), math.prod(shape))
    yield f"strided({shape}, vector={vector}, warps={warps})"
    if warps % 4 == 0 and len(shape) == 1 and shape[0] % 8 == 0 and shape[0] <= 128:
        yield f"wgmma_columns({warps})"
    if warps % 4 == 0 and len(shape) == 1 and shape[0] % (16 * warps) == 0 and shape[0] <= 128 * warps:
        yield f"wgmma_rows({warps})"
    if warps % 4 == 0 and len(shape) == 2 and all(n.bit_count() == 1 or n % (16 * warps) == 0 for n in shape):
        operand = random.choice(["jnp.bfloat16", "jnp.int8", "jnp.float32"])
        for flip, (rows, columns) in (("", shape), (".T", shape[::-1])):
            if max(1, rows // (8 * warps)) * columns <= 128:
                yield from (f"wgmma({warps}){flip}", f"wgmma_transposed({warps}){flip}")
                yield f"wgmma_operand({operand}, {warps}){flip}"


def layout(random, shape, warps):
    """A named layout, or bits dealt out at random, with copies and with bases XORed into one another."""
    rank, count = len(shape), threads(warps).bit_length() - 1
    if random.random() < 0.4:
        return "mg.Layout." + random.choice(list(_named_layouts(random, shape, power_of_two_in(warps))))
    bits = [
        tuple((1 << bit) * (d == axis) for d in range(rank))
        for axis in reversed(range(rank))
        for bit in range(power_of_two_in(shape[axis]).bit_length() - 1)
    ]
    vector = random.randint(0, min(3, max(0, len(bits) - count)))
    bases = bits[vector:] + [(0,) * rank] * max(random.choice([0, 0, 1]), count + vector - len(bits))
    if random.random() < 0.8:
        random.shuffle(bases)
    for _ in range(random.choice([0, 0, 1, 3])):
        i, j = random.sample(range(len(bases)), 2)
        bases[i] = tuple(a ^ b for a, b in zip(bases[i], bases[j], strict=True))
    return f"mg.Layout(registers={bits[:vector] + bases[count:]}, lanes={bases[:5]}, warps={bases[5:count]})"


def transforms(random, shape, dtype):
    """Up to two tilings and transposes, and then perhaps a swizzle."""
    stored, chosen = list(shape), []
    for _ in range(random.randint(0, 2) if shape else 0):
        if random.random() < 0.5:
            tile = [divisor(random, n) for n in stored[-random.randint(1, 2) :]]
            stored[-len(tile) :] = [n // t for n, t in zip(stored[-len(tile) :], tile, strict=True)] + tile
            chosen.append(f"mg.Tile{tuple(tile)}")
        else:
            axes = permutation(random, len(stored))
            stored = [stored[axis] for axis in axes]
            chosen.append(f"mg.Transpose{axes}")
    bits = elements.width(dtype)
    widths = [width for width in (128, 64, 32) if stored and stored[-1] * bits % (8 * width) == 0]
    if width := random.choice([0, *widths]):
        chosen += [f"mg.Tile{(*stored[-2:-1], 8 * width // bits)}", f"mg.Swizzle({width})"]
    return chosen


def generator(random):
    return np.random.default_rng(random.getrandbits(32))


def data(random, shape, dtype):
    """Random bits with edge values, mixed with ordinary numbers so that not every result is infinite or NaN."""
    wild = testing.random_array(shape, dtype, seed=random.getrandbits(32))
    if dtype == elements.BOOL:
        return wild
    numbers = generator(random)
    ordinary = converted(np.asarray(numbers.normal(0, 4, shape), np.float32), dtype)
    return np.where(numbers.random(shape) < random.choice([1, 1, 0.5, 0.02]), wild, ordinary)


def number(random, dtype):
    """A Python number that this type can meet."""
    if dtype == elements.BOOL:
        return random.choice([False, True])
    if dtype in elements.FLOATS:
        return random.choice([0, 1, -1, 2, 3, -0.0, 0.5, 0.1, -2.5, 1e-3, 1000.0, 1e-40, 1e30])
    return int(random.choice(testing.edge_values(dtype).tolist()))
