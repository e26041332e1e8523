"""A kernel among JAX's trees, in-place updates, control flow and derivatives."""

import functools
import re
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.testing import assert_same
from tests.support import i32, refused, spec

X = np.arange(256, dtype=np.float32)


class Layer(NamedTuple):
    weight: object
    bias: object


def test_trees_of_arrays_and_numbers_become_trees_of_refs():
    @mg.kernel(out_shape=[{"y": spec((256,)), "stats": (spec(()), spec((), i32))}, spec((), bool)])
    def apply(layer, options, nothing, out, flag):
        assert (layer.bias, nothing) == (None, ())
        y = layer.weight[...] * options["scale"][...]
        out["y"][...], out["stats"][0][...], out["stats"][1][...] = y, y.max(), options["steps"][0][...] + 1
        flag[...] = ~options["on"][...]

    arguments = Layer(X, None), {"scale": 2.0, "steps": [np.int32(6)], "on": False}, ()
    out, flag = jax.jit(apply)(*arguments)
    assert_same(out["y"], 2 * X)
    assert (*out["stats"], flag) == (510, 7, True)
    assert '"layer.weight", "options[\'on\']"' in mg.compile(apply, *arguments)[0].dialect


def test_aliases_count_the_leaves():
    @mg.kernel(out_shape={"a": spec((256,)), "b": spec((256,))}, input_output_aliases={0: 1, 1: 0})
    def swap(pair, out):
        out["a"][:1] = pair[0][:1] + 5

    out = swap((X, -X))
    assert_same(out["a"], np.concatenate([np.float32([5]), -X[1:]]))
    assert_same(out["b"], X)


def test_slices_around_a_call_leave_its_buffers_apart_and_aligned():
    """On a card, XLA would fuse these slices with the calls, and hand out parts of the larger arrays."""
    half = spec((128,))
    flip = mg.kernel(out_shape=half, grid=128)(lambda x, o: o.at[mg.block_index(0)].store(x[127 - mg.block_index(0)]))

    @mg.kernel(out_shape=(half, half), input_output_aliases={1: 0, 2: 1})
    def accumulate(x, _, __, first, second):
        first[...] += x[...]
        second[...] -= 2 * x[...]

    @jax.jit
    def results(x):
        y, zeros = 2 * x, jnp.zeros(128)
        from_slices = accumulate(x[1:129], x[128:], x[:128])
        return *accumulate(x[:128], zeros, zeros), x.at[128:].set(from_slices[0]), y.at[64:192].set(flip(y[:128]))

    first, second, added, flipped = results(X)
    assert_same(first, X[:128])
    assert_same(second, 0 - 2 * X[:128])
    assert_same(added, np.concatenate([X[:128], X[128:] + X[1:129]]))
    assert_same(flipped, 2 * np.concatenate([X[:64], X[127::-1], X[192:]]))


def test_a_call_for_a_card_stands_between_barriers():
    text = jax.jit(lambda x: doubled(x[1:129])).trace(X).lower(lowering_platforms=("cuda",)).as_text()
    ops = re.findall(r"= stablehlo\.(\w+)", text)
    assert ops == ["slice", "optimization_barrier", "custom_call", "optimization_barrier"]


def doubled(x):
    @mg.kernel(out_shape=x, grid=mg.cdiv(len(x), 64))
    def double(x, out):
        rows = mg.ds(mg.block_index(0) * 64, 64)
        out[rows] = 2 * x[rows]

    return double(x)


@pytest.mark.parametrize("shape", [(0,), (64, 0)])
def test_with_no_blocks_or_no_elements_nothing_is_launched(shape):
    assert_same(jax.jit(doubled)(np.zeros(shape, np.float32)), np.zeros(shape, np.float32))
    assert jax.vmap(doubled)(np.zeros((3, *shape), np.float32)).shape == (3, *shape)


def test_with_no_blocks_an_aliased_output_is_its_input():
    nowhere = mg.kernel(out_shape=(spec((2,)), X), grid=(3, 0), input_output_aliases={0: 1})(lambda *refs: 1 / 0)
    fresh, kept = nowhere(X)
    assert_same(fresh, np.zeros(2, np.float32))
    assert_same(kept, X)


def test_empty_arrays_beside_others():
    @mg.kernel(out_shape=(spec((0, 3)), spec(())))
    def total(parts, _, out):
        out[...] = sum(part[...].sum() for part in parts if part.shape[0])

    for function, batch in ((total, ()), (jax.vmap(total), (2,))):
        empty, found = function([np.ones((*batch, n), np.float32) for n in (4, 0, 8)])
        assert_same(found, np.full(batch, 12, np.float32))
        assert empty.shape == (*batch, 0, 3)


def test_an_empty_array_cannot_be_read():
    for body in (lambda x, out: out.store(x[...].sum()), lambda x, out: out.store(x[mg.ds(0, 4)].sum())):  # <-
        with refused("has no elements"):
            mg.kernel(out_shape=spec(()))(body)(X[:0])


def add_swapped_halves(x, other, out):
    """Were `other` the memory of `out`, the second half would read what the first had written."""
    out[:128] = x[:128] + other[128:]
    out[128:] = x[128:] + other[:128]


@pytest.mark.parametrize("aliases", [None, {0: 0}], ids=["new", "in place"])
@pytest.mark.parametrize("donated", [(), 0], ids=["kept", "donated"])
def test_one_array_passed_twice_is_unchanged_and_the_body_runs_once(aliases, donated):
    kernel = mg.kernel(out_shape=X, input_output_aliases=aliases)(add_swapped_halves)
    expected, x = X + np.roll(X, 128), jnp.asarray(X)
    assert_same(kernel(x, x), expected)
    assert_same(x, X)
    before, after = jax.jit(lambda x: (x, kernel(x, x)), donate_argnums=donated)(jnp.array(X))
    assert_same(before, X)
    assert_same(after, expected)
    assert_same(jax.jit(lambda x: kernel(x, x), donate_argnums=donated)(jnp.array(X)), expected)
    assert_same(jax.jit(lambda x: kernel(*[x + 1] * 2), donate_argnums=donated)(jnp.array(X)), expected + 2)


def test_a_donated_array_is_updated_where_it_lies():
    bump = mg.kernel(out_shape=X, input_output_aliases={0: 0})(lambda x, out: out.at[0].store(x[1] + 1))
    for function, x in ((bump, X), (jax.vmap(bump), np.stack([X, X]))):
        update, x = jax.jit(function, donate_argnums=0).lower(x).compile(), jnp.array(x)
        address, result = x.unsafe_buffer_pointer(), update(x)
        assert (x.is_deleted(), result.unsafe_buffer_pointer()) == (True, address)
        assert " copy(" not in update.as_text()
        assert_same(result, np.broadcast_to(np.where(X == 0, 2, X), result.shape))


@mg.kernel(out_shape=X)
def multiply(x, y, out):
    out[...] = x[...] * y[...]


def test_scan_while_and_cond():
    def step(carry, x):
        return multiply(carry, x), carry

    last, earlier = jax.lax.scan(step, X, np.full((3, 256), 2, np.float32))
    assert_same(last, 8 * X)
    assert_same(earlier, X * np.float32([[1], [2], [4]]))

    def grow(x):
        return jax.lax.while_loop(lambda x: x[1] < 20, lambda x: multiply(x, jnp.full(256, 3.0)), x)

    assert_same(jax.vmap(grow)(np.stack([X, 9 * X])), np.stack([27 * X, 27 * X]))
    square_if = jax.jit(lambda flag: jax.lax.cond(flag, lambda: multiply(X, X), lambda: jnp.asarray(X)))
    assert_same(square_if(True), X * X)
    assert_same(square_if(False), X)


@jax.custom_vjp
def times(x, y):
    return multiply(x, y)


times.defvjp(lambda x, y: (times(x, y), (x, y)), lambda saved, g: (times(g, saved[1]), times(g, saved[0])))


def test_custom_vjp_under_remat_scan_and_vmap():
    def fourth_power(x, wrap):
        return jax.lax.scan(wrap(lambda x, _: (times(x, x), None)), x, length=2)[0].sum()

    x = np.stack([X % 7, -(X % 5)])
    plain, again = (jax.vmap(jax.grad(functools.partial(fourth_power, wrap=w))) for w in (lambda f: f, jax.remat))
    assert_same(plain(x), 4 * x**3)
    assert_same(again(x), 4 * x**3)
    assert_same(jax.grad(lambda x: jax.grad(lambda x: times(x, x).sum())(x).sum())(X), np.full(256, 2, np.float32))


def test_a_kernel_that_asserts_under_remat_and_custom_vjp():
    @mg.kernel(out_shape=X)
    def checked(x, out):
        mg.device_assert(x[...] >= 0)
        out[...] = x[...] + 1

    plus_one = jax.custom_vjp(checked)
    plus_one.defvjp(lambda x: (checked(x), None), lambda _, g: (g,))
    assert_same(jax.jit(jax.grad(jax.remat(lambda x: (x * plus_one(x)).sum())))(X), 2 * X + 1)


def test_a_derivative_with_no_rule_says_what_to_do():
    with refused(r"(?s)`multiply` cannot be differentiated.*jax.custom_vjp"):
        jax.grad(lambda x: multiply(x, X).sum())(X)  # <-
    with refused("custom_jvp"):
        jax.jvp(lambda x: multiply(x, X), (X,), (X,))  # <-


def test_what_has_no_derivative_needs_no_rule():
    largest = mg.kernel(out_shape=spec((), i32))(lambda x, out: out.store(x[...].argmax()))
    assert_same(jax.grad(lambda x: x[largest(x)] + (x * multiply(X, X)).sum())(X), X * X + (X == 255))


def test_a_symbolic_shape_is_refused_unless_it_is_mapped():
    def export(function, shape):
        allowed = [mg.ALLOW_EXPORT]
        x = spec(jax.export.symbolic_shape(shape))
        return jax.export.export(jax.jit(function), disabled_checks=allowed)(x, x)

    with refused("compiled for fixed shapes"):
        export(lambda x, y: multiply(x, y), "n")  # <-
    x = np.stack([X, X + 1, X + 2])
    assert_same(export(jax.vmap(multiply), "n, 256").call(x, x), x * x)
