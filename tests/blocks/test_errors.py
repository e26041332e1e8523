import numpy as np
import pytest

import mosaicgpu as mg
from tests.support import refused

X = np.zeros((16, 32), np.float32)
ROWS = mg.BlockSpec((8, 32), lambda i: (i, 0))
HALVED = mg.BlockSpec((16, 32), lambda i: (i // 2, 0))  # <-
BY_J = mg.BlockSpec((8, 32), lambda i, j: (j, 0))  # <-
BY_BOTH = mg.BlockSpec((8, 16), lambda i, j: (i, j))  # <-
BY_I = mg.BlockSpec((8, 32), lambda i, j: (i, 0))
TWO = {"out_shape": (X, X), "grid": (2, 2), "in_specs": BY_I}


def copy(x, out):
    out[...] = x[...]


def call(body=copy, *arguments, **options):
    options = {"out_shape": X, "grid": 2, "in_specs": ROWS, "out_specs": ROWS, **options}
    return mg.block_call(body, **options)(*arguments or [X])  # <-


def writes_its_input(x, out):
    @mg.when(mg.block_index(0) == 0)
    def _():
        x[0] = 1  # <-


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: mg.BlockSpec((8, 0)), "at least 1"),  # <-
        (lambda: mg.BlockSpec(lambda i: (i, 0), (8, 32)), "must be a Python integer"),  # <-
        (lambda: mg.BlockSpec((8, 32), (0, 0)), "must be a function"),  # <-
        (lambda: call(in_specs=mg.BlockSpec(8)), r"a size for each axis of `x`, f32\[16,32\]"),  # <-
        (lambda: call(in_specs=mg.BlockSpec((8, 32), transforms=[mg.Tile(3)])), "does not divide"),  # <-
        (lambda: call(in_specs=mg.BlockSpec((8, 32), lambda i, j: (i, j))), "takes the 1 indices"),  # <-
        (lambda: call(in_specs=mg.BlockSpec((8, 32), lambda i: i)), "gives 1 indices for `x`"),  # <-
        (lambda: call(in_specs=mg.BlockSpec((8, 32), lambda i: (i, 32))), "counts blocks, not elements"),  # <-
        (lambda: call(in_specs=mg.BlockSpec((8, 32), lambda i: (i / 2, 0))), "integer scalars"),  # <-
        (lambda: call(out_specs=HALVED), "2 points .* side by side, but `out` has only 1 blocks"),
        (lambda: call(**TWO, out_specs=[BY_I, BY_J]), "change along axis 1 of the grid, and come again along axis 0"),
        (lambda: call(**TWO, out_specs=[BY_BOTH, BY_I], scratch=mg.Barrier), r"(?s)carried.*`sequential=\(1,\)`"),
        (lambda: call(warps=32), "one must fetch for `warps=32`"),
        (lambda: call(in_specs=[ROWS, ROWS]), "has 2 entries, but there are 1 inputs"),
        (lambda: call(in_specs=[{"a": ROWS}]), "not arranged as it is"),
        (lambda: call(out_specs=[(8, 32)]), "not arranged as it is"),
        (lambda: call(out_specs=8), "holds `mg.BlockSpec`s and None"),
        (lambda: call(out_shape=()), "at least one output"),
        (lambda: call(sequential=1), "must name axes"),
        (lambda: call(stages=0), "`stages` must be at least 1"),
        (lambda: call(grid=2**31), "more than 1,073,741,824 points"),
        (lambda: call(scratch=[X]), "holds buffers, and functions"),
        (lambda: call(X), "takes the body first"),
        (lambda: call(lambda x: None), "takes 1 input refs, 1 output refs and 0 of scratch"),  # <-
        (lambda: call(lambda x, out: x[...]), "store results to the output refs"),  # <-
        (lambda: call(lambda x, out: out.store(mg.block_index(1))), r"The grid \(2,\) has no axis 1"),  # <-
        (lambda: call(lambda x, out: out.store(mg.cluster_index(0))), "have no clusters"),  # <-
        (lambda: call(writes_its_input), "`x` is a block of an input, which cannot be written"),
    ],
)
def test_mistakes_are_refused_at_their_line(attempt, message):
    with refused(message):
        attempt()
