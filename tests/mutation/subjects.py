"""The kernels under mutation, each at the least size at which its rings wrap and its buffers are used again."""

from pathlib import Path

import numpy as np

from tests.mutation import attention_subjects, blackwell_subjects, protocols, row_subjects
from tests.mutation.harness import KERNEL, ROOT, Subject, exact_product, operands
from tests.mutation.outcomes import deadlock, fault, harmless, miscounted, race, reported, wrong_phase
from tests.support import bf16, small_integers, spec


def library_matmul(name, *, cluster, width):
    """Each block takes two tiles of two steps each, through two stages."""
    produce, loads = "with operands.produce()", ("mg.tma.load(a.at", "mg.tma.load(b.at")
    acquire, mma, releases = "operands.acquire()", "mg.wgmma.mma(", ("(operands.release)", "operands.release()")
    reuse, stage, store = "mg.tma.store_wait(1 if", "staged[panel % 2] =", "mg.tma.store("
    first_uses = produce, acquire, *loads
    table = [
        *(
            protocols.cluster_set_up(KERNEL, first_uses, remote_accesses=releases)
            if cluster > 1
            else protocols.block_set_up(KERNEL, first_uses)
        ),
        *protocols.ring_producer(produce, loads, [acquire], [mma]),
        *protocols.ring_consumer(
            KERNEL, "operands", produce=produce, loads=loads, acquire=acquire, reads=[mma], releases=releases
        ),
        *protocols.product(mma, {"mg.wgmma.wait(1)": loads, "mg.wgmma.wait(0)": [*loads, "acc.read()"]}),
        *protocols.staged_store(stage, store, "mg.tma.store_wait(0,", is_reused=True),
        *protocols.reused_stage(reuse, stage, [store]),
    ]

    def call(module, a, b):
        tiling = module["Tiling"](m=128, n=width, k=16, stages=2, cluster=cluster, band=8, blocks=cluster)
        return module["hopper_matmul"](a, b, spec((len(a), b.shape[1]), bf16), False, False, tiling, None)

    path = ROOT / "mosaicgpu/kernels/hopper_matmul.py"
    return Subject(name, path, call, operands(128 * cluster, 2 * width, 32), exact_product, table)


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
        *protocols.cluster_set_up(KERNEL, (send, signal, receive), remote_accesses=()),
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
