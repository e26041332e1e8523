"""What `mg.autotune` remembers. Each decoration knows no more than a new process would."""

import json

import jax
import pytest

import mosaicgpu as mg
from mosaicgpu.disk.cache import cached
from mosaicgpu.tools.tuning import records
from tests.disk.support import cache_in
from tests.support import refused, spec
from tests.tools.tuning_support import Card, X

pytestmark = pytest.mark.usefixtures("simulated")


@pytest.fixture(autouse=True)
def card(monkeypatch, tmp_path):
    cache_in(monkeypatch, tmp_path)
    return Card().install(monkeypatch)


def scaled(x, factor, *, n):
    return x * factor


def tune(x=X, factor=2, n=(1,)):
    return mg.autotune(n=n)(scaled).tune(x, factor)


def test_an_outcome_is_recalled_even_after_the_compile_cache_has_been_evicted(card, monkeypatch):
    first = tune(n=(1, 2))
    monkeypatch.setenv("MOSAICGPU_CACHE_SIZE", "8K")
    for key in range(4):
        cached(lambda key=key: key, lambda: 1)
    card.seconds = (1.0, 2.0)
    assert (tune(n=(1, 2)), first.best, card.timings) == (first, {"n": 2}, [2])


def test_the_card_the_types_the_statics_and_the_grid_count(card, tmp_path):
    tune(), tune(X[:8]), tune(factor=3), tune(n=(2,)), tune()
    card.name = "Another card"
    tune()
    keys = [json.loads(path.read_text())["key"] for path in tmp_path.glob("tuned/scaled-*.v1.json")]
    assert len(card.timings) == len(keys) == 5
    assert ("Another card", {"0": "float32[128]", "1": "2"}) in [(key["card"], key["arguments"]) for key in keys]


def test_it_goes_stale_when_a_kernel_changes_but_not_when_it_moves(card):
    for blank_lines, amount, timings in [(0, 1, 1), (5, 1, 1), (5, 2, 2)]:
        scope = {}
        exec("\n" * blank_lines + f"def body(x, out): out[...] = x[...] + {amount}", scope)
        kernel = mg.kernel(out_shape=spec(X.shape))(scope["body"])
        mg.autotune(n=(1,))(lambda x, n, kernel=kernel: kernel(x)).tune(X)
        assert len(card.timings) == timings


def test_a_damaged_record_is_replaced(card, tmp_path):
    tune()
    (path,) = tmp_path.glob("tuned/*")
    sound = path.read_bytes()
    path.write_bytes(sound[:-20])
    tune()
    assert (path.read_bytes(), len(card.timings)) == (sound, 2)
    key = json.loads(sound)["key"]
    for damaged in (b"", b"[]", b"7", b"{}", b"\xff\xfe\0", b"[" * 10**5, sound.replace(b"3e-06", b"4e-06")):
        path.write_bytes(damaged)
        assert records.load(key, [{"n": 1}]) is None


def test_several_processes_only_recall(card, monkeypatch):
    first = tune()
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    assert tune() == first
    with refused("might choose differently"):
        mg.autotune(n=(1, 2))(scaled)(X, 2)  # <-
