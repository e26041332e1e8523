"""Acquire and release, workspaces, and grids that are resident at once."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.testing import assert_same, random_array
from tests.support import bf16, compiled, f32, fetch, i32, op_names, patterns, refused, run, spec


def spin(condition):
    mg.while_loop(lambda _: condition(), lambda _: None, None)


@pytest.mark.parametrize("fenced", [False, True])
def test_the_last_block_to_finish_sums_all_parts(fenced):
    @mg.kernel(out_shape=spec((256,), i32), grid=40)
    def total(x, out):
        parts, tickets = mg.workspace((40, 256), i32, zeroed=False), mg.workspace((), i32)
        parts[mg.block_index(0)] = x[mg.block_index(0)]
        mg.when(fenced)(mg.memory_fence)
        ticket = tickets.atomic_add(1, order="relaxed" if fenced else "acq_rel")
        mg.when(fenced)(mg.memory_fence)
        mg.when(ticket == 39)(lambda: out.store(parts[...].sum(0)))

    x = patterns((40, 256), i32)
    assert_same(total(x), x.sum(0, dtype=i32))
    again = jax.jit(lambda x: jax.lax.fori_loop(0, 3, lambda _, y: total(x + y), x[0] * 0))
    assert_same(again(x), (1 + 40 + 1600) * x.sum(0, dtype=i32))


@pytest.mark.parametrize("cluster", [1, pytest.param(2, marks=pytest.mark.card), 4])
def test_a_resident_grid_can_wait_for_all_its_blocks(cluster):
    """Each block passes a row on by plain stores, and gets its neighbour's by TMA."""

    @mg.kernel(out_shape=spec((3,), i32), grid="resident", cluster=cluster, warps=1, input_output_aliases={0: 0})
    def kernel(_, out):
        blocks, block = mg.grid_size(0), mg.block_index(0)
        rows, arrived, tile = mg.workspace((blocks, 64), i32), mg.workspace((), i32), mg.smem(mg.Buffer((96, 64), i32))
        rows[block] += block
        arrived.atomic_add(1, order="release")
        arrived.atomic_wait(blocks)
        fetch(rows.at[(block + 1) % blocks], tile.at[0])
        out.at[0].atomic_add((tile[0] == (block + 1) % blocks).all().astype(i32))
        out.at[1].atomic_add(1)
        out[2] = blocks

    zeros = np.zeros(3, np.int32)
    (built,) = mg.compile(kernel, zeros)
    assert kernel(zeros).tolist() == [built.resident_blocks] * 3 == [built.resident_clusters * cluster] * 3
    assert op_names(built, "async_fence", "atomic")[:2] == ["async_fence", "atomic"]


def test_each_block_waits_for_the_flags_of_all_before_it():
    def body(out):
        done, block = mg.workspace(8, np.uint8), mg.block_index(0)
        done.atomic_wait(200, mask=mg.iota(8) < block)
        out[block] = out.load(mask=mg.iota((8, 1), 0) < block).sum(0) + 1
        done.at[block].atomic_store(255)

    assert_same(run(body, spec((8, 256), i32), grid=8), (2 ** np.arange(8, dtype=np.int32))[:, None].repeat(256, 1))


def test_a_wait_that_nobody_ends_is_reported(simulated):
    with pytest.raises(mg.DeadlockError, match=r"atomic_wait\(3\)"):
        run(lambda out: mg.workspace((), i32).atomic_wait(3), spec((1,)), grid=2)


@pytest.mark.card
@pytest.mark.parametrize(("warps", "kibibytes", "each"), [(32, 1, 2), (4, 200, 1), (4, 100, 2), (1, 1, 32)])
def test_residency_follows_the_hardwares_limits(warps, kibibytes, each):
    def body(out):
        s = mg.smem(mg.Buffer((kibibytes, 256), i32))
        s[0] = 1
        out[...] = s[0, 0]

    assert compiled(body, spec((), i32), warps=warps).resident_blocks == each * mg.multiprocessor_count()


@pytest.mark.parametrize(("scope", "blocks"), [("block", 1), ("cluster", 4), ("gpu", 4)])
def test_a_lock_guards_plain_accesses(scope, blocks):
    def body(_, out):
        lock = mg.workspace((), i32) if scope == "gpu" else mg.smem(mg.Buffer((), i32))
        if scope != "gpu":
            lock[...] = 0
            mg.sync_cluster()

        @mg.role(warps=2, copies=2)
        def add(copy):
            held = lock.peer(0) if scope == "cluster" else lock

            @mg.loop(3)
            def _(i):
                spin(lambda: held.atomic_cas(0, 1, order="acquire", scope=scope) != 0)
                out[...] += 1
                held.atomic_store(0, scope=scope)

        mg.specialize(add)

    options = {"grid": blocks, "cluster": 1 if scope == "gpu" else blocks, "input_output_aliases": {0: 0}}
    zeros, word = np.zeros(512, np.int32), scope.replace("block", "cta")
    assert_same(run(body, zeros, zeros, **options), zeros + 6 * blocks)
    ptx = compiled(body, zeros, zeros, **options).ptx
    assert (
        f"atom.acquire.{word}" in ptx and "bar.sync" in ptx[ptx.rindex("st.global") : ptx.index(f"st.release.{word}")]
    )


@pytest.mark.parametrize("dtype", [np.int8, jnp.float8_e5m2, bf16, f32])
def test_atomic_loads_and_stores_of_arrays(dtype):
    def body(x, out):
        s = mg.smem(mg.Buffer(48, dtype))
        s.atomic_store(x.atomic_load(order="relaxed"), scope="block")
        out.atomic_store(s.atomic_load(mg.Layout.strided((48,), 2), mask=mg.iota(48) < 45), order="relaxed")

    x = random_array((48,), dtype)
    assert_same(run(body, x, x), np.concatenate([x[:45], np.zeros(3, dtype)]))


def test_an_acquire_whose_result_is_unused_still_holds_the_group():
    def body(out):
        out.at[0].atomic_or(1, order="acquire")

    ptx = compiled(body, spec((1,), i32)).ptx
    assert "bar.sync" in ptx[ptx.index("atom.acquire.gpu") :]


def test_a_store_is_fenced_for_other_blocks_tma_although_another_role_releases_it():
    def body(out):
        rows, flag, done = mg.workspace((2, 128), i32), mg.workspace((), i32), mg.Barrier()

        @mg.role()
        def work():
            rows[mg.block_index(0)] = 1
            done.arrive()
            flag.atomic_wait(2)
            fetch(rows.at[1 - mg.block_index(0)], mg.smem(mg.Buffer(128, i32)))

        @mg.role(warps=1)
        def tell():
            done.wait()
            flag.atomic_add(1, order="release")

        mg.specialize(work, tell)

    kernel = compiled(body, spec((1,)), grid=2, warps=5)
    assert op_names(kernel, "async_fence", "barrier.arrive") == ["async_fence", "barrier.arrive"]


def test_workspaces_beside_aliases_and_under_shard_map():
    @mg.kernel(out_shape=(spec((128,), i32),) * 2, input_output_aliases={1: 1})
    def kernel(x, _, first, second):
        wide, plain, odd = mg.workspace(128, np.int64), mg.workspace(128, i32, zeroed=False), mg.workspace(3, np.int8)
        wide[...] += x[...]
        plain[...] = wide[...].astype(i32) + odd[2]
        first[...], second[...] = plain[...], second[...] + 1

    mesh = jax.make_mesh((len(devices := jax.devices()[:2]),), ("i",), devices=devices)
    x, split = np.arange(128 * len(devices), dtype=np.int32), jax.sharding.PartitionSpec("i")
    placed = jax.device_put(x, jax.sharding.NamedSharding(mesh, split))
    assert_same(jax.jit(jax.shard_map(kernel, mesh=mesh, in_specs=split, out_specs=split))(placed, placed), (x, x + 1))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda out: out.atomic_add(1, order="seq_cst"), "not 'seq_cst'"),  # <-
        (lambda out: out.atomic_load(order="release"), "'relaxed', 'acquire', not 'release'"),  # <-
        (lambda out: out.atomic_store(1, order="acquire"), "'relaxed', 'release', not 'acquire'"),  # <-
        (lambda out: out.atomic_add(1, scope="system"), "not 'system'"),  # <-
        (lambda out: out.bitcast(jnp.int4).atomic_load(), "no atomic `load` on int4"),  # <-
        (lambda out: out.bitcast(f32).atomic_wait(1), "no atomic `wait` on float32"),  # <-
        (lambda out: mg.memory_fence("warp"), "not 'warp'"),  # <-
        (lambda out: mg.workspace((2**20, 2**20), i32), "A workspace has 1 to"),  # <-
        (lambda out: mg.workspace(0, i32), "at least 1"),  # <-
        (lambda out: mg.kernel(grid="persistent"), 'or "resident"'),  # <-
        (lambda out: mg.grid_size(3), "but not 3"),  # <-
    ],
)
def test_misuse_is_refused_at_its_line(use, message):
    with refused(message):
        compiled(use, spec((4,), i32))
