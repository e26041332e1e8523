"""Holds configurations to one another, and says how they differ."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import jax
import numpy as np

from mosaicgpu.dtypes import describe
from mosaicgpu.tools.tuning.agreement import Tolerance, difference
from mosaicgpu.tools.tuning.call import is_key
from mosaicgpu.tools.tuning.candidates import Candidate
from mosaicgpu.tools.tuning.outcome import TuningError
from mosaicgpu.tools.tuning.repetition import Repeated

Run: TypeAlias = tuple[Candidate, Sequence[np.ndarray]]


def results_of(program: Repeated) -> list[np.ndarray]:
    return [np.asarray(jax.random.key_data(x) if is_key(x.dtype) else x) for x in program(1)]


def check_types(candidates: Sequence[Candidate]) -> None:
    first, *types = (jax.tree.map(lambda x: describe(x.dtype, x.shape), each.results) for each in candidates)
    for candidate, other in zip(candidates[1:], types, strict=True):
        if jax.tree.flatten(other) != jax.tree.flatten(first):
            raise TuningError(
                f"Configurations must give results of the same types, but {candidates[0]} gives {first} and "
                f"{candidate} gives {other}."
            )


def check_values(first: Run, second: Run, tolerance: Tolerance, on_zeros: bool) -> None:
    (one, ours), (other, theirs) = first, second
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(one.results)]
    for path, a, b in zip(paths, ours, theirs, strict=True):
        if (found := difference(a, b, tolerance)) is None:
            continue
        zeros = " Zeros stood in for the integer arguments: if those will not do, call `.tune` on real arrays first."
        raise TuningError(
            f"Two configurations disagree in {found.count:,} of the {a.size:,} elements of result{path}. The worst is "
            f"at {list(found.index)}, where they may differ by {found.allowed:.3g}:\n"
            f"  {one} gives {a[found.index]}\n  {other} gives {b[found.index]}",
            hint="mend the wrong one, or if both are right, widen `.options(rtol=, atol=)`." + zeros * on_zeros,
        )
