import itertools
import json
import time

import jax
import numpy as np
import pytest
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

import mosaicgpu as mg
from mosaicgpu.testing import assert_same
from tests.support import bf16, i32, product, refused, small_integers, spec, staged

X = np.arange(2 * 3 * 32, dtype=np.float32).reshape(2, 3, 32)
ODD_NAME = 'add "up" </script> é\n\x1b'


@mg.kernel(out_shape=spec((2, 2, 32)), grid=2, warps=3)
def sum_rows(x, out):
    with mg.region("set up"):
        ring = mg.Ring(mg.Buffer(32, x.dtype), stages=1)

    @mg.role(warps=1)
    def fetch():
        for row in range(3):
            with ring.produce() as ((tile,), full), mg.region("issue"):
                mg.tma.load(x.at[mg.block_index(0), row], tile, full)

    @mg.role(warps=1, copies=2)
    def add(copy):
        def step(i, total):
            with mg.region("step"), ring.consume() as (tile,), mg.region(ODD_NAME):
                return total + tile[...]

        out[mg.block_index(0), copy] = mg.fori_loop(0, 3, step, mg.zeros(32))

    mg.specialize(fetch, add)


@pytest.fixture(scope="module")
def profile():
    return mg.profile(sum_rows, X)


def spans_of(profile, **wanted):
    return [span for span in profile.spans if all(getattr(span, key) == value for key, value in wanted.items())]


def end(span):
    return span.start + span.duration


def test_each_group_of_each_block_has_its_own_nested_spans(profile):
    assert_same(profile.result, np.stack([X.sum(1)] * 2, 1))
    expected = {
        None: [None, "set up"],
        "fetch": [None, *["issue"] * 3],
        **dict.fromkeys(("add[0]", "add[1]"), (None, *["step", ODD_NAME] * 3)),
    }
    for block, (role, regions) in itertools.product(range(2), expected.items()):
        life, *spans = spans_of(profile, block=block, role=role)
        assert [span.region for span in (life, *spans)] == list(regions)
        assert all(life.start <= span.start < end(span) <= end(life) for span in spans)
    assert (len(profile.spans), profile.dropped, profile.spans[0].start) == (40, 0, 0)


def test_roles_share_one_time_line(profile):
    """With one stage, a row is used after it was asked for, and before the next is."""
    for block, role in itertools.product(range(2), ("add[0]", "add[1]")):
        issued = spans_of(profile, block=block, region="issue")
        used = spans_of(profile, block=block, role=role, region=ODD_NAME)
        starts = [span.start for pair in zip(issued, used, strict=True) for span in pair]
        assert starts == sorted(starts)


def test_the_trace_and_the_table(profile, tmp_path):
    profile.write(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    threads = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"] == "thread_name"}
    slices = [event for event in events if event["ph"] == "X"]
    assert {event["name"] for event in slices} == {"sum_rows", "set up", "issue", "step", ODD_NAME}
    assert {threads[e["pid"], e["tid"]].split()[1] for e in slices if e["name"] == "step"} == {"add[0]", "add[1]"}
    for a, b in itertools.combinations(slices, 2):
        if a["tid"] == b["tid"]:
            first, second = (round(1000 * (event["ts"] + event["dur"])) for event in (a, b))
            assert first <= round(1000 * b["ts"]) or first >= second
    rows = [line.split() for line in str(profile).splitlines()]
    assert [row[0] for row in rows if row[-2:] == ["fetch", "issue"]] == ["6"]
    assert "\x1b" not in str(profile)


def test_without_the_profiler_regions_add_nothing(profile):
    (kernel,) = mg.compile(sum_rows, X)
    assert "mg.profile" not in kernel.dialect
    assert "clock" not in kernel.ptx


@mg.kernel(out_shape=spec((4,), i32), grid=4, warps=1)
def count(n, out):
    with mg.region("outer"):

        @mg.loop(n[...])
        def _(i):
            with mg.region("trip"):
                out[mg.block_index(0)] = i


def test_what_finds_no_room_is_counted():
    found = mg.profile(count, 5, regions=3, blocks=2)
    assert [span.region for span in spans_of(found, block=1)] == [None, "trip", "trip"]
    assert ({span.block for span in found.spans}, found.dropped) == ({0, 1}, 2 * 4)
    assert "8 later passes had no room" in str(found)


def test_calls_inside_loops_batches_and_shards(simulated):
    def trips(found, **wanted):
        return len(spans_of(found, region="trip", **wanted))

    looped = jax.jit(lambda n: jax.lax.map(jax.vmap(count), n))
    looped(counts := np.int32([[1, 2], [3, 4]]))  # Its trace has no logs, and must not be reused.
    for _ in range(2):
        found = mg.profile(looped, counts)
        assert [[trips(found, call=call, block=block) for block in (3, 4)] for call in range(2)] == counts.tolist()
    mesh = Mesh(jax.devices("cpu"), ("rows",))
    sharded = jax.jit(jax.shard_map(lambda n: count(n[0]), mesh=mesh, in_specs=P("rows"), out_specs=P("rows")))
    found = mg.profile(sharded, counts[1])
    assert sorted(trips(found, call=call, block=0) for call in range(2)) == [3, 4]


def test_split_roles_have_a_track_each():
    @mg.kernel(out_shape=spec((128, 8)), warps=8)
    def multiply(a, b, out):
        left, right = staged(a), staged(b)

        @mg.role(warps=4, groups=2)
        def compute():
            acc = mg.wgmma.Accumulator(out.shape)
            with mg.region("mma"):
                mg.wgmma.mma(acc, left, right.T)
            with mg.region("wait"):
                mg.wgmma.wait(0)
            out[...] = acc.read()

        mg.specialize(compute)

    def checked(a, b):
        assert mg.compile(multiply, a, b)[0].warnings == ()
        return multiply(a, b)

    found = mg.profile(checked, a := small_integers((128, 64), bf16), b := small_integers((8, 64), bf16, 1))
    assert_same(found.result, product(a, b.T))
    assert {span.role for span in spans_of(found, region="wait")} == {"compute[0]", "compute[1]"}


def forgets_with(out):
    mg.region("lost")  # <-


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mg.kernel(out_shape=X)(forgets_with)(), "only acts in a `with`"),
        (lambda: mg.kernel(out_shape=X)(lambda out: mg.region(3))(), "Expected a string"),  # <-
        (lambda: mg.region("outside"), "inside the body"),  # <-
        (lambda: mg.profile(X), "takes a function"),  # <-
        (lambda: mg.profile(lambda: X), "launched no kernel"),  # <-
        (lambda: mg.profile(count, 1, regions=0), "at least 1"),  # <-
        (lambda: mg.profile(lambda: mg.profile(count, 1)), "inside another"),  # <-
        (lambda: jax.jit(lambda n: mg.profile(count, n))(1), "runs at once"),  # <-
    ],
)
def test_misuse_is_refused(call, message):
    with refused(message):
        call()


def test_a_vast_log_is_refused():
    with pytest.raises(mg.ResourceError, match="profile fewer"):
        mg.profile(count, 1, regions=10**9)


@pytest.mark.card
@pytest.mark.alone
def test_spans_agree_with_the_hosts_clock():
    @mg.kernel(out_shape=spec((), i32), warps=1)
    def spin(out):
        for name, trips in (("short", 2_000_000), ("long", 6_000_000)):
            with mg.region(name):
                out[...] = mg.fori_loop(0, trips, lambda i, x: mg.inline_ptx("brev.b32 $0, $1;", i32, x + i), 1)

    def timed():
        jax.block_until_ready(spin())
        start = time.perf_counter()
        jax.block_until_ready(spin())
        return time.perf_counter() - start

    found = mg.profile(timed)
    life, short, long = spans_of(found, call=1)
    assert 8_000_000 * 4 / 2.5 < life.duration < 1e9 * found.result  # A trip takes 4 cycles or more, under 2.5 GHz.
    assert short.duration + long.duration == pytest.approx(life.duration, rel=0.05)


@pytest.mark.card
def test_jaxs_profiler_shows_a_kernel_by_its_name(tmp_path):
    jax.block_until_ready(sum_rows(X))
    with jax.profiler.trace(tmp_path):
        jax.block_until_ready(sum_rows(X))
    data = jax.profiler.ProfileData.from_file(str(next(tmp_path.rglob("*.xplane.pb"))))
    on_card = [plane for plane in data.planes if plane.name.startswith("/device:GPU")]
    assert "sum_rows" in {event.name for plane in on_card for line in plane.lines for event in line.events}
