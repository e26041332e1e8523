import re

import jax.numpy as jnp
import pytest

from tests.support import compiled, f32, spec


@pytest.mark.parametrize(("dtype", "size"), [(jnp.int8, 512), (jnp.bfloat16, 256)])
def test_llvm_does_not_split_a_word_of_narrow_elements(dtype, size):
    kernel = compiled(lambda x, out: out.store(x[...].astype(f32)), spec((size,)), spec((size,), dtype))
    assert re.findall(r"ld\.global\S+", kernel.ptx) == ["ld.global.nc.b32"]
