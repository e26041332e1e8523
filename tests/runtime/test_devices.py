"""Kernels on many devices. With a single card its mesh has one device, and the CPU's mesh has two."""

import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import mosaicgpu as mg
from mosaicgpu.testing import assert_same
from tests.support import fetch, i32, spec

X = np.arange(2048 * 128, dtype=np.float32).reshape(2048, 128) % 1021
BIAS = np.arange(128, dtype=np.float32)
MESHES = pytest.mark.parametrize("backend", sorted({jax.default_backend(), "cpu"}))


def add_bias(x, bias):
    @mg.kernel(out_shape=spec(x.shape), grid=len(x) // 64)
    def add(x, bias, out):
        rows = mg.ds(mg.block_index(0) * 64, 64)
        fetch(x.at[rows], tile := mg.smem(mg.Buffer((64, 128), x.dtype)))
        v = tile[...]
        out[rows] = v + bias.load(v.layout.reduce(0))

    return add(x, bias)


def mesh_of(backend, kind=AxisType.Auto):
    return Mesh(jax.devices(backend), ("rows",), axis_types=(kind,))


def by_rows(function, mesh):
    return jax.jit(jax.shard_map(function, mesh=mesh, in_specs=(P("rows"), P()), out_specs=P("rows")))


@MESHES
@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_shard_map_gives_the_plain_result_and_gathers_nothing(backend, kind):
    x = jax.device_put(X, NamedSharding(mesh := mesh_of(backend, kind), P("rows")))
    sharded = by_rows(add_bias, mesh).lower(x, BIAS).compile()
    result = sharded(x, BIAS)
    assert_same(result, X + BIAS)
    assert result.sharding.is_equivalent_to(x.sharding, 2)
    assert "all-gather" not in sharded.as_text()


def test_on_the_second_device_alone(simulated):
    device = jax.devices("cpu")[1]
    result = jax.jit(add_bias)(jax.device_put(X[:128], device), BIAS)
    assert_same(result, X[:128] + BIAS)
    assert result.devices() == {device}


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_outside_shard_map_every_device_gathers_and_computes_the_whole(kind, simulated):
    x = jax.device_put(X[:256].reshape(2, 128, 128), NamedSharding(mesh := mesh_of("cpu", kind), P("rows")))
    with jax.set_mesh(mesh):
        whole = jax.jit(jax.vmap(add_bias, (0, None))).lower(x, BIAS).compile()
        assert_same(whole(x, BIAS), (X[:256] + BIAS).reshape(x.shape))
    assert "all-gather" in whole.as_text()


@MESHES
def test_with_collectives_batches_workspaces_and_gradients(backend):
    @mg.kernel(out_shape=spec((3,)), warps=1)
    def multiply(x, y, out):
        out[...] = x[...] * y[...] + mg.workspace(1, i32).at[0].atomic_add(1).astype(x.dtype)

    times = jax.custom_vjp(multiply)
    times.defvjp(lambda x, y: (multiply(x, y), (x, y)), lambda xy, g: (multiply(g, xy[1]), multiply(g, xy[0])))

    def loss(x, scale):
        squares = jax.vmap(times)(x, x)
        return jax.lax.psum((squares * multiply(scale, scale)).sum(), "rows")

    x, scale, mesh = X[: 2 * len(jax.devices(backend)), :3], BIAS[1:4], mesh_of(backend)
    total = jax.shard_map(loss, mesh=mesh, in_specs=(P("rows"), P()), out_specs=P())
    value, gradient = jax.jit(jax.value_and_grad(total))(x, scale)
    assert value == ((x * scale) ** 2).sum()
    assert_same(gradient, 2 * x * scale**2)
    stack = jax.vmap(by_rows(jax.vmap(multiply, (0, None)), mesh), (0, None))
    assert_same(stack(np.stack([x, x + 1]), scale), np.stack([x, x + 1]) * scale)


def test_a_call_that_launches_nothing_still_varies_over_the_mesh(simulated):
    def carried(x, _):
        nothing = mg.kernel(out_shape=spec(x.shape), grid=0)(lambda x, out: None)
        return jax.lax.scan(lambda x, _: (nothing(x), None), x, length=2)[0]

    assert_same(by_rows(carried, mesh_of("cpu"))(X[:2], BIAS), np.zeros((2, 128), np.float32))


def test_launches_for_each_item_along_an_explicitly_sharded_axis(simulated):
    @mg.kernel(out_shape=spec((128,)))
    def reads_its_place(x, out):
        out[...] = x[...] + mg.inline_ptx("mov.u32 $0, %nctaid.z;", i32).astype(x.dtype)

    with jax.set_mesh(mesh_of("cpu", AxisType.Explicit)):
        assert_same(jax.vmap(reads_its_place)(jax.device_put(X[:2], P("rows"))), X[:2] + 1)


WORKER = """
import sys, jax, numpy as np
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
import mosaicgpu as mg  # It starts no backend, so this may come first.
address, rank = sys.argv[1], int(sys.argv[2])
jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate")
P, mesh = jax.sharding.PartitionSpec, jax.sharding.Mesh(jax.devices(), ("rows",))
square = mg.kernel(out_shape=jax.ShapeDtypeStruct((8,), "float32"))(lambda x, out: out.store(x[...] * x[...]))
total = jax.shard_map(lambda x: jax.lax.psum(square(x).sum(), "rows"), mesh=mesh, in_specs=P("rows"), out_specs=P())
own = np.arange(16 * rank, 16 * rank + 16, dtype="float32")
x = jax.make_array_from_process_local_data(jax.sharding.NamedSharding(mesh, P("rows")), own)
print(jax.device_count(), int(jax.jit(total)(x)), int(square(own[:8]).sum()))
"""


def test_two_processes():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    options = {"cwd": Path(__file__).parents[2], "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    workers = [subprocess.Popen([sys.executable, "-c", WORKER, address, str(rank)], **options) for rank in range(2)]
    try:
        outputs = [worker.communicate(timeout=120) for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    squares = np.arange(32) ** 2
    for rank, (printed, errors) in enumerate(outputs):
        assert printed.split()[-3:] == ["4", str(squares.sum()), str(squares[16 * rank :][:8].sum())], errors
