"""The library on meshes with explicit axes, outside `shard_map`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mosaicgpu import kernels
from tests.support import bf16

WEIGHTS = np.ones((2, 16, 16), bf16)
FUNCTIONS = {  # Each keeps the shape of [rows, 16].
    "matmul": lambda x: kernels.matmul(x, WEIGHTS[0]),
    "ragged_dot": lambda x: kernels.ragged_dot(x, WEIGHTS, np.int32([1, 3])),
    "softmax": kernels.softmax,
    "rms_norm": lambda x: kernels.rms_norm(x, WEIGHTS[0, 0]),
    "attention": lambda x: kernels.attention(*[x[:, None]] * 3, arch="sm_90a")[:, 0],
}
each_function = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
MESH = jax.sharding.AbstractMesh((2,), ("x",), (jax.sharding.AxisType.Explicit,))


def sharded(*shape):
    sharding = jax.NamedSharding(MESH, jax.P("x", *[None] * (len(shape) - 1)))
    return jax.ShapeDtypeStruct(shape, bf16, sharding=sharding)


@pytest.mark.parametrize(
    "function",
    [*FUNCTIONS.values(), lambda x: kernels.scaled_dot(x, None, WEIGHTS[0], None)],
    ids=[*FUNCTIONS, "scaled_dot"],
)
def test_rows_stay_sharded_with_no_mesh_in_context(function):
    assert jax.eval_shape(function, sharded(4, 16)).sharding.spec == jax.P("x", None)


@each_function
def test_the_gradient_of_a_map_over_a_sharded_axis(function):
    with jax.sharding.use_abstract_mesh(MESH):
        gradient = jax.eval_shape(
            jax.grad(lambda x: jax.vmap(function)(x).astype(jnp.float32).sum()), sharded(2, 4, 16)
        )
    assert gradient.sharding.spec == jax.P("x", None, None)
