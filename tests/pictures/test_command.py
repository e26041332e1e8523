"""`python -m mosaicgpu layout` draws what the same expression does in Python, and runs nothing else."""

import jax.numpy as jnp
import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.__main__ import main
from tests.support import bf16, f32

WGMMA = mg.Layout.wgmma()
BASES = mg.Layout(registers=[(1,)], lanes=[(2,), (4,), (0,), (0,), (9,)])


@pytest.mark.parametrize(
    ("arguments", "thing", "options"),
    [
        (["mg.Layout.wgmma(warps=2 * 4).T.reduce(-1)"], mg.Layout.wgmma_columns(8), {}),
        ([repr(BASES), "--shape", "32"], BASES, {"shape": (32,)}),
        (
            ["Layout.wgmma()", "--shape", "64x16", "--window", "[:4, 8:]"],
            WGMMA,
            {"shape": (64, 16), "window": np.s_[:4, 8:]},
        ),
        (
            ["Layout.wgmma()", "--color", "warp", "--label", "warp, lane"],
            WGMMA,
            {"color": "warp", "label": ("warp", "lane")},
        ),
        (["Buffer.swizzled((8, 64), bfloat16)"], mg.Buffer.swizzled((8, 64), bf16), {}),
        (["Buffer((4, 4), jnp.int4, [mg.Tile(2, 2)])"], mg.Buffer((4, 4), jnp.int4, [mg.Tile(2, 2)]), {}),
        (["Buffer((64, 8), f32)", "--layout", "Layout.wgmma()"], mg.Buffer((64, 8), f32), {"layout": WGMMA}),
        (["TensorBuffer((64, 8), 'float32', split=2)"], mg.TensorBuffer((64, 8), f32, split=2), {}),
        (["tcgen05.layout(TensorBuffer((64, 8), f32), '16x256b')"], WGMMA, {}),
    ],
)
def test_it_prints_the_picture(arguments, thing, options, capsys):
    assert main(["layout", *arguments]) == 0
    assert capsys.readouterr() == (f"{mg.picture(thing, **options)}\n", "")


def test_it_writes_svg(tmp_path, capsys):
    assert main(["layout", "Swizzle(32)", "--svg", str(tmp_path / "a.svg")]) == 0
    assert main(["layout", "Swizzle(32)", "--svg", "-"]) == 0
    assert (tmp_path / "a.svg").read_text() == capsys.readouterr().out == mg.picture(mg.Swizzle(32)).svg


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([""], "Cannot read"),
        (["Layout.wgmma("], "never closed"),
        (["Layout.wgmma"], "needs its parentheses"),
        (["Layout.wgma()"], "Layout.wgmma,"),
        (["Layout.wgmma(wraps=4)"], "unexpected keyword argument 'wraps'"),
        (["Layout.wgmma(3)"], "power of two"),
        (["Layout.wgmma(4 // 0)"], "divides by zero"),
        (["Layout.wgmma(65536 * 65536 * 2)"], "at most 2^32"),
        (["Layout.wgmma(2**2**99)"], "is no number"),
        (["Layout.wgmma((4,) * 9)"], "Arithmetic is for integers"),
        (["Layout.wgmma().__class__"], "is no number"),
        (["Buffer((8, 8), f32).T"], "is no layout"),
        (["Buffer((8, 8), float64)"], "element type"),
        (["Buffer((8, 8), f32, [Swizzle(128)])"], "Fix: put `mg.Tile"),
        (["tcgen05.layout(4)"], "ref"),
        (["open('made', 'w')"], "cannot be called"),
        (["4"], "is of a Layout"),
        (["1" + "+1" * 990], "nested too deeply"),
        (["1," * 2000], "at most 2,000 characters"),
        (["Layout.wgmma()", "--shape", "64,,"], "Cannot read"),
        (["Layout.wgmma()", "--window", "0][1"], "is no number"),
        (["Layout.wgmma()", "--svg", "missing/a.svg"], "No such file"),
    ],
)
def test_bad_input_gets_one_line(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["layout", *arguments]) == 1
    printed, error = capsys.readouterr()
    assert message in error
    assert (printed, error.count("\n"), list(tmp_path.iterdir())) == ("", 1, [])
