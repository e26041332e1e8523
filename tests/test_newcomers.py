"""What someone who comes from NumPy, Pallas or Triton writes first."""

import warnings

import jax
import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu import misnomers
from mosaicgpu.testing import assert_same
from tests.support import bf16, compiled, refused, spec

X = np.arange(64 * 32, dtype=np.float32).reshape(64, 32)


def double(x, out):
    out[...] = 2 * x[...]


@pytest.mark.parametrize(
    ("use", "hint"),
    [
        (lambda x: mg.program_id(0), r"mg\.block_index"),  # <-
        (lambda x: mg.max(x[...]), r"x\.max\(\.\.\.\)"),  # <-
        (lambda x: mg.sigmoid(x[...]), r"mg\.elementwise\(jax\.nn\.sigmoid"),  # <-
        (lambda x: mg.tma.wait(0), "store_wait"),  # <-
        (lambda x: x[:8].load(), r"The ref is `ref\.at\[index\]`"),  # <-
        (lambda x: x.sum(), "a ref is not a value"),  # <-
        (lambda x: mg.wgmma.Accumulator((64, 8)).astype(bf16), r"`read\(\)`"),  # <-
    ],
)
def test_a_name_from_elsewhere_gets_a_hint_and_is_still_an_attribute_error(use, hint):
    with refused(hint) as caught:
        compiled(lambda x, out: use(x), X, X)
    assert isinstance(caught.value, AttributeError)


def test_no_hint_is_for_a_name_that_exists():
    owners = {
        kind.__name__: kind
        for kind in (mg, mg.tma, mg.wgmma, mg.tcgen05, mg.Value, mg.Ref, mg.Barrier, mg.wgmma.Accumulator)
    }
    names = [(owner, name) for owner, hints in misnomers._HINTS.items() for each in hints for name in each.split()]
    assert [(owner, name) for owner, name in names if hasattr(owners[owner], name)] == []


@pytest.mark.parametrize("make", [mg.kernel, mg.block_call], ids=["kernel", "block_call"])
def test_a_body_is_passed_or_decorated(make):
    assert_same(make(double, out_shape=X)(X), 2 * X)
    assert_same(make(out_shape=X)(double)(X), 2 * X)
    with refused("takes the body first"):
        make(X, out_shape=X)  # <-


def test_a_report_takes_a_function_of_one_kernel():
    kernel = mg.kernel(double, out_shape=X)
    assert "for sm_100a" in str(mg.report(kernel, X, arch="sm_100a"))
    with refused("one entry of the list"):
        mg.report(lambda x: mg.kernel(double, out_shape=X, warps=1)(kernel(x)), X)  # <-
    with refused("this calls none"):
        mg.report(lambda x: x, X)  # <-


@pytest.mark.parametrize(
    ("index_map", "message"),
    [(lambda i: (16 * i, 0), "reaches block 48 along axis 0, which has 4"), (lambda i: (i + 1, 0), None)],
    ids=["counts elements", "halo"],
)
def test_an_index_map_that_goes_far_outside_its_array_warns(index_map, message):
    read, written = mg.BlockSpec((16, 32), index_map), mg.BlockSpec((16, 32), lambda i: (i, 0))
    call = mg.block_call(double, out_shape=X, grid=4, in_specs=read, out_specs=written)
    assert [message in text for text in warned(jax.eval_shape, call, X)] == [True] * bool(message)


def spills(x, out):
    v = x[...]
    out[...] = mg.fori_loop(0, 9, lambda _, w: v * w.max() + w, v)


def serialises(x, out):
    """The two accumulators need more registers than a thread can have."""
    a, b = (mg.smem(mg.Buffer.swizzled(shape, bf16)) for shape in ((64, 16), (16, 256)))
    accs = [mg.wgmma.Accumulator((64, 256)) for _ in range(2)]
    mg.loop(9)(lambda _: [mg.wgmma.mma(acc, a, b) for acc in accs] and mg.wgmma.wait(0))
    out[:64], out[64:] = (acc.read() for acc in accs)


@pytest.mark.parametrize(("body", "message"), [(spills, "spills"), (serialises, "serialised"), (double, None)])
def test_a_kernel_that_ptxas_makes_slow_warns(body, message):
    x = spec((64 if body is double else 128, 256))
    lowered = warned(jax.jit(mg.kernel(body, out_shape=x)).lower, x)
    assert [message in text for text in lowered] == [True] * bool(message)


def warned(function, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function(*arguments)
    ours = [each for each in caught if each.category is mg.KernelWarning]
    assert all(each.filename == __file__ for each in ours)
    return [str(each.message) for each in ours]
