"""The outcomes for what many kernels have in common, given the lines at which one of them does each thing."""

from tests.mutation.outcomes import (
    deadlock,
    fault,
    harmless,
    miscounted,
    race,
    reported,
    unfenced,
    wrong_bytes,
    wrong_phase,
)

# Every reason for which a mutant may go unreported.
INIT_IS_RELEASED_TWICE = "the fence and the barrier after it each release the initialisation, so either will do"
NOTHING_TO_RELEASE = "the thread has stored nothing itself, and a copy releases its own bytes when it completes"
ONE_LANE_FILLS = "the lane that issued the copies arrives itself, and no other has touched the slot"
WARP_HAS_MET = "only wgmma has read the slot, and the wait for it is one instruction of the whole warp"
OUTPUT_IS_NOT_READ = "nothing in the kernel reads the output, and the kernel's end completes the write"
BARRIER_FOLLOWS = "another barrier follows before anything that depends on this one"
RECEIVER_WAITS = "a block waits for all that is sent to it, so it cannot exit too soon"
FENCES_ORDER = "tensor memory is ordered by its own fences, which only need the threads to have met"
READS_ARE_OVER = "a commit arrives only once the products have read their operands"
NO_EARLIER_USE = "nothing has used tensor memory before"
DEALLOC_IS_SYNCHRONOUS = "only the release of tensor memory follows, and that is not asynchronous"
RELEASE_HAS_FENCED = "the release of the accumulator has a fence of its own"
READERS_HAVE_MET = "the warp that frees tensor memory has met all its other readers on the way to their last store"
MATRICES_ARE_WHOLE = "ldmatrix and stmatrix are accesses of the whole warp, which meets again to elect a lane"
EACH_LANE_ARRIVES = "each lane arrives for its own accesses"
FENCED_ALREADY = "the fence of an earlier product follows the last access to these registers"
JOINS_NEXT_GROUP = "the next commit takes the product in, and no wait comes between them"
NEVER_REFILLED = "this is the block's last use of the ring, so nothing waits for the slot"
NEXT_SLOT_ORDERS = "the warp next fills the other slot, and whoever refills this one has first acquired that"
ELECTION_MEETS = "the election of the committing lane is one instruction of the whole warp"
LOAD_HAS_MET = "the wait for the load is one instruction of the whole warp"
ONLY_FOR_SPEED = "the consumers share nothing but the ring, and only take turns at the tensor cores"
LATER_SLOT_ORDERS = "slots are freed in order, and the drain goes on to wait for a later one"
PAIR_STARTS_TOGETHER = "the manual wants the peer launched before a pair allocates, and in the simulator it always is"

UNINITIALISED = "is not initialised"


def used_too_early(kernel, first_uses):
    return [report for line in first_uses for report in (race(line, kernel), fault(UNINITIALISED, line))]


def block_set_up(kernel, first_uses):
    return [
        harmless(kernel, "init fence at entry removed", INIT_IS_RELEASED_TWICE),
        reported(kernel, "bar.sync at entry *", wrong_phase(kernel), *used_too_early(kernel, first_uses)),
    ]


def cluster_set_up(kernel, first_uses):
    too_early = used_too_early(kernel, first_uses)
    return [
        reported(kernel, "init fence at entry removed | cluster sync at entry removed", *too_early),
        reported(kernel, "cluster wait at entry removed", fault("twice", kernel), *too_early),
        reported(kernel, "cluster arrive at * removed", fault("without having arrived", kernel)),
    ]


def barrier_set_up(kernel, name, signals, wait, arrivals=1):
    too_few = [fault("arrival count of 0", kernel)] if arrivals == 1 else [wrong_phase(line) for line in signals]
    return [
        reported(kernel, f"init of {name} removed", *(fault(UNINITIALISED, line) for line in (*signals, wait))),
        reported(kernel, f"init of {name} with a higher count", deadlock(wait)),
        reported(kernel, f"init of {name} with a lower count", *too_few),
    ]


def read_too_early(loads, read):
    """A read that does not wait for the loads meets one of them, or else what was there before."""
    return [*(race(load, read) for load in loads), fault("^uninitialised read", read)]


def arriving_load(load, wait):
    """For a TMA load on a barrier of the author's."""
    return [
        reported(load, "arrive.expect_tx removed", deadlock(wait)),
        reported(load, "arrive.expect_tx with more bytes", deadlock(wait, load)),
        reported(load, "arrive.expect_tx with fewer bytes", wrong_bytes(load)),
        harmless(load, "arrive.expect_tx relaxed", NOTHING_TO_RELEASE),
    ]


def ring_producer(produce, loads, acquires, reads, *, freed_by_commit=False):
    """For a role that fills slots by TMA. One loop may serve several rings, each with its acquire and its read."""
    stuck = [deadlock(acquire) for acquire in acquires]
    overwritten = [race(load, read) for load in loads for read in reads]
    overtaken = [*(race(load) for load in loads), *(wrong_phase(line) for line in (produce, *loads))]
    return [
        reported(produce, "wait removed", *overwritten, *overtaken),
        reported(produce, "wait with the other parity", deadlock(produce)),
        harmless(produce, "wait relaxed", READS_ARE_OVER)
        if freed_by_commit
        else reported(produce, "wait relaxed", *overwritten),
        harmless(produce, "warp sync removed", ONE_LANE_FILLS),
        reported(produce, "arrive removed", *stuck),
        reported(produce, "arrive twice", fault("^over-arrival", produce), *map(wrong_phase, (produce, *loads))),
        harmless(produce, "arrive relaxed", NOTHING_TO_RELEASE),
        *(reported(load, "expect_tx with more bytes", deadlock(load)) for load in loads),
        *(reported(load, "expect_tx removed | expect_tx with fewer bytes", wrong_bytes(load)) for load in loads),
    ]


def ring_consumer(kernel, name, *, produce, loads, acquire, reads, releases, producer_warps=1, why_met=WARP_HAS_MET):
    """For warpgroups that read each slot. The first of `reads` is the first to run."""
    refilled = [race(load, read) for load in loads for read in reads]
    freed_early = [*refilled, *map(wrong_phase, releases)]
    return [
        *barrier_set_up(kernel, f"{name}.full", (produce, *loads), acquire, arrivals=producer_warps),
        reported(kernel, f"init of {name}.empty removed", fault(UNINITIALISED, produce)),
        reported(kernel, f"init of {name}.empty with a higher count", deadlock(produce)),
        reported(kernel, f"init of {name}.empty with a lower count", *freed_early),
        reported(acquire, "wait *", *read_too_early(loads, reads[0])),
        *(harmless(release, "warp sync removed", why_met) for release in releases),
        *(reported(release, "arrive removed", deadlock(produce)) for release in releases),
        *(reported(release, "arrive twice", *freed_early) for release in releases),
        *(reported(release, "arrive relaxed", *refilled) for release in releases),
    ]


def turns(made, taken):
    out_of_turn = wrong_phase(taken), miscounted(taken), miscounted(made), deadlock(taken)
    return [
        reported(made, "bar.arrive removed", deadlock(taken)),
        reported(made, "bar.arrive for one warp fewer", *out_of_turn),
        reported(taken, "bar.arrive removed", deadlock(taken)),
        reported(taken, "bar.sync * | bar.arrive for one warp fewer", *out_of_turn),
    ]


def product(mma, waits):
    """`waits` has, for each wait, the refills of the operands and the uses of the accumulator that it holds back."""
    races = {wait: [race(mma, line) for line in held_back] for wait, held_back in waits.items()}
    return [
        reported(mma, "wgmma fence removed", unfenced(mma)),
        reported(mma, "wgmma commit removed", *(report for reports in races.values() for report in reports)),
        *(reported(wait, "wgmma wait *", *reports) for wait, reports in races.items()),
    ]


def staged_store(stage, store, last_wait, *, is_reused=False):
    """For a result that goes from registers to shared memory, and from there by TMA.

    `last_wait` is None if another store is always the kernel's last.
    """
    abandoned = fault("exits with .* still in flight", store)
    return [
        reported(store, "proxy fence *", unfenced(stage, store)),
        reported(store, "bar.sync removed | bar.sync as an arrival", race(stage, store), wrong_phase(store)),
        reported(store, "bar.sync for one warp fewer", race(stage, store), wrong_phase(store), miscounted(store)),
        reported(store, "store commit removed", race(stage, store) if is_reused else abandoned),
        *([reported(last_wait, "store wait removed | store wait for one group fewer", abandoned)] if last_wait else []),
    ]


def reused_stage(wait, stage, stores):
    """For the wait and the barrier that keep a result out of a buffer until the last store has read it."""
    overwritten = [race(stage, store) for store in stores]
    return [
        reported(wait, "store wait *", *overwritten),
        reported(stage, "bar.sync *", *overwritten, wrong_phase(stage), *map(miscounted, (stage, *stores))),
    ]
