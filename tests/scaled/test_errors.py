import jax
import numpy as np
import pytest

import mosaicgpu as mg
from tests.blackwell.support import e2m1, e4m3, e8m0
from tests.support import bf16, f32, refused, spec

GOOD = {"a": spec((16, 64), e4m3), "a_scale": spec((16, 2), e8m0), "b": spec((64, 8), e2m1), "b_scale": None}


def trace(changed, arch="sm_90a", **options):
    given = GOOD | changed
    arrays = {name: x for name, x in given.items() if isinstance(x, jax.ShapeDtypeStruct)}

    @mg.kernel(out_shape=spec((16, 8)), arch=arch)
    def body(*refs):
        made = {name: make() for name, make in options.items()}
        refs[-1][...] = mg.scaled_dot(**given | dict(zip(arrays, refs, strict=False)) | made)  # <-

    jax.eval_shape(body, *arrays.values())


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"b": spec((32, 8), e2m1)}, r"inner dimensions of `a` and `b` must be equal.* e4m3\[16,64\] and e2m1\[32,8\]"),
        ({"a_scale": spec((2, 16), e8m0)}, r"`a_scale` must be \[M,K/32\], which is e8m0\[16,2\]"),
        ({"b_scale": spec((8, 2), e4m3)}, r"`b_scale` must be \[N,K/16\], which is e4m3\[8,4\]"),
        ({"a": spec((16, 64), np.int8)}, "`a` must be a matrix of bf16, f16, e4m3, e5m2 or e2m1, but it is i8"),
        ({"a": spec((16, 64), bool)}, "`a` must be a matrix of .* bool"),
        ({"b": spec((64, 8), f32)}, "`b` must be a matrix of .* f32"),
        ({"b": spec((64,), bf16)}, "`b` must be a matrix"),
        ({"b": None}, "`b` must be a matrix of .* NoneType"),
        ({"a_scale": spec((16, 2), f32)}, "`a_scale` must be None, or a matrix of e8m0, uint8 or int8"),
        ({"a_scale": spec((16, 4), e4m3)}, "or of e4m3 if `a` is e2m1"),
        ({"b_scale": 2.0}, "`b_scale` must be None.* float"),
        ({"a": spec((8, 64), e4m3)}, "M, the rows of `a`, must be a positive multiple of 16"),
        ({"b": spec((64, 12), e4m3)}, "N, the columns of `b`, must be a positive multiple of 8"),
        ({"a": spec((16, 48), e4m3), "b": spec((48, 8), e4m3)}, "K, the columns of `a`, must be .* of 32"),
        ({"acc": spec((16, 8), f32)}, r"`acc` must be a value of f32\[16,8\].* Ref"),
        ({"out_dtype": np.int32}, "`out_dtype` must be float32, bfloat16 or float16, but it is int32"),
    ],
)
def test_bad_operands(changed, message):
    with refused(message):
        trace(changed)


@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
def test_bad_accumulators(arch):
    with refused(r"`acc` must be a value of f32\[16,8\].* f32\[8,16\]"):
        trace({}, arch, acc=lambda: mg.zeros((8, 16)))
    with refused(r"`acc` must .*mg.Layout.mma", mg.LayoutError):
        trace({}, arch, acc=lambda: mg.zeros((16, 8), layout=mg.Layout.strided((16, 8))))
