"""Mistakes as an author would make them, in a copy of each kernel's file."""

import dataclasses
import re

import pytest

from tests.mutation import gemm
from tests.mutation.outcomes import deadlock, fault, race, unfenced, wrong_phase
from tests.mutation.subjects import SUBJECTS

LOAD_A, LOAD_B, MMA, STORE = "mg.tma.load(a.at", "mg.tma.load(b.at", "mg.wgmma.mma(", "mg.tma.store("
REFILLED = [race(LOAD_A, MMA), race(LOAD_B, MMA)]
LIBRARY_REFILLED = [race(f"mg.tma.load({operand}_source", MMA) for operand in "ab"]


def swap(first, second):
    """Exchanges two neighbouring lines, given how each begins."""
    return rf"^( *)({re.escape(first)}.*)\n( *)({re.escape(second)}.*)", r"\1\4\n\3\2"


def change(old, new):
    return re.escape(old), new


MISTAKES = {
    "matmul": {
        "each product is waited for in the next step": (
            (r"(mg.wgmma.mma.*)(\s+)(mg.wgmma.wait.*)(\s+)", r"\3\2\1\4\3\4"),
            REFILLED,
        ),
        "the wait is outside the slot's block": (change("    mg.wgmma.wait(0)", "mg.wgmma.wait(0)"), REFILLED),
        "the producer takes a step too few": (
            (r"(def load\(\):\s+@mg.loop\(0, k)", r"\1 - bk"),
            [deadlock("ring.consume()")],
        ),
        "the store is issued before its data": (
            swap("staged[...] =", STORE),
            [race("staged[...] =", STORE), fault("^uninitialised read", STORE)],
        ),
        "automatic barriers are off": (
            change("warps=12", "warps=12, auto_barriers=False"),
            [race("staged[...] =", STORE), unfenced("staged[...] =", STORE)],
        ),
    },
    "library_multicast": {
        "the release comes before the wait": (swap("mg.wgmma.wait(1)", "mg.when(step > 0)"), LIBRARY_REFILLED),
        "a slot is freed in the step that reads it": (
            (r"mg.when\(step > 0\)\(operands.release\)([\s\S]*?)operands.release\(\)", r"operands.release()\1"),
            LIBRARY_REFILLED,
        ),
    },
    "library_multicast's stores": {
        "both panels use one buffer": (change("at[number % 2]", "at[0]"), [race(gemm.STAGE, gemm.STORE)]),
    },
    "library_one_panel's stores": {
        "the last store runs on": (change("0 if follows_same_buffer else 1", "1"), [race(gemm.STAGE, gemm.STORE)]),
    },
    "attention": {
        "the wait for the queries comes after their product": (
            swap("queries_landed.wait()", "start_scores()"),
            [race("load(rows_of(q,", "mma(scores,"), fault("^uninitialised read", "mma(scores,")],
        ),
        "the keys are freed before their product is over": (
            swap("mg.wgmma.wait(0)", "keys.release()"),
            [race("load(rows_of(array,", "mma(scores,")],
        ),
        "the barrier counts an arrival too many": (
            change("mg.Barrier()", "mg.Barrier(arrivals=2)"),
            [deadlock("queries_landed.wait()")],
        ),
        "both copies stage their results in the same rows": (
            change("queries.at[mg.ds(copy * ROWS, ROWS)]", "queries.at[mg.ds(0, ROWS)]"),
            [race("own_queries[...] =")],
        ),
    },
    "forward_queries_held": {
        "the keys are freed before their product is over": (
            swap("mg.wgmma.wait(1)", "rings.keys.release()"),
            [race("mg.tma.load(", "mma(self.scores,")],
        ),
        "the queries are freed before they are in registers": (
            swap("queries = queries.load(", "self.rings.queries.release()"),
            [race("mg.tma.load(", "queries.load(")],
        ),
        "no values are loaded for the step before the first": (
            change("fetch(rings.values, v, 0, 0, p.keys)", ""),
            [deadlock("values.consume()")],
        ),
    },
    "backward_staged": {
        "the queries are freed before the product for dK is over": (
            swap("mg.wgmma.wait(0)", "rings.queries.release()"),
            [race("rows(q, batch", "mma(self.d_keys,")],
        ),
        "the keys are freed before the last product for dQ": (
            (r"(with rings.d_scores.consume[\s\S]*?\n)( +)(rings.keys.release\(\))", r"\3\n\2\1"),
            [race("mg.tma.load(keys,", "mma(self._product,")],
        ),
        "both consumers share their dS in the same rows": (
            change("slot.T[self.rows] = ds", "slot.T[:ROWS] = ds"),
            [race("slot.T[:ROWS] ="), fault("^uninitialised read", "mma(self._product,")],
        ),
    },
    "blackwell_pair": {
        "the accumulator is never freed": (
            change("accumulators.release()", "pass"),
            [deadlock("accumulators.produce")],
        ),
        "the first step adds to what was there": (
            change("accumulate=step > 0", "accumulate=True"),
            [fault("^uninitialised read", "mg.tcgen05.mma(")],
        ),
    },
    "fold": {
        "the commit comes before the product": (
            swap("mg.tcgen05.mma(", "mg.tcgen05.commit("),
            [race("mg.tcgen05.mma(", "= halves[...]"), fault("^uninitialised read", "= halves[...]")],
        ),
        "the queries are never copied": (
            change("mg.tcgen05.copy(folded(q_tile), queries)", ""),
            [fault("^uninitialised read", "mg.tcgen05.mma(")],
        ),
    },
    "relay": {
        "the sender arrives twice": (
            change("delivered.peer(1).arrive()", "[delivered.peer(1).arrive() for _ in range(2)]"),
            [wrong_phase("delivered.wait()", ".arrive()"), race(".arrive()")],
        ),
    },
}
BY_NAME = {subject.name: subject for subject in SUBJECTS}
BY_NAME |= {
    f"{name}'s stores": gemm.from_its_stores(BY_NAME[name]) for name in ("library_multicast", "library_one_panel")
}
CASES = [
    pytest.param(BY_NAME[name], *case, id=f"{name}: {mistake}")
    for name, mistakes in MISTAKES.items()
    for mistake, case in mistakes.items()
]


@pytest.mark.parametrize(("subject", "edit", "reports"), CASES)
def test_mistake(subject, edit, reports, tmp_path):
    text, edits = re.subn(*edit, subject.path.read_text(), flags=re.M)
    assert edits
    copy = dataclasses.replace(subject, path=tmp_path / subject.path.name)
    copy.path.write_text(text)
    error = copy.run()
    assert error is not None
    assert any(report.fits(error, copy.source) for report in reports), str(error)
