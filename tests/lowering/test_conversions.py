"""Conversions between all element types, against ml_dtypes and NumPy."""

import math

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu import testing
from mosaicgpu.dtypes import ELEMENT_TYPES
from mosaicgpu.testing import assert_same
from tests.support import bf16, compiled, converted, f16, f32, run, spec

FP8 = [jnp.float8_e4m3fn, jnp.float8_e5m2]
E8M0, E2M1 = jnp.float8_e8m0fnu, jnp.float4_e2m1fn


def convert_all(x, targets, saturate=False, **options):
    step = min(x.size, 4096)

    def body(x, *outs):
        part = mg.ds(mg.block_index(0) * step, step)
        v = x.at[part].load(mg.Layout.strided((step,), vector=8))
        for out in outs:
            out[part] = v.astype(out.dtype, saturate=saturate)

    return run(body, [spec(x.shape, target) for target in targets], x, grid=x.size // step, **options)


@pytest.mark.parametrize("source", [f16, bf16])
def test_every_16_bit_float_narrows_as_in_ml_dtypes(source):
    x, targets = np.arange(1 << 16, dtype=np.uint16).view(source), [*FP8, E8M0, E2M1]
    for result, target in zip(convert_all(x, targets), targets, strict=True):
        assert_same(result, converted(x, target))


@pytest.mark.parametrize("source", [*FP8, E8M0])
def test_every_8_bit_code_widens_as_in_ml_dtypes(source):
    x = np.arange(256, dtype=np.uint8).view(source)
    for result, target in zip(convert_all(x, [f16, bf16, f32]), [f16, bf16, f32], strict=True):
        with np.errstate(all="ignore"):
            assert_same(result, x.astype(f32).astype(target))


def hard_inputs(dtype):
    """Edge values, and for float32 the neighbours of every tie of every narrow float."""
    if dtype.itemsize == 1 and dtype.kind != "b":
        return np.resize(
            np.arange(256, dtype=np.uint8).view(dtype) if dtype.kind in "iu" else testing.edge_values(dtype), 256
        )
    values = [testing.edge_values(dtype)]
    if dtype == f32:
        for narrow in (*FP8, E8M0, E2M1):
            codes = np.unique(testing.edge_values(narrow).astype(np.float64))
            codes = codes[np.isfinite(codes)]
            with np.errstate(over="ignore"):
                ties = ((codes + np.append(codes[1:], 2 * codes[-1] - codes[-2])) / 2).astype(f32)
            values += [ties, np.nextafter(ties, f32(0)), np.nextafter(ties, f32(np.inf))]
    known = np.concatenate(values)
    return np.concatenate([known, testing.random_array((-len(known) % 1024,), dtype, edges=0)])


@pytest.mark.parametrize("saturate", [False, True])
@pytest.mark.parametrize("source", ELEMENT_TYPES, ids=str)
def test_every_type_converts_to_every_other(source, saturate):
    x = hard_inputs(source)
    with jax.enable_x64(True):
        for result, target in zip(convert_all(x, ELEMENT_TYPES, saturate), ELEMENT_TYPES, strict=True):
            assert_same(result, converted(x, target, saturate))


@pytest.mark.parametrize("source", [f32, np.int8, jnp.int4, E2M1, *FP8])
def test_lone_elements_convert_too(source):
    targets = [f16, bf16, *FP8, E8M0, np.int32]
    x = np.array([-3, 1, 6], f32).astype(source)

    def body(x, *outs):
        for out in outs:
            out[...] = x[...].astype(out.dtype)
            out[0] = x[0].astype(out.dtype)

    for result, target in zip(run(body, [spec((3,), target) for target in targets], x), targets, strict=True):
        assert_same(result, converted(x, target))


@pytest.mark.blackwell
def test_blackwell_rounds_to_e2m1_in_hardware():
    x = hard_inputs(np.dtype(f32))

    def body(x, out):
        out[...] = x[...].astype(E2M1)

    (kernel,) = mg.compile(mg.kernel(out_shape=spec((1024,), E2M1))(body), x[:1024], arch="sm_100a")
    assert kernel.ptx.count("e2m1x2") == 4
    assert_same(convert_all(x, [E2M1], arch="sm_100a")[0], converted(x, E2M1))


@pytest.mark.parametrize(
    ("source", "target", "per_element"),
    [
        (f32, jnp.float8_e4m3fn, 1),
        (f16, jnp.float8_e5m2, 1),
        (jnp.float8_e4m3fn, f16, 1),
        (f32, bf16, 0.6),
        (np.int8, f16, 1.4),
        (np.int8, bf16, 2.6),
        (jnp.int4, bf16, 3.2),
        (E2M1, bf16, 3),
        (E2M1, jnp.float8_e4m3fn, 1.9),
    ],
)
def test_packed_conversions_take_few_instructions(source, target, per_element):
    def instructions(count):
        def body(x, out):
            out[...] = x.load(mg.Layout.strided(x.shape, vector=32)).astype(
                target, saturate=ml_dtypes.finfo(target).bits == 8
            )

        ptx = compiled(body, spec((128 * count,), target), spec((128 * count,), source)).ptx
        lines = (line.split()[0] for line in ptx.splitlines() if line.endswith(";") and line.startswith("\t"))
        return sum(not line.startswith((".", "ld.", "st.", "mov.")) for line in lines)

    assert instructions(64) - instructions(32) <= math.ceil(32 * per_element)
