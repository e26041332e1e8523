"""An output that is not wholly written gives a warning, and nothing else does."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mosaicgpu as mg
from tests.reports.reading import label_at
from tests.support import f32, i32, send, spec

pytestmark = [pytest.mark.usefixtures("simulated"), pytest.mark.filterwarnings("error::mosaicgpu.KernelWarning")]


def gaps(function, *arguments, **options):
    """What each warning says was never written."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", mg.KernelWarning)
        mg.simulate(function, *arguments, **options)
    return [str(warning.message).partition("never wrote ")[2].partition(":")[0] for warning in caught]


@mg.kernel(out_shape=spec((5,), i32), warps=1)  # <- kernel
def prefix(count, out):
    out.store(-1, mask=mg.iota((5,), 0) < count[...])


def test_the_warning_is_at_the_kernel_and_is_not_misled_by_values_that_look_like_poison():
    with pytest.warns(mg.KernelWarning) as caught:
        prefix(np.int32(2))
    (warning,) = caught
    assert str(warning.message).startswith(
        "kernel 'prefix' never wrote element [2] of 'out', nor 2 more: on a GPU they hold whatever the memory held. Fix"
    )
    assert label_at(warning.filename, warning.lineno) == "kernel"
    found = [gaps(prefix, np.int32(count)) for count in (0, 4, 5)]
    assert found == [["any of 'out'"], ["element [4] of 'out'"], []]
    assert not gaps(prefix, np.int32(2), checks=False)


def test_as_an_error_it_is_raised_by_the_call():
    with pytest.raises(mg.KernelWarning, match=r"^kernel 'prefix' never wrote element \[2\]"):
        prefix(np.int32(2))
    with pytest.raises((RuntimeError, ValueError), match=r"^FAILED_PRECONDITION: KernelWarning: kernel 'prefix' never"):
        jax.jit(prefix)(np.int32(2)).block_until_ready()


def test_the_padding_between_the_items_of_a_batch_is_no_gap():
    assert not gaps(jax.vmap(prefix), np.int32([5, 5, 5]))
    assert gaps(jax.vmap(prefix), np.int32([5, 3, 4])) == ["element [1, 3] of 'out', nor 2 more"]


def test_tensor_maps_bulk_copies_atomics_and_stores_add_up():
    @mg.kernel(out_shape=spec((8, 64), i32), warps=1)
    def parts(skipped, out):
        tile = mg.smem(mg.Buffer((2, 32), i32))
        tile[...] = 1
        steps = [
            lambda: [send(tile, out.at[:2, mg.ds(column, 32)]) for column in (0, 32)],
            lambda: [send(tile.at[0], out.at[2, mg.ds(column, 32)]) for column in (0, 32)],
            lambda: out.at[3].atomic_store(1),
            lambda: out.at[4].atomic_exchange(1),
            lambda: out.at[5:].store(1),
        ]
        for number, step in enumerate(steps):
            mg.when(skipped[...] != number)(lambda step=step: (step(), None)[1])

    assert not gaps(parts, np.int32(-1))
    for skipped, (row, rows) in enumerate([(0, 2), (2, 1), (3, 1), (4, 1), (5, 3)]):
        assert gaps(parts, np.int32(skipped)) == [f"element [{row}, 0] of 'out', nor {64 * rows - 1} more"]


def test_each_4_bit_element_counts_though_its_whole_word_is_swapped():
    @mg.kernel(out_shape=spec((4, 6), jnp.int4), warps=1)
    def nibbles(hole, out):
        index = mg.iota((4, 6), 0) * 6 + mg.iota((4, 6), 1)
        out.store((index % 3 - 1).astype(jnp.int4), mask=index != hole[...])

    assert not gaps(nibbles, np.int32(-1))
    for hole in (8, 9, 10, 23):
        assert gaps(nibbles, np.int32(hole)) == [f"element [{hole // 6}, {hole % 6}] of 'out'"]


def test_only_fresh_outputs_count():
    @mg.kernel(out_shape=(spec((4,)), spec((0,)), spec(())), input_output_aliases={0: 0}, warps=1)
    def kernel(x, aliased, empty, forgotten):
        mg.workspace((8,), f32, zeroed=False)[0] = 1.0
        aliased[0] = 1.0

    assert gaps(kernel, np.ones(4, f32)) == ["any of 'forgotten'"]


def test_a_block_call_whose_grid_is_too_short():
    def copy(x, out):
        out[...] = x[...]

    blocks = mg.BlockSpec((8, 128), lambda j: (0, j))
    call = mg.block_call(copy, out_shape=spec((8, 200)), grid=200 // 128, in_specs=blocks, out_specs=blocks)
    assert gaps(call, np.ones((8, 200), f32)) == ["element [0, 128] of 'out', nor 575 more"]
