"""Bank conflicts and sectors by source line, against figures worked out from the addresses."""

import os

import jax
import numpy as np
import pytest

import mosaicgpu as mg
from tests.reports.reading import label_at
from tests.support import f32, spec

ONE_EACH = mg.Layout.strided((32,), warps=1)


def by_label(counters):
    return {label_at(entry.file, entry.line): entry for entry in counters}


# A row is 128 bytes, so a column lies in one bank: 32 passes for 1. The swizzle spreads it over the 8 units of 16 bytes
# in a row, 4 to a bank. With rows of 33 words each lane has a bank of its own.
@pytest.mark.parametrize(
    ("buffer", "conflicts"),
    [(mg.Buffer((32, 32), f32), 31), (mg.Buffer.swizzled((32, 32), f32), 3), (mg.Buffer((32, 33), f32), 0)],
    ids=["plain", "swizzled", "padded"],
)
def test_a_column_of_shared_memory(buffer, conflicts):
    @mg.kernel(out_shape=spec((32,)), warps=1)
    def column(x, out):
        tile = mg.smem(buffer)

        @mg.loop(32)
        def _(i):
            row = x.at[i].load(ONE_EACH)
            tile[i, :32] = row  # <- rows

        picked = tile.at[:, 5].load(ONE_EACH)  # <- column
        out[...] = picked

    x = np.arange(32 * 32, dtype=f32).reshape(32, 32)
    run = mg.simulate(column, x)
    result, counters = run.result, run.counters
    np.testing.assert_array_equal(result, x[:, 5])
    lines = by_label(counters)
    assert (lines["rows"].shared_requests, lines["rows"].bank_conflicts) == (32, 0)
    assert (lines["column"].shared_requests, lines["column"].bank_conflicts) == (1, conflicts)
    assert lines["column"].global_requests == lines["column"].sectors_per_request == 0


@mg.kernel(out_shape=spec((3, 128)), grid=3, warps=1)
def gather(x, out):
    block = mg.block_index(0)
    row = x.at[block, :32].load(ONE_EACH)  # <- coalesced
    shifted = x.at[block, 1:33].load(ONE_EACH)  # <- shifted
    alternate = x.reshape(32, 64, 2).at[block, :32, 0].load(ONE_EACH)  # <- every other
    column = x.at[:, block].load(ONE_EACH)  # <- column
    total = (row + shifted + alternate + column).sum()
    wide = x.at[block].load(mg.Layout.strided((128,), vector=4, warps=1))  # <- vectors
    out[block] = wide + total  # <- store


X = np.ones((32, 128), f32)
# A sector is 8 floats. For each request: the sectors that it touches, and those that its bytes would fill.
SECTORS = {
    "coalesced": (4, 4),
    "shifted": (5, 4),
    "every other": (8, 4),
    "column": (32, 4),
    "vectors": (16, 16),
    "store": (16, 16),
}


@pytest.mark.parametrize("checks", [True, False])
def test_sectors_of_global_memory(checks):
    lines = by_label(mg.simulate(gather, X, checks=checks).counters)
    found = {label: (e.global_requests, e.sectors_per_request, e.least_sectors) for label, e in lines.items()}
    assert found == {label: (3, sectors, 3 * least) for label, (sectors, least) in SECTORS.items()}
    assert not any(entry.shared_requests for entry in lines.values())


def test_the_calls_of_one_simulation_add_up_and_the_next_starts_afresh():
    twice = jax.jit(lambda x: gather(x) + gather(2 * x))
    assert [by_label(mg.simulate(f, X).counters)["column"].sectors for f in (twice, gather)] == [2 * 3 * 32, 3 * 32]


def test_counters_print_as_a_table_in_the_order_of_the_lines():
    counters = mg.simulate(gather, X).counters
    header, *rows = str(counters).splitlines()
    assert "bank conflicts" in header and "sectors/request" in header
    lines = by_label(counters)
    assert [row.split() for row in rows] == [
        [f"{os.path.basename(__file__)}:{lines[label].line}", "3", f"{sectors}.0", f"{least}.0"]
        for label, (sectors, least) in SECTORS.items()
    ]
