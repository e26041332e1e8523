"""Pictures are read back from their SVG and text, and held to the PTX manual and to `mosaicgpu.testing`."""

import re
from pathlib import Path
from xml.etree import ElementTree

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mosaicgpu as mg
from mosaicgpu import testing
from tests.support import bf16, examples, f32, refused

SVG = "{http://www.w3.org/2000/svg}"
WGMMA = mg.Layout.wgmma()
SMALL = testing.shapes(ranks=(2, 1, 3, 0, 4), max_size=256)


def numbers(spelled):
    """Those of `5`, `0-3`, `1,0` or `0,4..28`."""
    if match := re.fullmatch(r"(\d+)-(\d+)", spelled):
        return list(range(int(match[1]), int(match[2]) + 1))
    if match := re.fullmatch(r"(\d+),(\d+)\.\.(\d+)", spelled):
        first, second, last = map(int, match.groups())
        return [*range(first, last, second - first), last]
    return [int(number) for number in spelled.split(",") if number.isdigit()]


def boxes(picture):
    """For each box: the slices of its elements, the facts of its hover title, and its SVG element."""
    for path in ElementTree.fromstring(picture.svg).iterfind(f".//{SVG}path[{SVG}title]"):
        index, facts = re.fullmatch(r"\[(.*)\] (.*)", path[0].text).groups()
        ends = [[int(end) for end in entry.split(":")] for entry in index.split(", ") if entry]
        where = tuple(slice(first, rest[0] if rest else first + 1) for first, *rest in ends)
        yield where, {name: numbers(spelled) for name, spelled in re.findall(r"([a-z]+) ([\d,.-]*\d)", facts)}, path


def shown(picture, shape, *names):
    """The first number that the picture gives for the box of each element, or -1."""
    found = np.full((len(names), *shape), -1)
    for where, facts, _ in boxes(picture):
        for values, name in zip(found[:, None], names, strict=True):
            assert (values[0, *where] == -1).all()
            values[0, *where] = facts[name][0]
    return found


def table(picture):
    return [line.partition("|")[2].split() for line in str(picture).splitlines() if "|" in line]


def test_the_accumulator_is_the_manuals():
    row, column = np.indices((64, 24))
    picture = mg.picture(WGMMA, (64, 24), label="register")
    thread, warp, lane, register = shown(picture, (64, 24), "thread", "warp", "lane", "register")
    np.testing.assert_array_equal(warp, row // 16)
    np.testing.assert_array_equal(lane, row % 8 * 4 + column % 8 // 2)
    np.testing.assert_array_equal(thread, 32 * warp + lane)
    np.testing.assert_array_equal(register, column // 8 * 4 + row % 16 // 8 * 2 + column % 2)


def test_text_of_the_manuals_b_fragment():
    picture = mg.picture(mg.Layout.mma_right((1, 1)), (16, 8))
    expected = [[f"T{4 * n + k % 8 // 2}:r{k // 8 * 2}-{k // 8 * 2 + 1}" for n in range(8)] for k in range(0, 16, 2)]
    assert table(picture) == expected
    assert "A box is 2 x 1 elements" in str(picture)
    assert repr(picture) == str(picture)


@pytest.mark.parametrize("width", [32, 64, 128])
def test_swizzles_are_the_manuals(width):
    units = np.arange(8 * width // 16).reshape(8, -1)
    expected = (units ^ units // 8 % (width // 16)) % 8
    picture = mg.picture(mg.Swizzle(width), color="unit", label="unit")
    assert table(picture) == [[f"u{unit}" for unit in row] for row in expected]


def test_tiles_and_transposes_alone():
    assert table(mg.picture(mg.Tile(1, 2), (2, 4), label="byte")) == [
        ["@0", "@4", "@8", "@12"],
        ["@16", "@20", "@24", "@28"],
    ]
    np.testing.assert_array_equal(shown(mg.picture(mg.Tile(2, 2)), (4, 4), "bank")[0, :2], [[0, 1, 4, 5], [2, 3, 6, 7]])
    np.testing.assert_array_equal(
        shown(mg.picture(mg.Transpose(1, 0)), (4, 8), "bank")[0], np.arange(32).reshape(8, 4).T
    )


@given(st.data())
@examples(25)
def test_any_layout(data):
    shape = data.draw(SMALL)
    layout = data.draw(testing.layouts(shape, warps=2))
    held, seen = testing.elements(layout, shape, warps=1 << len(layout.fit(shape).warps)), {}
    numbered = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    for where, facts, _ in boxes(mg.picture(layout, shape, label="register", window=...)):
        element = numbered[where].item()
        holders = np.flatnonzero((held == element).any(axis=1)).tolist()
        named = facts["thread"] + facts.get("and", [])
        assert named == holders or (len(named) == 9 and named == holders[:9])
        # One number stands for one register, whichever the thread.
        offset = held[holders[0]].tolist().index(element)
        assert seen.setdefault(facts["register"][0], offset) == offset
        numbered[where] = -1
    assert (numbered == -1).all()
    assert len(set(seen.values())) == len(seen) and max(seen) < held.shape[1]


@given(st.data())
@examples(25)
def test_any_buffer(data):
    dtype, bits = data.draw(st.sampled_from([(bf16, 16), (jnp.int4, 4), (jnp.int8, 8), (f32, 32), (np.int64, 64)]))
    shape = data.draw(SMALL)
    buffer = data.draw(testing.buffers(shape, dtype))
    bit = testing.addresses(buffer) * bits
    names = ("byte", "bank", "bit") if bits == 4 else ("byte", "bank")
    found = shown(mg.picture(buffer, color="byte", label=names[-1], window=...), shape, *names)
    np.testing.assert_array_equal(found, [bit // 8, bit // 32 % 32, bit % 8][: len(names)])


@given(st.sampled_from([bf16, f32, jnp.int4]).flatmap(lambda dtype: testing.tensor_buffers(dtype, max_columns=16)))
@examples(8)
def test_any_tensor_buffer(buffer):
    check_cells(buffer)


def test_scales_in_tensor_memory():
    check_cells(mg.TensorBuffer.scales((128, 8), jnp.float8_e8m0fnu, split=2))


def check_cells(buffer):
    (lanes, columns, _), covered = testing.cells(buffer), 0
    for where, facts, _ in boxes(mg.picture(buffer)):
        assert facts["lane"] + facts.get("and", []) == np.unique(lanes[:, *where]).tolist()
        assert facts["column"] == list(range(columns[0, *where].min(), columns[0, *where].max() + 1))
        covered += lanes[0, *where].size
    assert covered == np.prod(buffer.shape)


@pytest.mark.parametrize(
    ("buffer", "layout", "marked", "passes"),
    [
        (mg.Buffer((64, 64), bf16), WGMMA, (8, 8), 8),  # One matrix of ldmatrix, whose rows share four banks.
        (mg.Buffer.swizzled((64, 64), bf16), WGMMA, (8, 8), 1),
        (mg.Buffer((32, 32), f32), mg.Layout.blocked((1, 1), (32, 1), (1, 4)), (32, 1), 32),
        (mg.Buffer((32, 33), f32), mg.Layout.blocked((1, 1), (32, 1), (1, 1)), (32, 1), 1),
        (mg.Buffer((32, 6), f32), mg.Layout.blocked((1, 1), (32, 1), (1, 2)), (32, 1), 2),
    ],
)
def test_a_load_marks_a_request(buffer, layout, marked, passes):
    picture = mg.picture(buffer, layout=layout, window=np.s_[:32, :12])
    bright = np.zeros(buffer.shape, bool)
    for where, facts, path in boxes(picture):
        bright[where] = path.get("fill-opacity") is None
        assert facts["passes"] == [passes]
    assert bright[: marked[0], : marked[1]].all() and bright.sum() == np.prod(marked)
    assert f"takes {passes} pass" in str(picture)
    assert table(picture)[0][0].startswith("*") and not table(picture)[0][-1].startswith("*")


def test_a_load_of_the_highest_rank():
    shape = (*[1] * 31, 32)
    assert "no bank conflicts" in str(mg.picture(mg.Buffer(shape, f32), layout=mg.Layout.strided(shape)))


def test_labels_lie_in_their_boxes_and_colours_follow_the_choice():
    picture, fills = mg.picture(WGMMA, color="warp", label="lane"), {}
    for _, facts, path in boxes(picture):
        assert fills.setdefault(facts["warp"][0], path.get("fill")) == path.get("fill")
    root = ElementTree.fromstring(picture.svg)
    legend = [path.get("fill") for path in root.iter(f"{SVG}path") if not len(path)]
    assert legend == [fills[warp] for warp in range(4)] and len(set(legend)) == 4
    panels = root[0].findall(f"{SVG}g")
    assert [panel[0].text for panel in panels] == [f"[{row}:{row + 16}, 0:8]" for row in range(0, 64, 16)]
    for path, label in zip(panels[1].iter(f"{SVG}path"), panels[1][-1], strict=True):
        x, y, width, height, _ = map(int, re.findall(r"\d+", path.get("d")))
        assert x < int(label.get("x")) < x + width and y < int(label.get("y")) < y + height
        assert f"lane {label.text.removeprefix('L')}," in path[0].text


def test_large_shapes_are_cropped_and_a_window_reaches_anywhere():
    picture = mg.picture(WGMMA, (1 << 20, 1 << 20))
    assert "Cropped to [0:64, 0:64] of (1048576, 1048576)" in str(picture)
    assert max(map(len, str(picture).splitlines())) <= 120
    corner = mg.picture(WGMMA, (1 << 20, 1 << 20), window=np.s_[-1, -3:])
    last = (1 << 40) // 128 - 1
    assert table(corner) == [[f"T126:r{last}", f"T127:r{last - 1}-{last}"]]
    stack = mg.picture(mg.Buffer((3, 5, 7, 2, 2), f32))
    assert "Cropped to [0, 0, 0:7, 0:2, 0:2] of" in str(stack)


def test_notebooks_get_pictures():
    for thing in (mg.Layout.wgmma_columns(), mg.Buffer((2, 4), bf16), mg.TensorBuffer((64, 8), f32), mg.Swizzle(32)):
        assert thing._repr_svg_() == mg.picture(thing)._repr_svg_() == mg.picture(thing).svg
    assert mg.Layout.wgmma(64)._repr_svg_() is None


def test_the_readmes_picture_is_current():
    stored = (Path(__file__).parents[2] / "docs" / "images" / "wgmma.svg").read_text()
    redraw = "python -m mosaicgpu layout 'Layout.wgmma()' --label thread --svg docs/images/wgmma.svg"
    assert bool(stored == mg.picture(WGMMA, label="thread").svg), redraw


@pytest.mark.parametrize(
    ("thing", "options", "match"),
    [
        ("wgmma", {}, "is of a Layout"),
        (WGMMA, {"shape": (64,)}, "rank 2"),
        (WGMMA, {"shape": (64, 0)}, "at least 1"),
        (WGMMA, {"shape": (1 << 30, 1 << 30)}, r"2\^48 elements"),
        (WGMMA, {"color": "bank"}, "no 'bank'(.|\n)*'thread', 'warp', 'lane', 'register'"),
        (WGMMA, {"label": ("thread", "colour")}, "no 'colour'"),
        (WGMMA, {"label": ()}, "one or more"),
        (WGMMA, {"layout": WGMMA}, "in which an `mg.Buffer` is loaded"),
        (WGMMA, {"window": np.s_[0, 0, 0]}, "more axes"),
        (WGMMA, {"window": np.s_[::2]}, "no step"),
        (WGMMA, {"window": np.s_[:, 8]}, "none of the 8 elements along axis 1"),
        (WGMMA, {"window": -65}, "none of the 64"),
        (WGMMA, {"window": [0, 1]}, "integers and slices"),
        (WGMMA, {"shape": (4096, 4096), "window": ...}, "at most 65,536 elements"),
        (WGMMA, {"shape": (256, 256), "window": ...}, "at most 8,192 boxes"),
        (mg.Layout.wgmma(64), {}, "at most 32 warps"),
        (mg.Buffer((8, 8), f32), {"shape": (4, 4)}, "shape of its own"),
        (mg.Buffer((1024, 1024), f32), {"layout": WGMMA}, "at most 131,072 elements"),
    ],
)
def test_refusals(thing, options, match):
    with refused(match):
        mg.picture(thing, **options)  # <-
