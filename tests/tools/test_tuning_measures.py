"""How `mg.autotune` compares results and takes times."""

import functools
import math
import os
import re
import subprocess
import sys
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.testing import assert_same
from mosaicgpu.tools import timing
from mosaicgpu.tools.references import normal
from mosaicgpu.tools.tuning import agreement, card
from mosaicgpu.tools.tuning.agreement import Tolerance, difference
from mosaicgpu.tools.tuning.in_place import overwritten
from mosaicgpu.tools.tuning.repetition import compile_repeated, repeated
from tests.disk.support import cache_in
from tests.support import bf16, f16, f32, i32, spec
from tests.tools.tuning_support import X, add_one

NAN, INF = math.nan, math.inf


@pytest.mark.parametrize(
    ("dtype", "a", "b", "tolerance", "wrong"),
    [
        (f32, [1, 1, 1], [1, 1.0001, 1.001], {}, [2]),
        (bf16, [1, 1, 1], [1.02, 1.1, 1], {}, [1]),
        (f16, [1, 1, 1], [1.003, 1.006, 1.02], {}, [2]),
        (jnp.float8_e4m3fn, [16, 1, 1], [18, 1.5, 1], {}, [1]),
        (jnp.float8_e8m0fnu, [1, 1, 1], [2, 8, 1], {}, [1]),
        (np.complex64, [1, 1j], [1.00001, -1j], {}, [1]),
        (f32, [100, 100, 1e-9], [100, 100, -1e-3], {}, []),  # A sum that cancelled.
        (f32, [1e-20, 1e-20], [1e-20, 2e-20], {}, [1]),
        (f32, [-1e30, 1, 1, 1], [-1e30, 1, 2, 1], {}, [2]),
        (f32, [NAN, INF, 0.0], [-NAN, INF, -0.0], {}, []),
        (f32, [NAN, 1, INF, INF], [1, NAN, -INF, 1e38], {"rtol": 9}, [0, 1, 2, 3]),
        (f32, [NAN, 1], [1, 5], {"atol": INF}, []),
        (f32, [1, 1], [1, 1.0000001], {"rtol": 0}, [1]),
        (f32, 1, 2, {}, [0]),
        (f32, [], [], {}, []),
        (np.int64, [2**62, -(2**63)], [2**62 + 1, 2**63 - 1], {"rtol": 0.5}, [1, 0]),
        (np.uint8, [0, 5], [255, 6], {"atol": 1}, [0]),
        (jnp.int4, [-8, 1], [7, 1], {}, [0]),
        (bool, [True, False], [True, True], {}, [1]),
    ],
)
def test_agreement(dtype, a, b, tolerance, wrong, monkeypatch):
    """`wrong` starts with the worst."""
    monkeypatch.setattr(agreement, "CHUNK", 2)
    a, b = np.array(a, dtype), np.array(b, dtype)
    found = difference(a, b, Tolerance(**tolerance))
    assert (found and (found.count, found.index)) == ((len(wrong), tuple(wrong[: a.ndim])) if wrong else None)


def test_floats_written_in_place_are_passed_on_without_a_copy_and_integers_start_afresh(simulated):
    def f(kept, x, counter):
        nested = jax.jit(lambda x: add_one(x, warps=1, in_place=True))(x)
        return add_one(counter, warps=1, in_place=True), nested, add_one(kept, warps=1)

    arrays = [jnp.asarray(x) for x in (X[:32], X, X.astype(i32))]
    program = jax.jit(repeated(f, arrays)).lower(3, *arrays).compile()
    for found, expected in zip(
        (*program(3, *arrays), arrays[1]), (X.astype(i32) + 1, X + 3, X[:32] + 1, X), strict=True
    ):
        assert_same(found, expected)
    (body,) = [text for text in program.as_text().split("\n\n") if "mosaicgpu_launch" in text]
    assert re.findall(r"= (\w+)\[\d\S* copy\(", body) == ["s32"]


def test_which_results_take_an_arguments_place():
    def f(twice, returned, changed, reshaped):
        add = functools.partial(add_one, warps=1, in_place=True)
        return add(reshaped.reshape(2, 64)).reshape(128), add(add(twice)), returned, add(returned), add(changed) * 2

    assert overwritten(jax.make_jaxpr(f)(X, X, X, X).jaxpr) == {3: 0, 0: 1}


def test_times_leave_out_the_dispatch_and_contenders_take_turns(monkeypatch):
    clock, order = [0.0], []

    def program(seconds):
        def run(count):
            clock[0] += 35e-6 + count * seconds
            order.append(seconds)

        return run

    monkeypatch.setattr(timing, "time", types.SimpleNamespace(perf_counter=lambda: clock[0], sleep=lambda _: None))
    seconds = [2e-6, 3e-6, 0.5]
    assert card.seconds_per_call(list(map(program, seconds)), lambda: order.append(None)) == pytest.approx(seconds)
    rounds = "".join("|" if each is None else str(seconds.index(each)) for each in order).split("|")[:-1]
    assert [set(each) for each in rounds] == [{"0", "1", "2"}] * card.ROUNDS
    assert {each[0] for each in rounds} == {"0", "1", "2"}


def test_only_a_gpu_that_runs_the_kernels_is_a_card(simulated):
    def gpu(capability):
        return types.SimpleNamespace(platform="gpu", compute_capability=capability, device_kind="Kind")

    cpu = card.device_for([X, jax.device_put(X, jax.devices("cpu")[1])])
    assert cpu is jax.devices("cpu")[1]
    assert [card.name_of(device) for device in (gpu("9.0"), gpu("10.0"), cpu, None)] == ["Kind", None, None, None]


def spin(x, *, turns):
    """Each turn takes some nanoseconds, and changes nothing."""

    @mg.kernel(out_shape=spec(x.shape), input_output_aliases={0: 0})
    def spinning(x, out):
        out[0] = mg.fori_loop(0, turns, lambda i, v: mg.optimization_barrier(v * v), x[0] * 0) + x[0] + 1

    return spinning(x)


@pytest.mark.card
@pytest.mark.alone
@pytest.mark.parametrize("rows", [1, 2**20], ids=["tiny", "512 MiB"])
def test_a_slower_kernel_loses_although_a_dispatch_or_a_copy_would_take_longer_than_both(rows):
    x, tuned = jnp.ones((rows, 128)), mg.autotune(turns=(700, 1, 1400))(spin)
    assert_same(jax.jit(tuned)(x)[0], np.full(128, 2, f32))
    outcome = tuned.tune(x)
    assert (outcome.best, outcome.card) == ({"turns": 1}, jax.devices()[0].device_kind), str(outcome)
    slow, fast, slowest = (trial.seconds for trial in outcome.trials)
    assert fast < slow < slowest and fast < 30e-6, str(outcome)
    assert_same(tuned(x)[0], np.full(128, 2, f32))
    assert (x == 1).all()


@pytest.mark.card
@pytest.mark.alone
def test_the_time_of_a_long_call_is_what_python_measures():
    a = normal(0, (4096, 4096), bf16)
    plain = jax.jit(lambda a: mg.kernels.matmul(a, a))
    program = compile_repeated(plain, [a])
    (tuned,) = card.seconds_per_call([program], lambda: None)
    assert tuned == pytest.approx(timing.median_seconds({"": plain}, [a])[""], rel=0.2)


@pytest.mark.card
@pytest.mark.alone
def test_a_second_process_does_not_tune_again(monkeypatch, tmp_path):
    cache_in(monkeypatch, tmp_path)
    first = mg.autotune(turns=(20000, 1))(spin).tune(jnp.ones((1, 128)))
    code = "import jax.numpy as jnp, mosaicgpu as mg; from tests.tools.test_tuning_measures import spin\n"
    code += "print(mg.autotune(turns=(20000, 1))(spin).tune(jnp.ones((1, 128))))"
    root = os.path.dirname(mg.__path__[0])
    child = subprocess.run([sys.executable, "-c", code], cwd=root, capture_output=True, text=True, timeout=300)
    assert (child.stdout.strip(), first.best) == (str(first), {"turns": 1}), child.stderr
    assert "Tuning" not in child.stderr
