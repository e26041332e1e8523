"""Holds a kernel's outputs to the reference: exactly, or where the manual leaves bits open, within its bound."""

import dataclasses

import numpy as np

from mosaicgpu import testing
from tests.generated import program as programs
from tests.generated.elements import F32
from tests.support import converted


@dataclasses.dataclass
class Bounded:
    """What a float32 between `low` and `high` rounds to. From -inf to inf, that includes NaN. It feeds no other op."""

    low: np.ndarray
    high: np.ndarray
    dtype: np.dtype

    @classmethod
    def around(cls, exact, error, dtype):
        """An infinite error allows anything. Otherwise an infinity or NaN must be met."""
        low, high = (np.where(np.isfinite(exact), exact + sign * error, exact) for sign in (-1, 1))
        return cls(np.where(error == np.inf, -np.inf, low), np.where(error == np.inf, np.inf, high), dtype)

    @property
    def shape(self):
        return self.low.shape

    def _ends(self, saturate):
        return [np.asarray(converted(x.astype(F32), self.dtype, saturate), np.float64) for x in (self.low, self.high)]

    def check(self, actual):
        with np.errstate(all="ignore"):
            actual = actual.astype(np.float64)
            (low, high), (least, most) = self._ends(saturate=False), self._ends(saturate=True)
            at_an_end = (actual == low) | (actual == high) | np.isnan(actual) & (np.isnan(low) | np.isnan(high))
            between = (least <= actual) & (actual <= most) & ((least < most) | np.isfinite(low) | np.isfinite(high))
        wrong = ~(at_an_end | between | (self.low == -np.inf) & (self.high == np.inf))
        if wrong.any():
            at = tuple(map(int, np.argwhere(wrong)[0]))
            raise AssertionError(f"At {at}, {actual[at]} is not from {self.low[at]} to {self.high[at]}.")


def first_difference(program):
    expected = programs.run_reference(program)
    for value, actual in programs.run_kernel(program).items():
        try:
            if isinstance(expected.get(value), Bounded):
                expected[value].check(actual)
            elif value in expected:
                testing.assert_same(actual, expected[value])
        except AssertionError as error:
            return f"{value} is the first to differ: {error}"
    return None


def check(program):
    try:
        difference = first_difference(program)
    except Exception as error:
        error.add_note(programs.source(program))
        raise
    if difference:
        # With every value stored, the first to differ is the culprit, unless those stores hide the fault.
        culprit = first_difference(dataclasses.replace(program, outputs=program.values))
        raise AssertionError(f"{culprit or difference}\n\n{programs.source(program)}")
