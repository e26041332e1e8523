"""Whether two configurations gave the same results, up to rounding."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

CHUNK = 2**20  # Elements that are widened at a time.
TYPICAL_SAMPLE = 2**16


@dataclass(frozen=True)
class Tolerance:
    """None stands for what suits each result's type."""

    rtol: float | None = None
    atol: float | None = None


@dataclass(frozen=True)
class Difference:
    """How many elements are too far apart, and the worst of them."""

    count: int
    index: tuple[int, ...]
    allowed: float


def default_rtol(dtype: Any) -> float:
    """A narrow result is rounded once from a wider sum. A wide one shows the order in which that sum was taken."""
    info = jnp.finfo(dtype)
    return float(info.eps) * (1 if info.bits <= 8 else 4 if info.bits == 16 else 1024)


def difference(a: np.ndarray, b: np.ndarray, tolerance: Tolerance) -> Difference | None:
    """Elements agree if they are equal, both NaN, or within `atol + rtol * min(|a|, |b|)`."""
    flat_a, flat_b = a.ravel(), b.ravel()
    if np.array_equal(flat_a.view(np.uint8), flat_b.view(np.uint8)):
        return None
    is_inexact = jnp.issubdtype(a.dtype, jnp.inexact)
    rtol = (default_rtol(a.dtype) if tolerance.rtol is None else tolerance.rtol) if is_inexact else 0.0
    # A sum that cancels to nearly nothing still has the rounding errors of its terms.
    atol = rtol * _typical_size(flat_a) if tolerance.atol is None else tolerance.atol
    count, worst = 0, (0.0, 0, 0.0)
    for start in range(0, a.size, CHUNK):
        x, y = flat_a[start : start + CHUNK], flat_b[start : start + CHUNK]
        distance, size = _float_distance(x, y) if is_inexact else (_integer_distance(x, y), np.zeros(x.shape))
        allowed = atol + rtol * size
        (wrong,) = np.nonzero(distance > allowed)
        if wrong.size:
            excess = distance[wrong] - allowed[wrong]
            count, at = count + wrong.size, wrong[excess.argmax()]
            worst = max(worst, (excess.max(), start + at, allowed[at]), key=lambda found: found[0])
    return Difference(count, tuple(map(int, np.unravel_index(worst[1], a.shape))), float(worst[2])) if count else None


def _widened(x: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # A signalling NaN.
        return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)


def _float_distance(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    x, y = _widened(x), _widened(y)
    same, finite = (x == y) | (np.isnan(x) & np.isnan(y)), np.isfinite(x) & np.isfinite(y)
    with np.errstate(invalid="ignore", over="ignore"):
        distance = np.where(same, 0.0, np.where(finite, abs(x - y), np.inf))
    return distance, np.where(finite, np.minimum(abs(x), abs(y)), 0.0)


def _integer_distance(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Subtracted as integers, since a float cannot tell large neighbours apart."""
    x, y = (each if each.itemsize == 8 else each.astype(np.int64) for each in (x, y))
    return (np.maximum(x, y) - np.minimum(x, y)).view(np.uint64).astype(np.float64)


def _typical_size(flat: np.ndarray) -> float:
    """A median, which a few vast values such as a mask's do not move."""
    sample = (
        flat if flat.size <= TYPICAL_SAMPLE else flat[np.random.default_rng(0).integers(0, flat.size, TYPICAL_SAMPLE)]
    )
    sizes = abs(_widened(sample))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.median(sizes)) if sizes.size else 0.0
