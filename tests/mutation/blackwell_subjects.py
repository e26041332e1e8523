"""The Blackwell kernels under mutation."""

from mosaicgpu.kernels.gemm.problem import Tiling
from tests.mutation import gemm, protocols
from tests.mutation.harness import KERNEL, ROOT, Subject, exact_product
from tests.mutation.outcomes import deadlock, fault, harmless, race, reported, unfenced, wrong_phase
from tests.support import bf16, small_integers

LOADS = "mg.tma.load(a_source", "mg.tma.load(b_source"
MMA, READ, RELEASE = "mg.tcgen05.mma(", "yield finish(sums[", "accumulators.release()"


def _allocation(*, paired):
    """The address of tensor memory reaches the other warps through shared memory."""
    unknown = race(KERNEL), fault("^uninitialised read", KERNEL)
    common = [
        harmless(KERNEL, "fence before at entry removed | fence after at entry removed", protocols.NO_EARLIER_USE),
        harmless(KERNEL, "fence after at exit removed", protocols.DEALLOC_IS_SYNCHRONOUS),
        reported(KERNEL, "dealloc at exit removed", fault("exits with .* of tensor memory", KERNEL)),
        harmless(KERNEL, "init fence at entry removed", protocols.INIT_IS_RELEASED_TWICE),
    ]
    if not paired:
        return [*common, reported(KERNEL, "bar.sync at entry *", wrong_phase(KERNEL), *unknown)]
    return [
        *common,
        harmless(KERNEL, "cluster arrive at entry relaxed", protocols.BARRIER_FOLLOWS),
        harmless(KERNEL, "cluster sync at entry removed", protocols.PAIR_STARTS_TOGETHER),
        reported(KERNEL, "cluster wait at entry removed", fault("twice", KERNEL)),
        reported(KERNEL, "*cluster arrive at * removed", fault("without having arrived", KERNEL)),
        reported(KERNEL, "#2 cluster sync * | #2 cluster wait * | #2 cluster arrive at entry relaxed", *unknown),
    ]


def _matmul_exit(*, paired):
    unused = harmless(KERNEL, "fence before at exit removed", protocols.RELEASE_HAS_FENCED)
    if paired:
        late = "cluster sync at exit removed | cluster wait at exit removed | cluster arrive at exit relaxed"
        return [unused, reported(KERNEL, late, race(KERNEL, READ), race(KERNEL, RELEASE))]
    return [
        unused,
        harmless(KERNEL, "bar.sync at exit removed | bar.sync at exit as an arrival", protocols.READERS_HAVE_MET),
        reported(KERNEL, "bar.sync at exit for one warp fewer", wrong_phase(KERNEL)),
    ]


def _committed(name, signal, wait, *, paired):
    """For the barrier on which a ring commits the products that use a slot."""
    lost = "tcgen05 commit removed" + " | tcgen05 commit to this block alone" * paired
    return [
        *protocols.barrier_set_up(KERNEL, name, [signal], wait),
        harmless(signal, "warp sync removed", protocols.ELECTION_MEETS),
        reported(signal, lost, deadlock(wait)),
        reported(signal, "tcgen05 commit twice", wrong_phase(signal, wait)),
    ]


def library_matmul(name, *, cluster, width):
    """Each block takes three tiles through two accumulators, and each tile two steps through two stages."""
    produce, consume, fill, acquire = "operands.produce()", "operands.consume()", "accumulators.produce()", ".acquire()"
    paired, clash = cluster > 1, race(MMA, READ)
    table = [
        *_allocation(paired=paired),
        *_matmul_exit(paired=paired),
        *protocols.ring_producer(produce, LOADS, [consume], [MMA], freed_by_commit=True),
        *protocols.barrier_set_up(KERNEL, "operands.full", (produce, *LOADS), consume, arrivals=cluster),
        reported(consume, "wait *", *protocols.read_too_early(LOADS, MMA), wrong_phase(produce, consume)),
        *_committed("operands.empty", consume, produce, paired=paired),
        *_committed("accumulators.full", fill, acquire, paired=paired),
        reported(acquire, "wait removed | wait with the other parity", clash, wrong_phase(fill, RELEASE)),
        *protocols.barrier_set_up(KERNEL, "accumulators.empty", [RELEASE], fill, arrivals=4),
        reported(fill, "wait removed", clash, wrong_phase(fill, RELEASE)),
        reported(fill, "wait with the other parity", deadlock(fill)),
        *(harmless(line, "wait relaxed", protocols.FENCES_ORDER) for line in (fill, acquire)),
        harmless(RELEASE, "arrive relaxed", protocols.FENCES_ORDER),
        harmless(RELEASE, "warp sync removed", protocols.LOAD_HAS_MET),
        reported(RELEASE, "arrive removed", deadlock(fill)),
        reported(RELEASE, "arrive twice", wrong_phase(RELEASE), clash),
        reported(RELEASE, "fence before removed", unfenced(MMA, READ)),
        *(reported(line, "fence after removed", unfenced(MMA, READ)) for line in (MMA, READ)),
        reported(READ, "tcgen05 wait removed", clash),
        *[harmless(gemm.STAGE, "fence before removed", protocols.RELEASE_HAS_FENCED)] * (width > 64),
        *gemm.panel_stores(),
    ]
    tiling = Tiling(m=128, n=width, k=16, stages=2, cluster=cluster, band=8, blocks=cluster)
    return gemm.subject(name, "blackwell", tiling, (128 * cluster, 3 * width, 32), table)


def example_fold():
    loads, landed, copy = ("load(q, q_tile", "load(k, k_tile"), "landed.wait()", "mg.tcgen05.copy("
    commit, multiplied, read = "mg.tcgen05.commit(", "multiplied.wait()", "= halves[...]"
    table = [
        *_allocation(paired=False),
        *protocols.barrier_set_up(KERNEL, "landed", loads, landed, arrivals=2),
        *(entry for load in loads for entry in protocols.arriving_load(load, landed)),
        reported(landed, "wait *", *protocols.read_too_early(loads, copy)),
        harmless(copy, "fence after removed", protocols.NO_EARLIER_USE),
        *protocols.barrier_set_up(KERNEL, "multiplied", [commit], multiplied),
        reported(commit, "tcgen05 commit removed", deadlock(multiplied)),
        reported(commit, "tcgen05 commit twice", wrong_phase(commit)),
        reported(
            multiplied, "wait removed | wait with the other parity", race(MMA, read), wrong_phase(commit, multiplied)
        ),
        harmless(multiplied, "wait relaxed", protocols.FENCES_ORDER),
        reported(read, "fence after removed", unfenced(MMA, read)),
        reported(read, "tcgen05 wait removed", race(KERNEL, read)),
        reported(KERNEL, "fence before at exit removed", unfenced(KERNEL, read)),
        reported(KERNEL, "bar.sync at exit *", race(KERNEL, read), wrong_phase(KERNEL)),
    ]
    arguments, path = tuple(small_integers((2, 64, 512), bf16)), ROOT / "examples/folded_scores.py"
    return Subject(
        "fold", path, lambda module, q, k: module["scores"](q, k), arguments, lambda q, k: exact_product(q, k.T), table
    )


SUBJECTS = [
    library_matmul("blackwell_one_block", cluster=1, width=128),
    library_matmul("blackwell_pair", cluster=2, width=64),
    example_fold(),
]
