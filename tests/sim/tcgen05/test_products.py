"""What `tcgen05.mma` computes, and where it leaves that. All data is exactly representable."""

import ml_dtypes
import numpy as np
import pytest

from tests.sim.kernels import DTYPES
from tests.sim.tcgen05.fragments import finish, instruction_descriptor, mma
from tests.sim.tcgen05.images import Tiles, after, packed, random_cells

NARROW = {"e2m3": ml_dtypes.float6_e2m3fn, "e3m2": ml_dtypes.float6_e3m2fn, "e2m1": ml_dtypes.float4_e2m1fn}
CODES = {"f16": 0, "bf16": 1, "tf32": 2, "e4m3": 0, "e5m2": 1, "e2m3": 3, "e3m2": 4, "e2m1": 5, "u8": 0, "s8": 1}
A_COLUMN, A_SCALES, B_SCALES = 64, 96, 104
STEPS = 2


def matrix(rows, element, seed, packs=1):
    dtype = np.dtype({**DTYPES, **NARROW}[element])
    depth = STEPS * 32 * packs // dtype.itemsize
    return np.random.default_rng(seed).integers(0 if element == "u8" else -4, 5, (rows, depth)).astype(dtype)


def in_shared(values, blocks, packs):
    values = values.reshape(blocks, -1, values.shape[-1])
    if values.dtype not in NARROW.values():
        return values
    return packed(values, ml_dtypes.finfo(values.dtype).bits, padded=packs == 1)


def in_cells(values, packs):
    if packs == 2:
        return packed(values, 4, padded=False).view(np.uint32)
    return (values.view(np.uint8) << 2 * (values.dtype == NARROW["e2m1"])).view(np.uint32)


class Case:
    """Two steps along K. `lanes` has, for each part of N, the lanes of a block's rows."""

    def __init__(self, m=128, n=64, a="f16", b=None, *, kind="f16", blocks=1, name="mma", lane=0):
        self.options = {"kind": kind, "blocks": blocks, "name": name, "d": lane << 16}
        self.blocks, self.m, self.n, self.packs = blocks, m, n, 2 if kind.startswith("mxf4") else 1
        self.codes = (1, 1) if self.packs == 2 else (CODES[a], CODES[b or a])
        self.a, self.b = matrix(m, a, 4, self.packs), matrix(n, b or a, 5, self.packs)
        self.cells = random_cells(blocks, 512 if n > 64 else 128)
        self.lanes = np.arange(128).reshape(-1, m // blocks)
        if (m, name) == (64, "mma"):
            self.lanes = np.arange(128).reshape(4, 32)[:, lane : lane + 16].reshape(1, 64)

    def product(self):
        return self.a.astype(np.float64) @ self.b.astype(np.float64).T

    def with_d(self, d):
        cells = self.cells.copy()
        bits = d.view(np.uint16) | np.uint32(0xFFF70000) if d.dtype == np.float16 else d.view(np.uint32)
        for lanes, part in zip(self.lanes, np.hsplit(bits, len(self.lanes)), strict=True):
            cells[:, lanes, : part.shape[1]] = part.reshape(self.blocks, lanes.size, -1)
        return cells

    def place_a(self, *parts):
        for lanes, part in zip(self.lanes, parts, strict=True):
            words = in_cells(part, self.packs).reshape(self.blocks, lanes.size, -1)
            self.cells[:, lanes, A_COLUMN : A_COLUMN + 8 * STEPS] = words

    def run(self, *, a=(0, False), b=(0, False), d=1, more=(0, 0), rest="{}", keeps=False):
        """`a` and `b` are a swizzle's code and whether they are MN-major. An `a` of None is in tensor memory."""
        tiles, lefts = Tiles(self.blocks), [f"[%tmem+{self.options['d'] + A_COLUMN + 8 * i}]" for i in range(STEPS)]
        if a is not None:
            lefts = tiles.add(in_shared(self.a, self.blocks, self.packs), a[0], mn_major=a[1])
        rights = tiles.add(in_shared(self.b, self.blocks, self.packs), b[0], mn_major=b[1])
        majors, body = (a is not None and a[1]) << 15 | b[1] << 16, ".loc 1 1 0\n"
        for step, operands in enumerate(zip(lefts, rights, strict=True)):
            descriptor = instruction_descriptor(self.m, self.n, *self.codes, d, majors | more[step])
            tail = rest.replace("{}", "%yes" if step or keeps else "%no")
            body += mma(descriptor, *operands, rest=tail, **self.options)
        return after(body + finish(blocks=self.blocks), self.cells, tiles.image)

    def check(self, expected=None, dtype=np.float32, **options):
        expected = self.product() if expected is None else expected
        np.testing.assert_array_equal(self.run(**options), self.with_d((expected + 0).astype(dtype)))


LAYOUTS = {
    "M128": {},
    "M64": {"m": 64, "n": 24},
    "M64 upper": {"m": 64, "lane": 16},
    "pair M256": {"m": 256, "blocks": 2},
    "pair M128": {"m": 128, "n": 48, "blocks": 2},
    **{f"ws M{m}": {"m": m, "name": "mma.ws"} for m in (32, 64, 128)},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_where_d_lands(layout):
    Case(**LAYOUTS[layout]).check(a=(2, False), b=(4, False))


def test_the_largest_shape():
    Case(256, 256, "bf16", blocks=2).check(a=(2, False), b=(2, True))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_lane_uses_the_a_in_that_lane(layout):
    case = Case(**LAYOUTS[layout])
    parts = [matrix(case.m, "f16", 10 + part) for part in range(len(case.lanes))]
    case.place_a(*parts)
    halves = np.vsplit(case.b.astype(np.float32), len(parts))
    case.check(np.hstack([a.astype(np.float32) @ b.T for a, b in zip(parts, halves, strict=True)]), a=None)


@pytest.mark.parametrize("mn_major", [False, True])
@pytest.mark.parametrize("code", [0, 6, 4, 2])
@pytest.mark.parametrize(("element", "kind"), [("bf16", "f16"), ("e4m3", "f8f6f4")])
def test_majors_and_swizzles(element, kind, code, mn_major):
    Case(a=element, kind=kind).check(a=(code, mn_major), b=(code, mn_major))


@pytest.mark.parametrize("layout", [(2, False), (1, True)])
def test_tf32_drops_its_low_bits(layout):
    case = Case(a="tf32", kind="tf32")
    expected = case.product()
    case.a.view(np.uint32)[...] |= 0x1FFF
    case.check(expected, a=layout, b=layout)


@pytest.mark.parametrize("a_in_shared", [False, True])
@pytest.mark.parametrize(("a", "b"), [("e5m2", "e2m1"), ("e2m1", "e3m2"), ("e2m3", "e4m3"), ("e3m2", "e2m3")])
def test_narrow_floats(a, b, a_in_shared):
    case = Case(a=a, b=b, kind="f8f6f4")
    case.place_a(np.zeros_like(case.a) if a_in_shared else case.a)
    case.check(a=(2, False) if a_in_shared else None)


@pytest.mark.parametrize(("element", "kind"), [("f16", "f16"), ("e4m3", "f8f6f4")])
def test_an_f16_result_has_the_lower_half_of_each_cell(element, kind):
    case = Case(a=element, kind=kind)
    case.cells = case.with_d(np.full((128, 64), 3, np.float16))
    case.check(case.product() + 3, np.float16, d=0, keeps=True)


@pytest.mark.parametrize("saturates", [False, True])
def test_integers_wrap_or_saturate(saturates):
    case, top = Case(a="u8", b="s8", kind="i8"), np.iinfo(np.int32).max
    case.a, case.b = case.a * 60, np.abs(case.b) * np.where(np.arange(64) % 2, 1, -1).astype(np.int8)[:, None]
    case.cells = case.with_d(np.full((128, 64), top - 15000, np.int32))
    total = case.product().astype(np.int64) + top - 15000
    assert (total > top).any()
    case.check(total.clip(max=top) if saturates else total, np.int32, d=2, more=[saturates << 3] * 2, keeps=True)


@pytest.mark.parametrize(("bits", "sign"), [(1, -1), (2, -1), (3, 1)])
def test_negation(bits, sign):
    case = Case()
    case.check(sign * case.product(), more=[bits << 13] * 2)


def test_the_old_d_is_scaled_at_each_step():
    case = Case()
    case.cells = case.with_d(np.full((128, 64), 48, np.float32))
    first, second = (case.a[:, k].astype(float) @ case.b[:, k].astype(float).T for k in (np.s_[:16], np.s_[16:]))
    case.check((48 / 4 + first) / 4 + second, rest="{}, 2", keeps=True)


@pytest.mark.parametrize("layout", ["M64 upper", "pair M256"])
def test_masked_lanes_stay_as_they_are(layout):
    case = Case(**LAYOUTS[layout])
    masked = np.random.default_rng(6).random((case.blocks, 128)) < 0.3
    words = ", ".join(map(str, np.packbits(masked, bitorder="little").view(np.uint32)))
    expected = np.where(masked[:, :, None], case.cells, case.with_d(case.product().astype(np.float32)))
    np.testing.assert_array_equal(case.run(rest=f"{{{words}}}, {{}}"), expected)


SCALINGS = {  # The elements, the scales of a row in one step, and their type.
    "mxf8f6f4.block_scale": ("e4m3", "e2m1", 1, ml_dtypes.float8_e8m0fnu),
    "mxf4.block_scale.scale_vec::2X": ("e2m1", "e2m1", 2, ml_dtypes.float8_e8m0fnu),
    "mxf4nvf4.block_scale.scale_vec::4X": ("e2m1", "e2m1", 4, ml_dtypes.float8_e4m3fn),
}


@pytest.mark.parametrize("layout", ["M128", "pair M256", "pair M128"])
@pytest.mark.parametrize("kind", SCALINGS)
def test_block_scales_come_from_each_quarters_own_copy(kind, layout):
    """Every quarter has other scales. With fewer than four to a step, the ids choose among a cell's bytes."""
    a, b, count, dtype = SCALINGS[kind]
    case, powers = Case(a=a, b=b, kind=kind, **LAYOUTS[layout]), np.random.default_rng(7).integers(-2, 3, (2, 128, 64))
    scales = (2.0 ** powers[: case.blocks]).astype(dtype)
    case.cells[:, :, A_SCALES : A_SCALES + 16] = scales.view(np.uint32)
    a_ids, b_ids = (0, count % 4), (4 - count, 0)
    a_scales, b_scales = np.split(scales.astype(float).reshape(case.blocks, 4, 32, 16, 4), 2, axis=3)
    width, expected = case.n // len(case.lanes), np.zeros((case.m, case.n))
    left, right = (values.astype(float).reshape(len(values), STEPS, count, -1) for values in (case.a, case.b))
    for m, part, step in np.ndindex(case.m, len(case.lanes), STEPS):
        block, row = divmod(m, case.m // case.blocks)
        quarter, n = case.lanes[part, row] // 32, np.arange(width)
        a_scale = a_scales[block, quarter, row % 32, row // 32, a_ids[step] :][:count]
        b_scale = b_scales[block, quarter, n % 32, n // 32, b_ids[step] :][:, :count]
        sums = (left[m, step] * right[part * width + n, step]).sum(axis=-1)
        expected[m, part * width + n] += (sums * a_scale * b_scale).sum(axis=-1)
    more = [a_ids[step] << 29 | b_ids[step] << 4 | (count < 4) << 23 for step in range(STEPS)]
    case.place_a(*[case.a] * len(case.lanes))
    for source in ((2, False), None):
        case.check(expected, a=source, d=0, more=more, rest=f"[%tmem+{A_SCALES}], [%tmem+{B_SCALES}], {{}}")
