"""The row engine under mutation: its exchange of summaries, and the copies that run ahead of it."""

from mosaicgpu.kernels.rows.ops import Softmax
from mosaicgpu.kernels.rows.plans import Plan
from tests.kernels.row_support import inputs, softmax_reference
from tests.mutation import protocols
from tests.mutation.harness import ROOT, Subject
from tests.mutation.outcomes import fault, harmless, race, reported, wrong_phase
from tests.support import f32

ROWS = ROOT / "mosaicgpu/kernels/rows"
RECEIVE = "summaries.load("
NO_MBARRIER = "the kernel has no mbarrier, so the blocks need only have started"


def library_softmax(name, plan, table):
    """Each block takes three rows, so both inboxes and both slots are used again."""

    def call(module, x):
        return module["run_rows"](Softmax(), plan, x)

    arguments = inputs((3, plan.parts * plan.threads * plan.vector), f32)[:1]
    helpers = tuple(ROWS / file for file in ("exchange.py", "staging.py", "pieces.py"))
    return Subject(name, ROWS / "engine.py", call, arguments, _softmax, table, tolerance=2**-20, helpers=helpers)


def _softmax(x):
    return softmax_reference(x)[0][0]


def in_a_cluster():
    kernel, post, meet = "def body(sources: Sources, summaries", "inbox.peer(block)[", "mg.sync_cluster()"
    unfetched = protocols.read_too_early(["mg.cp_async.load("], "ref.load(self._layout_for")
    not_started, not_arrived = race(post), "without having arrived"
    table = [
        harmless(kernel, "init fence at entry removed", NO_MBARRIER),
        reported(kernel, "cluster sync at entry removed", not_started),
        reported(kernel, "cluster wait at entry removed", not_started, fault("twice", meet)),
        reported(kernel, "cluster arrive at entry removed", fault(not_arrived, kernel)),
        reported("mg.cp_async.commit()", "*cp.async commit removed", *unfetched),
        reported("mg.cp_async.wait(", "cp.async wait *", *unfetched),
        reported(meet, "cluster arrive removed", fault(not_arrived, meet)),
        reported(meet, "cluster arrive relaxed | cluster sync removed", *protocols.read_too_early([post], RECEIVE)),
        reported(meet, "cluster wait removed", *protocols.read_too_early([post], RECEIVE)),
    ]
    return library_softmax("rows_in_a_cluster", Plan(4, 32, 1, 1, 2, "shared", groups=1, stages=2), table)


def in_a_block():
    unposted, meet = protocols.read_too_early(["inbox[...] = posted"], RECEIVE), "mg.sync_threads()\nelse"
    table = [reported(meet, "bar.sync *", *unposted, wrong_phase(meet))]
    return library_softmax("rows_in_a_block", Plan(4, 64, 2, 1, 1, "registers", groups=1), table)


SUBJECTS = [in_a_cluster(), in_a_block()]
