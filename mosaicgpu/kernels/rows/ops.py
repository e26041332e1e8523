"""The arithmetic of each op, in float32. None of it knows where a row lies."""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np

import mosaicgpu as mg

Summary: TypeAlias = tuple[mg.Value, ...]  # The few numbers that stand for some elements of a row.
Inputs: TypeAlias = Sequence[mg.Value]  # Each operand and then any weight, as [rows, threads, elements].


class RowOp(abc.ABC):
    """Each element of the result follows from the inputs in its place, and from a summary of their whole row."""

    name: ClassVar[str]
    operands: ClassVar[int] = 1
    fill: ClassVar[float] = 0.0  # An element that changes no summary.
    empty: ClassVar[tuple[float, ...]] = (0.0,)  # The summary of no elements.
    sums_columns: ClassVar[bool] = False

    @abc.abstractmethod
    def extend(self, summary: Summary, pieces: Sequence[Inputs]) -> Summary:
        """Each thread's summary, with these elements taken in."""

    def merge(self, summary: Summary, axis: int) -> Summary:
        return tuple(x.sum(axis, keepdims=True) for x in summary)

    @abc.abstractmethod
    def finish(self, inputs: Inputs, own: Summary, whole: Summary) -> Sequence[mg.Value]:
        """The result, and with `sums_columns` the terms of those sums. `own` covers at least the thread's `inputs`."""


@dataclass(frozen=True)
class Softmax(RowOp):
    """A summary is a maximum, and the sum of exponentials relative to it."""

    name = "softmax"
    fill = -math.inf
    empty = (float(np.finfo(np.float32).min), 0.0)  # A finite maximum, so that a part that is all -inf sums to 0.

    def extend(self, summary: Summary, pieces: Sequence[Inputs]) -> Summary:
        peak = summary[0]
        for (x,) in pieces:
            peak = mg.maximum(peak, x.max(2, keepdims=True))
        return peak, _plus(summary[1] * _exp(summary[0] - peak), [_exp(x - peak) for (x,) in pieces])

    def merge(self, summary: Summary, axis: int) -> Summary:
        peaks, totals = summary
        peak = peaks.max(axis, keepdims=True)
        return peak, (totals * _exp(peaks - peak)).sum(axis, keepdims=True)

    def finish(self, inputs: Inputs, own: Summary, whole: Summary) -> Sequence[mg.Value]:
        # Relative to the thread's own maximum, the exponentials are those that its registers may still hold.
        return [_exp(inputs[0] - own[0]) * mg.divide(_exp(own[0] - whole[0]), whole[1], approx=True)]


@dataclass(frozen=True)
class SoftmaxGradient(RowOp):
    """Of y and dy. A summary is the sum of their products."""

    name = "softmax_gradient"
    operands = 2

    def extend(self, summary: Summary, pieces: Sequence[Inputs]) -> Summary:
        return (_plus(summary[0], [y * dy for y, dy in pieces]),)

    def finish(self, inputs: Inputs, own: Summary, whole: Summary) -> Sequence[mg.Value]:
        y, dy = inputs
        return [y * (dy - whole[0])]


@dataclass(frozen=True)
class _Norm(RowOp):
    length: int
    eps: float

    def _scale(self, squares: mg.Value) -> mg.Value:
        return mg.rsqrt(squares * (1 / self.length) + self.eps, approx=True)


@dataclass(frozen=True)
class RmsNorm(_Norm):
    """A summary is the sum of squares."""

    name = "rms_norm"

    def extend(self, summary: Summary, pieces: Sequence[Inputs]) -> Summary:
        return (_plus(summary[0], [x * x for x, _ in pieces]),)

    def finish(self, inputs: Inputs, own: Summary, whole: Summary) -> Sequence[mg.Value]:
        x, weight = inputs
        return [x * self._scale(whole[0]) * weight]


@dataclass(frozen=True)
class RmsNormGradient(_Norm):
    """Of x and dy. A summary is the sums of x x and of x dy weight, so the forward pass need keep nothing."""

    name = "rms_norm_gradient"
    operands = 2
    empty = (0.0, 0.0)
    sums_columns = True

    def extend(self, summary: Summary, pieces: Sequence[Inputs]) -> Summary:
        squares, products = zip(*((x * x, x * (dy * weight)) for x, dy, weight in pieces), strict=True)
        return _plus(summary[0], squares), _plus(summary[1], products)

    def finish(self, inputs: Inputs, own: Summary, whole: Summary) -> Sequence[mg.Value]:
        (x, dy, weight), scale = inputs, self._scale(whole[0])
        normed, along = x * scale, whole[1] * scale * (1 / self.length)
        return [mg.fma(normed, -along, dy * weight) * scale, dy * normed]


def _exp(difference: mg.Value) -> mg.Value:
    """Scaling only after the subtraction keeps the differences of large logits exact."""
    return mg.exp2(difference * math.log2(math.e), approx=True)


def _plus(total: mg.Value, terms: Sequence[mg.Value]) -> mg.Value:
    return sum((x.sum(2, keepdims=True) for x in terms), total)
