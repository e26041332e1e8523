"""The attention kernels under mutation: the example, and the passes of the library."""

import functools
import runpy

import numpy as np

from mosaicgpu.kernels.flash.plans import BackwardPlan, ForwardPlan
from tests.kernels.attention_support import Sizes, logs_of, reference
from tests.mutation import protocols
from tests.mutation.harness import KERNEL, ROOT, Subject
from tests.mutation.outcomes import deadlock, fault, harmless, race, reported, unfenced, wrong_phase
from tests.support import bf16, sized, small_integers, spec

FLASH = ROOT / "mosaicgpu/kernels/flash"
STORE_WAIT = "mg.tma.store_wait(0, reads_only=True)"
PANEL_WAIT, PANEL, PANEL_STORE = f"{STORE_WAIT}\nstaged[", "staged[...] = x", "mg.tma.store(staged, destination"
FIRST_FILL, FILL = "# For the step before the first", "# Likewise the fence"  # Where dS is shared.


def example_attention():
    """The block with the most keys takes three steps through two stages."""
    load_queries, await_queries = "mg.tma.load(rows_of(q,", "queries_landed.wait()"
    produce, load = "with ring.produce()", "mg.tma.load(rows_of(array,"
    acquire_keys, score, consume_values, add = "keys.acquire()", "mma(scores,", "values.consume()", "mma(result,"
    queries_early = protocols.read_too_early([load_queries], score)
    ring = functools.partial(protocols.ring_consumer, KERNEL, produce=produce, loads=[load])
    table = [
        *protocols.block_set_up(KERNEL, (load_queries, await_queries, produce)),
        *protocols.barrier_set_up(KERNEL, "queries_landed", [load_queries], await_queries),
        *protocols.arriving_load(load_queries, await_queries),
        reported(await_queries, "wait *", *queries_early),
        *protocols.ring_producer(produce, [load], [acquire_keys, consume_values], [score, add]),
        *ring("keys", acquire=acquire_keys, reads=[score], releases=["keys.release()"]),
        *ring("values", acquire=consume_values, reads=[add], releases=[consume_values]),
        *protocols.product(score, {"mg.wgmma.wait(0)\nkeys.release()": [load, "scores.read()"]}),
        *protocols.product(add, {"mg.wgmma.wait(0)\n\ndef step": [load, "result.scale(", "result.read()"]}),
        *protocols.turns("mg.Turns()", "with turn:"),
        *protocols.staged_store("own_queries[...] =", "mg.tma.store(", "mg.tma.store_wait(0,"),
    ]

    def call(module, q, k, v):
        return module["attention"](q, k, v)

    arguments = tuple(np.random.default_rng(0).normal(size=(3, 1, 300, 1, 16)).astype(bf16))
    path = ROOT / "examples/attention.py"
    own_reference = runpy.run_path(str(path))["reference"]
    return Subject("attention", path, call, arguments, own_reference, table, tolerance=2**-6)


def _one_head(queries, keys, depth):
    return Sizes(1, queries, keys, 1, 1, depth)


def library_forward(name, sizes, *, consumers, is_causal=False):
    """Three tasks wrap every ring, and the last stages a result while an earlier one is being stored.

    Two steps will do only if it is causal. Otherwise their count is a constant, and LLVM leaves no loop.
    """
    plan, (q, k, v, d_out) = ForwardPlan(sizes.problem(is_causal, blocks=1), consumers, tile_keys=16), sizes.inputs()
    (out, _), *_ = reference(q, k, v, d_out, is_causal)

    def call(module, q, k, v):
        return module["forward"](q, k, v, plan, with_logs=True)

    return Subject(
        name,
        FLASH / "forward.py",
        call,
        (q, k, v),
        lambda *_: [out, logs_of(q, k, is_causal)],
        _forward_table(plan),
        tolerance=2**-6,
        helpers=(FLASH / "tiles.py",),
    )


def library_backward(name, sizes, *, queries=16, is_causal=False):
    """The block takes more tasks than it has stages of keys."""
    plan, (q, k, v, d_out) = BackwardPlan(sizes.problem(is_causal, blocks=1), queries, task_heads=1), sizes.inputs()
    out, *gradients = (exact for exact, _ in reference(q, k, v, d_out, is_causal))
    logs = logs_of(q, k, is_causal)

    def call(module, q, k, v, d_out):
        return module["backward"](q, k, v, out.astype(bf16), logs.astype(np.float32), d_out, plan)

    return Subject(
        name,
        FLASH / "backward.py",
        call,
        (q, k, v, d_out),
        lambda *_: gradients,
        _backward_table(plan),
        tolerance=2**-6,
        helpers=(FLASH / "query_sums.py", FLASH / "tiles.py"),
        kernel="attention_backward",
    )


def library_finish():
    """Two blocks, each with two pieces."""
    plan = BackwardPlan(_one_head(32, 128, 128).problem(is_causal=False, blocks=1), tile_queries=16, task_heads=1)
    kernel, load, landed = "@mg.kernel(out_shape=jax.", "mg.tma.load(", "landed.wait()"
    table = [
        *protocols.block_set_up(kernel, (load, landed)),
        *protocols.barrier_set_up(kernel, "landed", [load], landed),
        *protocols.arriving_load(load, landed),
        reported(landed, "wait *", *protocols.read_too_early([load], "piece = pieces.at")),
        *protocols.staged_store("staged.T[", "mg.tma.store(staged,", f"{STORE_WAIT}\n\nreturn"),
    ]

    def call(module, sums):
        return module["finish"](sums, spec((1, 32, 1, 128), bf16), plan)

    def by_rows(sums):
        # Each block has 16 by 2 tiles, of 8 depths by 8 queries.
        by_query = sums.astype(np.float64).reshape(2, 16, 2, 8, 8).transpose(0, 2, 4, 1, 3)
        return plan.problem.scale * by_query.reshape(1, 32, 1, 128)

    sums = small_integers((1, 1, 2, 2, 64 * 16), np.float32)
    path = FLASH / "query_sums.py"
    return Subject("finish", path, call, (sums,), by_rows, table, tolerance=2**-10, kernel="attention_finish")


def _forward_table(plan):
    produce, load, score, add = "with ring.produce()", "mg.tma.load(", "mma(self.scores,", "mma(self.result, last"
    take_queries, take_last, add_last = "queries.acquire()", "values.consume()", "mma(self.result, softmax"
    use_scores, use_result = "mg.where(is_before" if plan.problem.is_causal else "scores.max(", "result.read()"
    ring = functools.partial(protocols.ring_consumer, KERNEL, produce=produce, loads=[load])
    if plan.holds_queries:
        read, free, why = "queries.load(", "queries.release()\n\n", protocols.MATRICES_ARE_WHOLE
        fence = [reported(free, "proxy fence *", unfenced(load, read))]
    else:
        read, free, why, fence = score, "queries.release()\nreturn", protocols.WARP_HAS_MET, []
    held_back = load, use_result, "result.scale(", "return _Softmax("
    return [
        *protocols.block_set_up(KERNEL, (produce, load, take_queries)),
        *protocols.ring_producer(produce, [load], [take_queries], [read, score, add]),
        *ring("queries", acquire=take_queries, reads=[read], releases=[free], why_met=why),
        *fence,
        *ring("keys", acquire="keys.acquire()", reads=[score], releases=["keys.release()"]),
        *ring("values", acquire="values.acquire()", reads=[add], releases=["values.release()"]),
        *protocols.turns("mg.Turns(", "with self.turn:"),
        *protocols.product(score, {"mg.wgmma.wait(1)": [load, use_scores]}),
        harmless(add, "wgmma fence removed", protocols.FENCED_ALREADY),
        reported(add, "wgmma commit removed", race(score, use_scores)),  # The scores are then the newest group.
        reported("mg.wgmma.wait(0)\nrings", "wgmma wait *", *(race(add, line) for line in held_back)),
        reported(take_last, "wait *", *protocols.read_too_early([load], add_last)),
        harmless(take_last, "warp sync removed | arrive removed | arrive relaxed", protocols.NEVER_REFILLED),
        reported(take_last, "arrive twice", wrong_phase(take_last)),
        *protocols.product(add_last, {"mg.wgmma.wait(0)\nself._store": [use_result]}),
        *protocols.reused_stage(PANEL_WAIT, PANEL, [PANEL_STORE]),
        *protocols.staged_store(PANEL, PANEL_STORE, f"{STORE_WAIT}\n\n", is_reused=True),
    ]


def _backward_table(plan):
    kernel, share = "@mg.kernel(out_shape=results", "slot.T.store(" if plan.splits_depth else "slot.T[self.rows] ="
    loads = load_q, _, load_numbers = "rows(q, batch", "rows(d_out, batch", "mg.tma.load(statistics"
    score, d_weights, d_values, d_keys = (f"mma(self.{name}," for name in ("scores", "d_weights", "d_values", "d_keys"))
    d_queries, weigh, differentiate = "mma(self._product,", "self.scores.read()", "self.d_weights.read()"
    keep = "rows.atomic_add(" if plan.splits_depth else "self._staged[...] ="
    # Where a step's dQ is masked off, nothing reads the accumulator, and the refill of an operand shows the fault.
    unfinished = [race(d_queries, keep), *[race(d_queries, share)] * plan.splits_depth]
    numbers_unfenced = unfenced(load_numbers, weigh), unfenced(load_numbers, differentiate)

    def ring(name, loads, acquire, reads, release, why_met=protocols.WARP_HAS_MET):
        produce = f"{name}.produce()"
        lines = {"produce": produce, "loads": loads, "acquire": acquire, "reads": reads, "releases": [release]}
        consumer = protocols.ring_consumer(kernel, name, **lines, why_met=why_met)
        return [*protocols.ring_producer(produce, loads, [acquire], reads), *consumer]

    query_reads = score, d_weights, d_values, d_keys, weigh, differentiate
    return [
        *protocols.block_set_up(kernel, ("values.produce()", "queries.produce()", FIRST_FILL)),
        *ring("keys", ["mg.tma.load(keys,"], "keys.acquire()", [score, d_queries], "keys.release()"),
        *ring("values", ["mg.tma.load(values,"], "values.consume()", [d_weights], "values.consume()"),
        *ring("queries", loads, "queries.acquire()", query_reads, "queries.release()", protocols.EACH_LANE_ARRIVES),
        *_shared_d_scores(kernel, share, d_queries),
        reported(FIRST_FILL, "proxy fence *", unfenced(share, d_queries)),
        reported(FILL, "proxy fence *", unfenced(share, d_queries), *numbers_unfenced),
        *protocols.product(score, {"mg.wgmma.wait(1)\nweights": [weigh]}),
        *(harmless(mma, "wgmma fence removed", protocols.FENCED_ALREADY) for mma in (d_weights, d_keys)),
        # In a task with no steps, no other product comes between one dQ and the next.
        reported(d_queries, "wgmma fence removed", unfenced(d_queries))
        if plan.problem.is_causal and plan.problem.keys > plan.problem.queries
        else harmless(d_queries, "wgmma fence removed", protocols.FENCED_ALREADY),
        reported(d_weights, "wgmma commit removed", race(score, weigh)),
        reported("mg.wgmma.wait(0)\nds =", "wgmma wait *", race(d_weights, differentiate)),
        reported(d_values, "wgmma fence removed", unfenced(d_values)),
        harmless(d_values, "wgmma commit removed", protocols.JOINS_NEXT_GROUP),
        reported(d_queries, "wgmma commit removed", *unfinished),
        reported(d_keys, "wgmma commit removed", race(d_queries, keep), race(d_keys, load_q)),
        *(reported(f"mg.wgmma.wait({n})\nself.d_queries", "wgmma wait *", race(d_queries, keep)) for n in (0, 1)),
        *[reported("mg.wgmma.wait(0)\nself.keep", "wgmma wait *", *unfinished)] * plan.splits_depth,
        reported("mg.wgmma.wait(0)\nrings", "wgmma wait *", race(d_keys, load_q)),
        *_stored_gradients(plan, keep),
    ]


def _shared_d_scores(kernel, share, read):
    """A ring that its consumers fill themselves, one step ahead."""
    take, free, take_last = "d_scores.acquire()", "d_scores.release()", "d_scores.consume()"
    clash, unwritten = race(share, read), fault("^uninitialised read", read)
    return [
        *protocols.barrier_set_up(kernel, "d_scores.full", [FIRST_FILL], take, arrivals=8),
        reported(kernel, "init of d_scores.empty removed", fault(protocols.UNINITIALISED, FIRST_FILL)),
        reported(kernel, "init of d_scores.empty with a higher count", deadlock(FILL)),
        reported(kernel, "init of d_scores.empty with a lower count", wrong_phase(free), clash),
        *(
            entry
            for fill in (FIRST_FILL, FILL)
            for entry in (
                reported(fill, "wait removed | wait relaxed | arrive relaxed", clash),
                reported(fill, "wait with the other parity", deadlock(fill)),
                harmless(fill, "warp sync removed", protocols.MATRICES_ARE_WHOLE),
                reported(fill, "arrive removed", deadlock(take)),
                reported(fill, "arrive twice", wrong_phase(fill), clash),
            )
        ),
        *(reported(line, "wait *", clash, unwritten, wrong_phase(line)) for line in (take, take_last)),
        *(harmless(line, "warp sync removed", protocols.WARP_HAS_MET) for line in (free, take_last)),
        *(reported(line, "arrive removed", deadlock(FILL)) for line in (free, take_last)),
        *(reported(line, "arrive twice", wrong_phase(line), clash) for line in (free, take_last)),
        reported(free, "arrive relaxed", clash),
        harmless(take_last, "arrive relaxed", protocols.NEXT_SLOT_ORDERS),
    ]


def _stored_gradients(plan, keep):
    """dK and dV go through a panel. dQ goes through the same memory, or else straight from registers."""
    panels = protocols.staged_store(PANEL, PANEL_STORE, f"{STORE_WAIT}\n\nmg.specialize", is_reused=True)
    if plan.splits_depth:
        return [*panels, *protocols.reused_stage(PANEL_WAIT, PANEL, [PANEL_STORE])]
    send = "mg.tma.store(flat,"
    return [
        *panels,
        *protocols.reused_stage(PANEL_WAIT, PANEL, [PANEL_STORE, send]),
        *protocols.reused_stage(f"{STORE_WAIT}\nself._staged", keep, [PANEL_STORE, send]),
        *protocols.staged_store(keep, send, None, is_reused=True),
    ]


ON_CPU = [
    example_attention(),
    library_forward("forward_queries_held", _one_head(384, 32, 64), consumers=2, is_causal=True),
    library_backward("backward_staged", _one_head(32, 384, 64)),
    library_finish(),
]
FURTHER = [
    library_forward("forward_three_consumers", _one_head(576, 48, 64), consumers=3),
    library_forward("forward_deepest", _one_head(384, 48, 256), consumers=2),
    # Its tasks have three steps, one and none.
    library_backward("backward_causal", _one_head(192, 384, 128), queries=64, is_causal=True),
    library_backward("backward_deepest", _one_head(32, 128, 256)),
]
SUBJECTS = sized(ON_CPU, on_card=ON_CPU + FURTHER)
