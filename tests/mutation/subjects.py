"""The kernels under mutation, each at the least size at which its rings wrap and its buffers are used again."""

from pathlib import Path

import numpy as np

from mosaicgpu.kernels.gemm.problem import Tiling
from tests.mutation import attention_subjects, blackwell_subjects, gemm, protocols, row_subjects
from tests.mutation.harness import KERNEL, ROOT, Subject, exact_product, operands
from tests.mutation.outcomes import deadlock, fault, harmless, miscounted, race, reported, wrong_phase
from tests.support import small_integers

AT_EXIT = "cluster sync at exit removed | cluster wait at exit removed | cluster arrive at exit relaxed"


def library_matmul(name, *, cluster, width):
    """Each block takes two tiles of three steps each, through two stages."""
    produce, loads = "with operands.produce()", ("mg.tma.load(a_source", "mg.tma.load(b_source")
    acquire, mma, releases = (
        "operands.acquire()",
        "mg.wgmma.mma(",
        ("(operands.release)", "operands.release()\nreturn acc"),
    )
    waits = {"mg.wgmma.wait(1)": loads, "mg.wgmma.wait(0)\noperands": [*loads, "return sums.astype("]}
    first_uses, stagger, drain = (produce, acquire, *loads), "mg.cond(consumer == 0", "operands.drain()"
    draining = [
        harmless(drain, "wait removed | wait relaxed", protocols.LATER_SLOT_ORDERS),
        reported(drain, "#2 wait removed | #2 wait relaxed", race(releases[1], KERNEL)),
        reported(drain, "*wait with the other parity", wrong_phase(drain)),
    ]
    table = [
        *(protocols.cluster_set_up if cluster > 1 else protocols.block_set_up)(KERNEL, first_uses),
        *protocols.ring_producer(produce, loads, [acquire], [mma]),
        *protocols.ring_consumer(
            KERNEL, "operands", produce=produce, loads=loads, acquire=acquire, reads=[mma], releases=releases
        ),
        *protocols.product(mma, waits),
        *gemm.panel_stores(),
        reported(stagger, "bar.sync removed", wrong_phase(stagger)),
        harmless(stagger, "bar.sync as an arrival", protocols.ONLY_FOR_SPEED),
        reported(stagger, "bar.arrive removed", deadlock(stagger)),
        reported(stagger, "* for one warp fewer", miscounted(stagger)),
        *(draining if cluster > 1 else []),
    ]
    tiling = Tiling(m=128, n=width, k=16, stages=2, cluster=cluster, band=8, blocks=cluster)
    return gemm.subject(name, "hopper", tiling, (128 * cluster, 2 * width, 48), table)


def example_matmul():
    """Four steps through three stages."""
    produce, loads = "with ring.produce()", ("mg.tma.load(a.at", "mg.tma.load(b.at")
    consume, mma = "with ring.consume()", "mg.wgmma.mma("
    table = [
        *protocols.block_set_up(KERNEL, (produce, consume)),
        *protocols.ring_producer(produce, loads, [consume], [mma]),
        *protocols.ring_consumer(
            KERNEL,
            "ring",
            produce=produce,
            loads=loads,
            acquire=consume,
            reads=[mma],
            releases=[consume],
            producer_warps=4,
        ),
        *protocols.product(mma, {"mg.wgmma.wait(0)": [*loads, "acc.read()"]}),
        *protocols.staged_store("staged[...] =", "mg.tma.store(", "mg.tma.store_wait(0)"),
        harmless("mg.tma.store_wait(0)", "store wait for reads only", protocols.OUTPUT_IS_NOT_READ),
    ]

    def call(module, a, b):
        return module["matmul"](a, b, bn=64)

    return Subject("matmul", ROOT / "examples/matmul.py", call, operands(128, 64, 256), exact_product, table)


def example_center():
    total = "v.sum(axis=1"
    table = [reported(total, "bar.sync *", race(total), wrong_phase(total))]
    return Subject(
        "center",
        ROOT / "examples/center.py",
        lambda module, x: module["center"](x)[:128],
        (small_integers((1024, 256), np.float32),),
        lambda x: (x - x.mean(axis=1, keepdims=True))[:128],
        table,
        grid=2,
    )


def relay():
    fetch, send, signal = "mg.cp_async.load(", "inbox.peer(1)[...] =", "delivered.peer(1).arrive()"
    receive, forward, publish = "delivered.wait()", "rows[0] = inbox[...]", "atomic_store(1)"
    write_back, fence, read_first = "rows[1] = -x[...]", "mg.memory_fence()", "out[0] = rows[0]"
    poll, acquire, read_second = "flags.at[0].atomic_wait(", "flags.at[1].atomic_wait(1)", "out[1] = rows[1]"
    unfetched, unsent = protocols.read_too_early([fetch], send), protocols.read_too_early([send], forward)
    first_row, second_row = race(forward, read_first), race(write_back, read_second)

    def barrier(line, *reports, prefix=""):
        return reported(line, f"{prefix}bar.sync *", *reports, wrong_phase(line), miscounted(line))

    table = [
        *protocols.cluster_set_up(KERNEL, (send, signal, receive)),
        harmless(KERNEL, AT_EXIT, protocols.RECEIVER_WAITS),
        *protocols.barrier_set_up(KERNEL, "delivered", [signal], receive),
        reported(fetch, "cp.async commit removed", *unfetched),
        reported("mg.cp_async.wait()", "cp.async wait *", *unfetched),
        barrier(send, *unfetched),
        barrier(signal, *unsent),
        reported(signal, "arrive removed", deadlock(receive)),
        reported(signal, "arrive twice", fault("^over-arrival", signal)),
        reported(signal, "arrive relaxed | arrive with block scope", race(send, forward)),
        reported(receive, "wait *", *unsent),
        barrier(publish, first_row),
        reported(publish, "atomic relaxed", first_row),
        reported(publish, "atomic with block scope", first_row, race(publish)),
        harmless(poll, "bar.sync removed", protocols.BARRIER_FOLLOWS),
        reported(
            poll,
            "bar.sync as an arrival | bar.sync for one warp fewer",
            wrong_phase(poll),
            miscounted(poll),
            miscounted(fence),
        ),
        barrier(fence, second_row),
        reported(fence, "fence *", first_row, second_row),
        barrier(fence, first_row, prefix="#2 "),
        reported(acquire, "atomic relaxed", second_row),
        reported(acquire, "atomic with block scope", second_row, race(acquire)),
        barrier(acquire, *protocols.read_too_early([write_back], read_second)),
    ]
    path, x = Path(__file__).with_name("relay.py"), np.arange(256, dtype=np.float32)
    return Subject("relay", path, lambda module, x: module["relay"](x), (x,), lambda x: np.stack([x, -x]), table)


SUBJECTS = [
    library_matmul("library_one_panel", cluster=1, width=64),
    library_matmul("library_multicast", cluster=2, width=128),
    example_matmul(),
    example_center(),
    relay(),
    *attention_subjects.SUBJECTS,
    *row_subjects.SUBJECTS,
    *blackwell_subjects.SUBJECTS,
]
