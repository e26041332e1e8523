"""Data for block-scaled products, and their reference in float64."""

import itertools
import random

import jax.numpy as jnp
import numpy as np

from tests.blackwell.support import e2m1, e4m3, e5m2, e8m0, wide
from tests.support import bf16, f16, f32

TYPES = {"bf16": bf16, "f16": f16, "e4m3": e4m3, "e5m2": e5m2, "e2m1": e2m1}
SCALES = {"none": None, "e8m0": e8m0, "u8": np.uint8, "i8": np.int8, "e4m3": e4m3}
SUM_ERROR = 2.0**-19  # Of float32 sums, relative to the sum of their terms' sizes.


def as_scales(exponents, dtype):
    exponents = np.asarray(exponents)
    return exponents.astype(np.int8) if dtype == np.int8 else (exponents + 127).astype(np.uint8).view(dtype)


def operand(rows, k, type, scale_type, seed):
    """Data as [rows, K] that uses all its bits, and scales that differ from block to block."""
    random, dtype = np.random.default_rng(seed), SCALES[scale_type]
    data = (2 * random.normal(size=(rows, k))).astype(TYPES[type])
    if dtype is None:
        return data, None
    if dtype == e4m3:
        return data, random.uniform(0.1, 4, (rows, -(-k // 16))).astype(dtype)
    return data, as_scales(random.integers(-3, 4, (rows, -(-k // 32))), dtype)


def at_the_ends(types):
    """Ordinary, greatest, least and zero rows, each with scales that cancel the other side's or leave float32."""
    exponents = [-127, -126, -120, -101, -64, -20, -1, 0, 1, 20, 63, 101, 120, 126, 127, 128]
    for seed, type in enumerate(types):
        ordinary, info = abs(operand(16, 32, type, "none", seed)[0]), jnp.finfo(TYPES[type])
        least = np.zeros_like(ordinary)
        least[:, 0] = info.smallest_subnormal  # One term, as the tensor cores' sums of subnormals are less exact.
        yield np.concatenate([ordinary, np.full_like(ordinary, info.max), least, np.zeros_like(ordinary)])
        yield as_scales(exponents * 4, e8m0)[:, None]


def with_infinities_and_nans(types):
    for seed, type in enumerate(types):
        data, scale = operand(16, 64, type, "u8", seed)
        data[0], data[1], scale[2 + seed], scale[6 * seed, seed] = 0, 1, 0, 255
        if type != "e2m1":
            data[[2, 3, 4, 5], [3 + 37 * seed] * 3 + [7]] = np.array([np.inf, -np.inf, np.nan, np.inf]).astype(
                data.dtype
            )
        yield from (data, scale)


def dequantised(data, scale):
    if scale is None:
        return wide(data)
    if scale.dtype == np.int8:
        factors = 2.0 ** wide(scale)
    else:
        factors = wide(scale.view(e8m0) if scale.dtype == np.uint8 else scale)
    return wide(data) * np.repeat(factors, 16 if scale.dtype == e4m3 else 32, -1)[:, : data.shape[1]]


def assert_product(found, a, a_scale, b, b_scale, acc=0.0, dtype=f32):
    """`b` is [N,K]. Infinities and NaNs must be where float64 has them."""
    with np.errstate(all="ignore"):
        left, right = dequantised(a, a_scale), dequantised(b, b_scale)
        exact, sizes = left @ right.T + wide(acc), abs(left) @ abs(right.T) + abs(wide(acc))
        rounded = wide(exact.astype(dtype))
    assert (found.shape, found.dtype) == (exact.shape, dtype)
    found, finite, info = wide(found), np.isfinite(rounded), jnp.finfo(dtype)
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    allowed = (
        SUM_ERROR * sizes + float(info.eps) / 2 * abs(exact) + a.shape[1] * 2.0**-149 + float(info.smallest_subnormal)
    )
    np.testing.assert_array_less(abs(found[finite] - exact[finite]), allowed[finite])


def is_legal(case):
    """Scales of e4m3 go with e2m1 alone. Choices that `case` leaves open do not count."""
    sides = zip(case.get("types", ()), (case.get("a_scale"), case.get("b_scale")), strict=False)
    return all(type == "e2m1" or scale != "e4m3" for type, scale in sides)


def pairs_in(case):
    return set(itertools.combinations(case.items(), 2))


def legal_pairs(choices):
    options = [(name, value) for name, values in choices.items() for value in values]
    return [(x, y) for x, y in itertools.combinations(options, 2) if x[0] != y[0] and is_legal(dict((x, y)))]


def covering(choices):
    """Cases in which each value of a choice meets each value of every other."""
    draw, cases, seen = random.Random(0), [], set()
    for pair in sorted(legal_pairs(choices), key=lambda pair: -len(choices[pair[0][0]]) * len(choices[pair[1][0]])):
        if pair not in seen:
            drawn = (
                {name: draw.choice(values) for name, values in choices.items()} | dict(pair) for _ in itertools.count()
            )
            cases.append(max(itertools.islice(filter(is_legal, drawn), 16), key=lambda c: len(pairs_in(c) - seen)))
            seen |= pairs_in(cases[-1])
    return cases


def case_name(case):
    return "-".join("x".join(map(str, value)) if isinstance(value, tuple) else str(value) for value in case.values())
