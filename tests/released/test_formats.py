"""Exported calls, dialect text and tuning records that a release wrote open in every later one."""

import hashlib
import json
import shutil

import jax
import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.dialect.ir import OP_KINDS
from mosaicgpu.dialect.text.parser import parse
from mosaicgpu.dialect.text.printer import to_text
from mosaicgpu.testing import assert_same
from mosaicgpu.tools.tuning import records
from tests.disk.support import cache_in
from tests.support import STORED, bf16, product, small_integers

CALLS, TEXTS = (sorted(STORED.glob(pattern)) for pattern in ("call_*.bin", "*.mg"))
A, B = small_integers((3, 64, 32), bf16), small_integers((32, 16), bf16, seed=1)


def products(a, b):
    """What was stored, under `vmap`. It has tensor maps, a swizzle, a cluster, a workspace and an assertion."""

    @mg.kernel(out_shape=jax.ShapeDtypeStruct((2, 64, 16), np.float32), grid=2, cluster=2, arch="sm_90a")
    def multiply(a, b, out):
        a_tile, b_tile = (mg.smem(mg.Buffer.swizzled(x.shape, x.dtype)) for x in (a, b))
        landed, acc, visits = mg.Barrier(2), mg.wgmma.Accumulator((64, 16)), mg.workspace((), np.int32)
        mg.tma.load(a, a_tile, landed, multicast_axis=0)
        mg.tma.load(b, b_tile, landed)
        landed.wait()
        mg.device_assert((visits.atomic_add(1) < 2) & (b_tile[0, 0] < 9), "b starts too large")
        mg.wgmma.mma(acc, a_tile, b_tile)
        mg.wgmma.wait(0)
        out[mg.block_index(0)] = acc.read() + mg.block_index(0)

    return jax.vmap(multiply, (0, None))(a, b)


def stored(path):
    return jax.export.deserialize(bytearray(path.read_bytes())).call


@pytest.mark.parametrize("path", CALLS, ids=lambda path: path.stem)
def test_a_stored_call_gives_what_its_source_does(path):
    expected = product(A, B)[:, None] + np.float32([0, 1])[:, None, None]
    for function in (stored(path), products):
        assert_same(function(A, B), expected)


@pytest.mark.parametrize("path", CALLS, ids=lambda path: path.stem)
def test_a_stored_call_keeps_its_names_and_lines(path):
    with pytest.raises(mg.SimulationError, match=r"b starts too large[\s\S]*'multiply'[\s\S]*products\.py:\d+"):
        mg.simulate(stored(path), A, B + 20)


@pytest.mark.parametrize("path", TEXTS, ids=lambda path: path.stem)
def test_stored_text_opens_whole(path):
    text = path.read_text()
    assert to_text(parse(text), locations="loc(" in text) == text


def test_every_op_is_in_some_stored_text():
    assert set(OP_KINDS) == {op.kind.name for path in TEXTS for op in parse(path.read_text()).body.walk()}


def test_a_tuning_record_opens(tmp_path, monkeypatch):
    """Its name and checksum are held to what the manual says of them."""

    def digest(data):
        return hashlib.sha256(json.dumps(data, sort_keys=True, separators=(",", ":")).encode()).hexdigest()

    cache_in(monkeypatch, tmp_path)
    record = json.loads((STORED / "tuned_version1.json").read_text())
    assert record.pop("checksum") == digest(record)
    (tmp_path / "tuned").mkdir()
    shutil.copy(STORED / "tuned_version1.json", tmp_path / "tuned" / f"matmul-{digest(record['key'])}.v1.json")
    outcome = records.load(record["key"], [{"stages": stages} for stages in (3, 4, 9)])
    assert (outcome.best, outcome.card, outcome.on_zeros) == ({"stages": 4}, "NVIDIA H100 80GB HBM3", False)
    found = [(trial.seconds, trial.skipped) for trial in outcome.trials]
    assert found == [(0.000231, None), (0.000204, None), (None, "Too much shared memory.")]
