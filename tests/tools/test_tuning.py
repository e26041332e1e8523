"""How `mg.autotune` chooses, with a card that is only a name and a clock."""

import functools
import math
import re
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import mosaicgpu as mg
from mosaicgpu.runtime import compiled as stages
from mosaicgpu.testing import assert_same
from mosaicgpu.tools.tuning import workers
from tests.disk.support import cache_in
from tests.support import bf16, f32, i32, refused, spec
from tests.tools.tuning_support import Card, X, add_one

pytestmark = pytest.mark.usefixtures("simulated")


@pytest.fixture
def card(monkeypatch):
    return Card().install(monkeypatch)


def test_the_fastest_legal_configuration_wins(card, capsys):
    tuned = mg.autotune(warps=(1, 99, 2, 4), in_place=[False]).options(where=lambda warps, **_: warps != 4)(add_one)
    assert_same(tuned(X), X + 1)
    assert re.search("Tuning add_one.*compiling(?s:.*)warps=2", capsys.readouterr().err)
    outcome = tuned.tune(X)
    assert (outcome.best, outcome.card, card.timings) == ({"warps": 2, "in_place": False}, "A card", [2])
    assert [trial.seconds for trial in outcome.trials] == [3e-6, None, 1e-6, None]
    assert "99" in outcome.trials[1].skipped
    assert str(outcome).splitlines()[3:] == [
        "* warps=2, in_place=False   1.0 us",
        "  warps=4, in_place=False   skipped: `where` leaves it out.",
    ]
    assert "warps = 2" in mg.compile(tuned, X)[0].dialect


def test_the_grid_is_a_product_of_which_a_caller_pins_any_part(card):
    calls = []

    @mg.autotune(where=("a", "b"), function=range(2))  # The names of our options and parameters are free.
    def f(x, where, *, function, self=0):
        calls.append((where, function))
        return x

    f(X, self=1)
    assert calls == [("a", 0), ("a", 1), ("b", 0), ("b", 1), ("a", 1)]
    assert (f.tune(X, "c").best, f.tune(X, where="c").best) == ({"function": 1}, {"function": 1})
    f(X, "d", function=7)
    assert (calls[-1], card.timings) == (("d", 7), [4, 2])


def test_pytrees_and_static_values_are_told_apart_by_type(card):
    @mg.autotune(n=(1,))
    def f(tree, scale, *, n):
        return tree["f"](tree["x"][0]) * scale

    for x, scale in [(X, 2), (X + 1, 2), (X, 2.0), (X[:8], 2)]:
        assert_same(f({"x": [x], "f": abs}, scale), x * 2)
    assert len(card.timings) == 3
    with refused("array or hashable, but one is set"):
        f({"x": [X], "f": set()}, 2)  # <-


def in_shards(f):
    return jax.jit(
        jax.shard_map(
            f,
            mesh=jax.make_mesh((2,), "i", (jax.sharding.AxisType.Auto,), devices=jax.devices("cpu")[:2]),
            in_specs=P("i"),
            out_specs=P("i"),
        )
    )


TRANSFORMS = {
    "vmap": jax.vmap,
    "scan": lambda f: jax.jit(lambda xs: jax.lax.scan(lambda c, x: (c, f(x)), 0, xs)[1]),
    "shard_map": lambda f: in_shards(lambda x: f(x[0])[None]),
    "grad": lambda f: jax.vmap(jax.grad(lambda x: (f(x) ** 2).sum() / 2)),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_tracers_are_tuned_for_by_type(transform, card):
    has_kernel = transform != "grad"
    tuned, rows = mg.autotune(warps=(1, 2))(add_one if has_kernel else lambda x, warps: x + 1), np.stack([X, -X])
    assert_same(TRANSFORMS[transform](tuned)(rows), rows + 1)
    assert (tuned.tune(X).best, card.timings) == ({"warps": 2}, [2])


def test_made_up_arrays_are_harmless_and_real_integers_replace_them(card):
    seen = []

    @mg.autotune(n=(1,))
    def f(x, scales, indices, weak, key, *, n):
        jax.debug.callback(lambda *arrays: seen.append(arrays), x, scales, indices)
        assert (x * weak).dtype == bf16
        return jax.random.split(key)

    arrays = X.astype(bf16), X.astype(jnp.float8_e8m0fnu), X.astype(i32), jnp.asarray(2.0), jax.random.key(0)
    jax.eval_shape(f, *arrays)
    ((x, scales, indices),) = [[np.asarray(array).astype(f32) for array in each] for each in seen]
    assert (0.7 < x.std() < 1.3, np.isfinite(scales).all(), indices.any()) == (True, True, False)
    assert not f.tune(*arrays).on_zeros
    assert_same(seen[1][2], arrays[2])
    jax.make_jaxpr(lambda *arrays: f(*arrays))(*arrays)
    assert len(card.timings) == 2


def test_in_place_the_function_is_applied_once_and_the_callers_array_is_kept(card):
    @mg.autotune(warps=(1, 2))
    def f(x, y, *, warps):
        return x, add_one(y, warps=warps, in_place=True)

    x = jnp.asarray(X)
    for found, expected in zip((*f(x, x), x), (X, X + 1, X), strict=True):
        assert_same(found, expected)


def test_a_donated_array_is_given_up_only_by_the_real_call(card):
    tuned = mg.autotune(n=(1, 2))(jax.jit(lambda x, n: x + 1, static_argnames="n", donate_argnums=0))
    tuned.tune(x := jnp.array(X) + 0)
    assert not x.is_deleted()
    assert_same(tuned(x), X + 1)
    assert x.is_deleted()


def test_configurations_compile_at_once_and_one_that_fails_there_is_skipped(card, monkeypatch):
    both_there, to_ptx = threading.Barrier(2), stages._to_ptx

    def meeting(nvvm, target):
        both_there.wait(timeout=20)
        if '"nvvm.reqntid"="32"' in nvvm:
            raise mg.CompileError("Too few warps.")
        return to_ptx(nvvm, target)

    monkeypatch.setattr(stages, "_to_ptx", meeting)
    monkeypatch.setattr(workers.os, "cpu_count", lambda: 2)
    assert [trial.skipped for trial in mg.autotune(warps=(1, 2))(add_one).tune(X).trials] == ["Too few warps.", None]


def test_the_callers_contexts_hold(card):
    tuned = mg.autotune(n=(1,))(lambda x, n: x if x.dtype == np.int64 else 1 / 0)
    with jax.enable_x64(True):
        assert tuned(np.array([2**40])).tolist() == [2**40]


def test_disagreement_is_an_error_and_nothing_is_remembered(card, monkeypatch, tmp_path):
    def f(x, *, slip):
        return {"same": x, "sum": x.reshape(8, 16) + np.float32(slip) * np.isin(X, (3, 37)).reshape(8, 16) * x[:16]}

    cache_in(monkeypatch, tmp_path)
    tuned = mg.autotune(slip=(0, 1))(f)
    outer = mg.autotune(n=(1, 2))(lambda x, n: tuned(X) if n == 2 else f(x, slip=0))
    report = (
        r"2 of the 128 elements of result\['sum'\]. The worst is at \[2, 5\].*\n +slip=0 gives 37.0\n +slip=1 gives 42"
    )
    with refused(report):
        tuned(X)  # <-
    with pytest.raises(mg.KernelError, match=report):
        outer(X)
    assert (card.timings, list(tmp_path.glob("tuned/*"))) == ([], [])
    assert mg.autotune(slip=(0, 1)).options(atol=5)(f).tune(X).best == {"slip": 1}


def test_results_of_other_types_are_an_error(card):
    with refused(r"n=1 gives f32\[1\] and n=2 gives f32\[2\]"):
        mg.autotune(n=(1, 2))(lambda x, n: x[:n])(X)  # <-


@pytest.mark.parametrize("name", ["A card", None])
def test_errors_while_tracing(name, card):
    card.name = name
    with refused(r"(?s)No configuration of `add_one` is legal.*warps=0: .*at least 1.*mg.kernel.*warps=99: .*99"):
        mg.autotune(warps=(0, 99))(add_one)(X)  # <-
    with pytest.raises(ZeroDivisionError) as caught:
        mg.autotune(n=(0, 1))(lambda x, n: x * (1 / n))(X)
    assert "This happened while `mg.autotune` tried n=0." in caught.value.__notes__
    with refused("cannot close over a traced array"):
        jax.jit(lambda y: mg.autotune(n=(1,))(lambda x, n: x + y)(X))(X)  # <-
    with refused("cannot take a `jax.Ref`"):
        mg.autotune(n=(1,))(lambda x, n: x[...])(jax.new_ref(jnp.asarray(X)))  # <-


def test_with_no_gpu_a_call_takes_the_first_legal_and_tune_only_compares(monkeypatch, tmp_path):
    cache_in(monkeypatch, tmp_path)
    tried = []

    @mg.autotune(warps=(99, 1, 2))
    def f(x, *, warps):
        tried.append(warps)
        return add_one(x, warps=warps)

    assert_same(f(X), X + 1)
    assert mg.compile(f, spec(X.shape), arch="sm_100a")[0].arch == "sm_100a"
    assert tried == [99, 1, 1] * 2
    outcome = f.tune(X)
    assert (outcome.best, outcome.card, [t.seconds for t in outcome.trials]) == ({"warps": 1}, None, [None] * 3)
    assert not (tmp_path / "tuned").exists()
    with refused("disagree"):
        mg.autotune(n=(1, 2))(lambda x, n: x * n).tune(X)  # <-


def test_a_fault_in_the_simulator_is_no_reason_to_skip():
    @mg.autotune(offset=(128,))
    def f(i, x, *, offset):
        @mg.kernel(out_shape=spec((1,)))
        def pick(i, x, out):
            out[0] = x[i[0] + offset]  # <-

        return pick(i, x)

    with refused("outside axis 0", mg.SimulationError) as caught:
        f.tune(np.zeros(1, i32), X)
    assert "offset=128" in caught.value.__notes__[-1]


@pytest.mark.parametrize(
    ("misuse", "match"),
    [
        (functools.partial(mg.autotune, add_one), "needs its parentheses"),
        (mg.autotune, "needs a keyword"),
        *((functools.partial(mg.autotune, n=values), "`n` must be a tuple") for values in (4, (), "ab", {1, 2})),
        (functools.partial(mg.autotune(wraps=(1,)), add_one), "`add_one` must be a function that takes .* wraps"),
        (functools.partial(mg.autotune(n=(1,)), 3), "must be a function"),
        (functools.partial(mg.autotune(n=(1,)).options, where=lambda n, m: True), "`where` must be a function"),
        *(
            (functools.partial(mg.autotune(n=(1,)).options, rtol=x), "`rtol` must")
            for x in (-1, "1", math.inf, math.nan)
        ),
    ],
)
def test_misuse(misuse, match):
    with refused(match):
        misuse()  # <-


def test_a_kernel_cannot_call_a_tuned_function():
    tuned = mg.autotune(warps=(1,))(add_one)
    with refused("a kernel's body cannot call it"):
        mg.kernel(out_shape=spec(X.shape))(lambda x, out: tuned(x))(X)  # <-


def test_a_kernel_that_asserts_is_tuned_on_real_arrays_only(monkeypatch):
    fake = Card().install(monkeypatch)

    @mg.autotune(warps=(1, 2))
    def checked(x, *, warps):
        mg.kernel()(lambda x: mg.device_assert(x[...] >= 0))(x)
        return add_one(x, warps=warps)

    with refused("cannot be tuned on made-up arrays"):
        jax.jit(lambda x: checked(x))(X)  # <-
    checked.tune(X)
    assert_same(jax.jit(checked)(X), X + 1)
    assert mg.autotune(warps=(1, 2))(add_one).tune(spec(X.shape)).best == {"warps": 2}
    assert fake.timings == [2, 2]
