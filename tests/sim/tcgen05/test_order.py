"""Races on tensor memory, and on the shared memory that the tensor cores read. Each fault has its corrected twin."""

import pytest

from mosaicgpu.errors import RaceError, SimulationError
from tests.sim.checks.twins import SYNC, WARP_SYNC, assert_caught, assert_clean, at, fix, launch, repeat, when
from tests.sim.kernels import CLUSTER_SYNC, PROXY_FENCE, TILE, wait
from tests.sim.tcgen05.fragments import (
    AFTER,
    BEFORE,
    DONE,
    OTHER,
    WAIT_LD,
    WAIT_ST,
    begin,
    commit,
    cp,
    dealloc,
    end,
    finish,
    instruction_descriptor,
    ld,
    matrix_descriptor,
    mma,
    st,
    sync,
    tensor_copy,
)

LENIENT = {"target": "sm_100a", "block": 128, "shared_bytes": 8192}
STRICT = {**LENIENT, "symbols": {"tensor_fences": True}}
PAIR = {**STRICT, "grid": 2, "cluster": 2}
MATRIX = matrix_descriptor()
FILL = """mad.lo.u32 %r2, %t, 32, %smem;
    st.shared.v4.b32 [%r2+1024], {0, 0, 0, 0}; st.shared.v4.b32 [%r2+1040], {0, 0, 0, 0};"""
SECOND = "setp.eq.u32 %p1, %t, 32;"  # Another thread that issues.
FENCE = "missing tcgen05 fence"


def product(n=16, a=MATRIX, blocks=1, **options):
    return mma(instruction_descriptor(128 * blocks, n), a, MATRIX, blocks=blocks, **options)


def kernel(body, blocks=1):
    """Shared memory has an operand of 128 rows."""
    return f"{begin(128, blocks)} {SECOND} {FILL} {PROXY_FENCE} {sync(blocks)} {body} {end(128, blocks)}"


def tma_load():
    return f"""@%zero mbarrier.arrive.expect_tx.shared.b64 _, [{OTHER}], 128;
        @%zero cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [{TILE}], [%arg0], 128, [{OTHER}];"""


def arrive(barrier=OTHER, by="%zero", qualifiers=""):
    return f"@{by} mbarrier.arrive{qualifiers}.shared.b64 _, [{barrier}];"


LOAD, STORE = ld() + WAIT_LD, st() + WAIT_ST
FROM_TENSOR = "[%tmem+64]"
RACES = {
    "load, with the product not waited for": at(1, product()) + commit() + fix(wait(DONE)) + sync() + at(2, LOAD),
    "load, with the copy not waited for": at(1, cp(0, MATRIX)) + fix(finish()) + sync() + at(2, LOAD),
    "a commit covers only what came before": (
        fix(at(1, product()) + commit(), commit() + at(1, product())) + wait(DONE) + AFTER + at(2, LOAD)
    ),
    "a commit covers only its own thread": (
        at(1, product()) + sync() + fix(commit(), commit(by="%p1")) + wait(DONE) + AFTER + at(2, LOAD)
    ),
    "a later commit that has landed says nothing to others": (
        f"{product(d=16)} {commit()} {at(1, product())} {commit(OTHER)} {when('%warp0', wait(OTHER))}"
        f"{wait(DONE)} {fix(wait(OTHER))} {AFTER} {at(2, LOAD)}"
    ),
    "store then load": at(1, st()) + fix(WAIT_ST) + at(2, LOAD),
    "store then store": at(1, st()) + fix(WAIT_ST) + at(2, STORE),
    "load then store": STORE + at(1, ld()) + fix(WAIT_LD) + at(2, STORE),
    "product over loads": STORE + sync() + at(1, LOAD) + fix(sync()) + at(2, product()) + finish(),
    "product of an A that is not stored yet": (
        at(1, st(64)) + fix(WAIT_ST) + sync() + at(2, product(a=FROM_TENSOR)) + finish()
    ),
    "store over an A in use": (
        f"{st(64)} {WAIT_ST} {sync()} {at(1, product(a=FROM_TENSOR))} {commit()} {fix(wait(DONE))} {sync()}"
        f"{at(2, st(64))} {WAIT_ST}"
    ),
    "products of two shapes": at(1, product()) + fix(finish(OTHER)) + at(2, product(32)) + finish(),
    "products at two addresses": at(1, product()) + at(2, fix(product(d=16), product(d=8))) + finish(),
    "a product's result as the next one's A": (
        at(1, product(d=64)) + fix(finish(OTHER)) + at(2, product(a=FROM_TENSOR)) + finish()
    ),
    "copy over a result": at(1, product()) + fix(finish(OTHER)) + at(2, cp(0, MATRIX)) + finish(),
    "copy over a copy": at(1, cp(64, MATRIX)) + fix(product(a=FROM_TENSOR)) + at(2, cp(64, MATRIX)) + finish(),
    "another thread's copy over an A in use": (
        f"{st(64)} {WAIT_ST} {sync()} {at(1, product(a=FROM_TENSOR))} {commit(OTHER)} {fix(wait(OTHER))} {sync()}"
        f"{at(2, cp(64, MATRIX, by='%p1'))} {commit(by='%p1')} {wait(DONE)}"
    ),
    "products of two threads": (
        f"{at(1, product())} {fix(sync())} {at(2, product(by='%p1'))} {commit(by='%p1')} {wait(DONE)}"
    ),
    "deallocation under a product": at(1, product()) + fix(finish()),
    "deallocation under a store": at(1, st()) + fix(WAIT_ST),
    "deallocation under a load": STORE + at(1, ld()) + fix(WAIT_LD),
    "store over an operand": (
        at(1, product()) + commit() + fix(wait(DONE)) + SYNC + at(2, "st.shared.b32 [%r2+1024], %t;") + wait(DONE)
    ),
    "TMA over the source of a copy": (
        at(1, cp(0, MATRIX)) + commit() + fix(wait(DONE)) + at(2, tma_load()) + wait(OTHER) + wait(DONE)
    ),
    "product of what TMA has yet to bring": at(1, tma_load()) + fix(wait(OTHER)) + at(2, product()) + finish(),
}


@pytest.mark.parametrize("name", RACES)
def test_races(name):
    lines = (1,) if name.startswith("deallocation") else (1, 2)
    assert_caught(kernel(RACES[name]), lines=lines, **LENIENT)


def test_deallocation_must_follow_every_warp():
    body = begin() + at(1, STORE) + fix(sync()) + at(2, f"@%owner {dealloc()}")
    assert_caught(body, **STRICT)


def test_stores_need_a_proxy_fence():
    body = begin() + at(1, FILL) + fix(PROXY_FENCE) + sync() + at(2, product()) + finish() + end()
    assert_caught(body, "missing proxy fence", **STRICT)


def test_the_address_is_read_after_a_barrier():
    allocate = at(1, "@%warp0 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%smem], 32;")
    body = allocate + fix(SYNC) + at(2, "ld.shared.b32 %r2, [%smem];") + f"@%warp0 {dealloc(32, address='%r2')}"
    assert_caught(body, **LENIENT)


FENCES = {
    "after a commit": at(1, product()) + commit() + wait(DONE) + fix(AFTER) + at(2, LOAD),
    "before the wait is too early": at(1, product()) + commit() + AFTER + wait(DONE) + fix(AFTER) + at(2, LOAD),
    "before a barrier": at(1, STORE) + fix(BEFORE) + SYNC + AFTER + at(2, product()) + finish(),
    "before the store's wait is too early": (
        at(1, st()) + BEFORE + WAIT_ST + fix(BEFORE) + SYNC + AFTER + at(2, product()) + finish()
    ),
    "in one lane is too few": (
        at(1, STORE) + fix(BEFORE, f"@%first {BEFORE}") + SYNC + AFTER + at(2, product()) + finish()
    ),
    "after a barrier": at(1, STORE) + BEFORE + SYNC + fix(AFTER, f"@%lane1 {AFTER}") + at(2, product()) + finish(),
    "between the threads of a pipeline": (
        f"{at(1, cp(64, MATRIX))} {fix(BEFORE)} {SYNC} {AFTER} {at(2, product(a=FROM_TENSOR, by='%p1'))}"
        f"{commit(by='%p1')} {wait(DONE)}"
    ),
}


@pytest.mark.parametrize("name", FENCES)
def test_missing_fences_are_reported_only_on_request(name):
    assert_caught(kernel(FENCES[name]), FENCE, **STRICT)
    launch(kernel(FENCES[name]).replace("<<", "").replace("||", "/*").replace(">>", "*/"), **LENIENT)


def test_relaxed_barriers_order_tensor_memory():
    """The manual's own patterns: fences, with no release or acquire."""
    relaxed = ".relaxed.cluster"

    def passed(barrier):
        return wait(barrier).replace(".parity", f".parity{relaxed}") + AFTER

    storer = at(1, STORE) + fix(BEFORE) + WARP_SYNC + arrive(by="%first", qualifiers=relaxed)
    body = when("%warp1", storer) + when("%warp0", passed(OTHER) + at(2, product())) + commit() + passed(DONE) + LOAD
    assert_caught(kernel(body), FENCE, **STRICT)


def test_an_accumulator_goes_round_between_two_roles():
    free, parity = "%smem+24", "and.b32 %r5, %i, 1; xor.b32 %r6, %r5, 1;"
    setup = f"""@%zero mbarrier.init.shared.b64 [{free}], 4; {SYNC}
        setp.eq.u32 %issuer, %t, 128; setp.lt.u32 %p2, %t, 128;"""
    issuer = repeat(3, f"{parity} {wait(free, '%r6')} {AFTER} {at(1, product() + product(rest='%yes'))} {commit()}")
    release = f"{BEFORE} {WARP_SYNC} {arrive(free, '%first')}"
    reader = repeat(3, f"{parity} {wait(DONE, '%r5')} {AFTER} {fix(at(2, LOAD) + release, release + at(2, LOAD))}")
    body = kernel(setup + when("%issuer", issuer) + when("%p2", reader))
    assert_caught(body, **{**STRICT, "block": 160})


def test_commits_of_one_thread_arrive_in_turn():
    assert_clean(kernel(repeat(3, product() + commit(OTHER)) + finish()), **STRICT)


@pytest.mark.parametrize("between", ["", SYNC])
def test_a_second_commit_may_end_a_phase_before_the_first_is_seen(between):
    body = product() + commit() + fix("", at(1, commit())) + between + at(2, wait(DONE))
    assert_caught(kernel(body), "skipped phase", **STRICT)


def test_a_multicast_commit_arrives_everywhere_at_once():
    """Three blocks meet in rounds, on two barriers in turn. Each waits only in its own."""
    multicast = "@%zero tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64"
    places = ("%smem+24", "%smem+32")
    setup = "".join(f"@%zero mbarrier.init.shared.b64 [{place}], 3;" for place in places) + CLUSTER_SYNC
    rounds = "".join(f"{product()} {multicast} [{place}], 7; {wait(place, '%i')} {SYNC}" for place in places)
    body = setup + repeat(2, rounds) + CLUSTER_SYNC
    assert_clean(kernel(body), **STRICT, grid=3, cluster=3)


def test_commits_of_two_threads_over_arrive():
    body = at(1, commit()) + fix(wait(DONE) + SYNC) + at(2, commit(by="%p1")) + SYNC
    assert_caught(kernel(body), "over-arrival", **STRICT)


def test_a_barrier_is_not_discarded_under_a_commit():
    body = product() + at(1, commit()) + fix(wait(DONE)) + SYNC + at(2, f"@%zero mbarrier.inval.shared.b64 [{DONE}];")
    assert_caught(kernel(body), **STRICT)


PAIR_PRODUCT = at(1, product(blocks=2)) + commit(blocks=2)
PAIR_LOAD = f"""and.b32 %r3, %smem, 0xFEFFFFFF; @%issuer mbarrier.arrive.expect_tx.shared.b64 _, [{OTHER}], 256;
    {at(2, f"@%zero {tensor_copy(2)} [{TILE}], [%arg2, {{0}}], [%r3+16];")}"""
PAIR_RACES = {
    "the peer's accumulator": (
        PAIR_PRODUCT + when("%block0", wait(DONE)) + fix(wait(DONE)) + AFTER + when("%block1", at(2, LOAD))
    ),
    "the peer's operand": (
        PAIR_PRODUCT + fix(wait(DONE)) + when("%block1", at(2, "st.shared.b32 [%r2+1024], %t;")) + wait(DONE)
    ),
    "the peer's stores": when("%block1", at(2, STORE)) + fix(sync(2), sync()) + PAIR_PRODUCT + wait(DONE),
}


@pytest.mark.parametrize("name", PAIR_RACES)
def test_races_in_a_pair(name):
    assert_caught(kernel(PAIR_RACES[name], 2), **PAIR)


def test_a_pair_synchronises_before_it_deallocates():
    body = begin(128, 2) + at(1, STORE) + fix(sync(2), sync()) + at(2, f"@%owner {dealloc(128, 2)}")
    assert_caught(body, **PAIR)


def test_the_peer_may_reuse_an_operand_whose_copy_only_the_leader_waited_for():
    body = f"""{PAIR_LOAD} {fix(when("%issuer", wait(OTHER)))}
        {PAIR_PRODUCT} {wait(DONE)} st.shared.b32 [%r2+1024], %t;"""
    assert_caught(kernel(body, 2), **PAIR)


def test_a_block_outlives_a_copy_that_reports_to_its_peer():
    body = kernel("", 2) + PAIR_LOAD + when("%issuer", wait(OTHER)) + fix(CLUSTER_SYNC)
    assert_caught(body, "a block exits with a TMA load|race in.*may exit|access to", (2,), SimulationError, **PAIR)


def test_a_block_outlives_a_commit_to_it():
    """Block 1 works by itself, and only block 0 waits for it."""
    remote = f"mapa.shared::cluster.u32 %r3, %smem, 0; {product()} {at(1, commit('%r3+16'))}"
    start = f"{begin()} {FILL} {PROXY_FENCE} {CLUSTER_SYNC} {AFTER}"
    progress = "barrier.cluster.arrive.relaxed; barrier.cluster.wait;"
    body = start + when("%block1", remote) + progress + when("%block1", finish())
    assert_caught(body + fix(when("%block0", wait(OTHER))) + end(), "race in.*may exit before", lines=(1,), **PAIR)


UNWRITTEN = {
    "load": st(0, 4) + fix(st(4, 4)) + WAIT_ST + at(1, LOAD),
    "accumulator": at(1, fix(product(), product(rest="%yes"))) + finish(),
    "a quarter of A": (f"{fix('', '@!%warp3')} {st(64)} {WAIT_ST} {sync()} {at(1, product(a=FROM_TENSOR))} {finish()}"),
    "lanes that a product of 64 rows skips": (
        fix(product(), mma(instruction_descriptor(64, 16), MATRIX, MATRIX)) + finish() + at(1, LOAD)
    ),
    "operand": at(1, fix(product(), product(a=matrix_descriptor(1024)))) + finish(),
    "scales of B": (
        f"{st(64, 4)} {fix(st(68, 1))} {WAIT_ST} {sync()}"
        + at(
            1,
            mma(
                instruction_descriptor(128, 16, d=0, more=1 << 23),
                *(MATRIX, MATRIX),
                kind="mxf8f6f4.block_scale",
                rest="[%tmem+64], [%tmem+68], %no",
            ),
        )
        + finish()
    ),
}


@pytest.mark.parametrize("name", UNWRITTEN)
def test_uninitialised_reads(name):
    assert_caught(kernel(UNWRITTEN[name]), "uninitialised read", (1,), SimulationError, **STRICT)


def test_the_padding_of_narrow_elements_need_not_be_written():
    fill = "mad.lo.u32 %r2, %t, 32, %smem; st.shared.b64 [%r2+1024], 0; st.shared.b64 [%r2+1040], 0;"
    fp4, fp6 = (mma(instruction_descriptor(128, 16, code, code), MATRIX, MATRIX, kind="f8f6f4") for code in (5, 4))
    body = begin() + fill + PROXY_FENCE + sync() + at(1, fix(fp4, fp6)) + finish() + end()
    assert_caught(body, "uninitialised read", (1,), SimulationError, **STRICT)


def test_a_report_names_the_buffer_whatever_the_base():
    names = [{"name": "scores", "column": 0, "columns": 32}, {"name": "acc", "column": 32, "columns": 16}]
    body = kernel(at(1, product(d=32)) + sync() + when("%warp2", at(2, ld(36))))
    for seed in range(3):
        with pytest.raises(RaceError) as caught:
            launch(body, **LENIENT, symbols={"tensor": names}, seed=seed)
        assert str(caught.value).splitlines() == [
            "race in kernel 'test': a tcgen05.ld reads lane 64, column 4 of tensor buffer 'acc', "
            "and a tcgen05.mma writes it, in no fixed order",
            "The tcgen05.ld, by block 0, warp 2:",
            "  at kernel.py:2",
            "The tcgen05.mma, by block 0, warp 0, is still in flight:",
            "  at kernel.py:1",
            "Fix: wait on the barrier of the tcgen05.mma's commit, and only then let the tcgen05.ld start. "
            "A commit covers the earlier work of its own thread.",
        ]
