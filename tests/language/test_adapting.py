"""A load with no stated layout takes that of what it meets."""

import re

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import mosaicgpu as mg
from mosaicgpu import testing
from mosaicgpu.testing import assert_same
from tests.support import compiled, examples, i32, op_names, refused, run, spec, staged

SHAPE = (32, 16)
X, Y = np.random.default_rng(0).integers(0, 32, (2, *SHAPE), np.int32)
WGMMA = mg.Layout.wgmma()


@examples(8, on_card=40)
@given(st.lists(testing.layouts(SHAPE), min_size=2, max_size=2))
def test_plain_masked_and_gathering_loads_meet_any_layouts_and_see_memory_as_it_was(layouts):
    def body(x, y, first, second):
        shared = mg.smem(mg.Buffer(SHAPE, i32))
        shared[...] = y[...]
        is_odd = shared[...] % 2 == 1
        masked = shared.load(mask=is_odd & (mg.iota(SHAPE, 1) < 9), fill_value=x[0])
        late = masked + shared.at[shared[:, 3], :].load() * shared[:, 5][:, None]
        shared[...] = -1
        for out, layout in zip((first, second), layouts, strict=True):
            out[...] = mg.fori_loop(0, 2, lambda _, v: v + late, x.load(layout))

    late = np.where((Y % 2 == 1) & (np.arange(16) < 9), Y, X[0]) + Y[Y[:, 3]] * Y[:, 5:6]
    for found in run(body, [spec(SHAPE, i32)] * 2, X, Y):
        assert_same(found, X + 2 * late)


def test_what_is_made_again_keeps_its_place_and_its_line():
    def body(x, bias, out):
        doubled = 2 * bias[...]
        out[...] = mg.fori_loop(0, 3, lambda _, v: v + doubled, x.load(WGMMA))

    kernel = compiled(body, spec((64, 16)), spec((64, 16)), spec((16,)))
    assert op_names(kernel, "load", "multiply", "add") == ["load", "multiply", "load", "add"]
    loads = [note.line - body.__code__.co_firstlineno for note in mg.report(kernel).notes if note.kind == "load"]
    assert loads == [1, 2]


def test_a_load_stays_coalesced_beside_an_iota_and_under_to_layout():
    def body(x, y, out):
        out[...] = (mg.iota(SHAPE[::-1], 0) + x[...].T).T + y[...].to_layout(x[...].layout)
        out[...] = y[...].to_layout(mg.Layout.strided(SHAPE))

    kernel = compiled(body, spec(SHAPE, i32), X, Y)
    assert op_names(kernel, "to_layout") == ["to_layout"]
    assert set(re.findall(r"ld\.global\S*?(\.v\d|)\.[bus]\d+", kernel.ptx)) <= {".v2", ".v4"}


def test_the_largest_load_decides_and_an_op_that_can_convert_leaves_it_coalesced():
    def body(x, count, out, joined):
        out[...] = mg.where(count[...] > mg.iota(x.shape, 0).T, x[...], 0)
        joined[...] = mg.concatenate([x[...], x[...]], 1, layout=WGMMA)

    x = spec((64, 64), i32)
    kernel = mg.compile(mg.kernel(body, out_shape=(x, spec((64, 128), i32))), x, spec((1,), i32))[0]
    loads = [note for note in mg.report(kernel).notes if note.kind == "load" and "`x`" in note.subjects[0]]
    assert {each.vector_bytes for note in loads for each in note.instructions} == {16}


def test_a_load_from_shared_memory_needs_no_conversion():
    def body(x, out):
        out[...] = staged(x)[...].to_layout(WGMMA, at_most="registers")

    assert_same(run(body, X, X), X)


def test_long_chains_are_made_again_once_and_with_the_numbers_that_they_had():
    steps, shape = 200, (2, 64)

    def body(x, out):
        columns, fill = mg.iota(shape, 1), np.array(0, np.int32)
        v = x.load(mask=columns < 0, fill_value=fill)
        for _ in range(steps):
            v, columns = x.load(mask=columns == steps, fill_value=v) + 1, columns + 1
            fill += 1
        out[...] = v + x.load(mg.Layout.strided((1, 64)))

    x = X[:8].reshape(shape)
    taken = np.arange(64) > 0  # Column c is loaded at step 200 - c.
    assert_same(run(body, x, x), (np.where(taken, x + np.arange(64), steps) + x).astype(np.int32))


def test_a_load_whose_mask_has_a_layout_keeps_it():
    def body(x, out):
        masked = x.load(mask=mg.iota(SHAPE, 0, layout=mg.Layout.strided(SHAPE)) < 3)
        out[...] = masked + x.load(WGMMA)  # <-

    with refused("layouts of these values do not match", mg.LayoutError):
        compiled(body, spec(SHAPE, i32), X)
