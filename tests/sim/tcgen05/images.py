"""Runs instructions between given contents of shared and tensor memory, and lays matrices out as the manual does."""

import numpy as np

from tests.sim.kernels import TILE, run, wait
from tests.sim.tcgen05.fragments import OTHER, WAIT_LD, WAIT_ST, begin, end, ld, matrix_descriptor, st, sync

SWIZZLE_OF_CODE = {0: (16, 16), 6: (32, 16), 4: (64, 16), 2: (128, 16), 1: (128, 32)}  # Width and unit.
_STEP = 32


def _over_columns(columns, code):
    """%rd1 points to the thread's lane of %arg1, and both it and %mine move along."""
    return f"""{{ .reg .pred more; mad.lo.u32 %r2, %b, 128, %t; mad.wide.u32 %rd1, %r2, {4 * columns}, %arg1;
        mov.b32 %r2, 0; NEXT: {code} add.s64 %rd1, %rd1, {4 * _STEP}; add.s32 %mine, %mine, {_STEP};
        add.s32 %r2, %r2, {_STEP}; setp.lt.u32 more, %r2, {columns}; @more bra NEXT; sub.s32 %mine, %mine, %r2; }}"""


def _quads(instruction):
    quads = ("{" + ", ".join(f"%acc{i + j}" for j in range(4)) + "}" for i in range(0, _STEP, 4))
    return "".join(instruction.format(quad=quad, place=f"[%rd1+{16 * i}]") for i, quad in enumerate(quads))


def after(body, cells, shared=None, *more, **options):
    """Tensor memory, indexed [block, lane, column], once `body` has run. `shared` is each block's from `TILE` on."""
    (blocks, _, columns), cells = cells.shape, cells.copy()
    shared = np.zeros((blocks, 16), np.uint8) if shared is None else np.ascontiguousarray(shared)
    size = shared.shape[1]
    text = f"""{begin(columns, blocks)} mad.wide.u32 %rd1, %b, {size}, %arg0;
        @%zero mbarrier.arrive.expect_tx.shared.b64 _, [{OTHER}], {size};
        @%zero cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [{TILE}], [%rd1], {size}, [{OTHER}];
        {_over_columns(columns, _quads("ld.global.v4.b32 {quad}, {place};") + st(0, _STEP) + WAIT_ST)}
        {wait(OTHER)} {sync(blocks)} {body} {sync(blocks)}
        {_over_columns(columns, ld(0, _STEP) + WAIT_LD + _quads("st.global.v4.b32 {place}, {quad};"))}
        {end(columns, blocks)}"""
    shape = {"grid": blocks, "cluster": blocks, "block": 128, "shared_bytes": 1024 + size}
    run(text, shared, cells, *more, target="sm_100a", symbols={"tensor_fences": True}, **shape, **options)
    return cells


def random_cells(blocks=1, columns=32):
    return np.random.default_rng(1).integers(0, 1 << 32, (blocks, 128, columns), np.uint32)


class Tiles:
    """The shared memory of some blocks, filled one matrix after another."""

    def __init__(self, blocks=1):
        self.image = np.zeros((blocks, 0), np.uint8)

    def add(self, matrix, code=0, *, mn_major=False):
        """`matrix` is indexed [block, row, k]. Returns a descriptor for each 32 bytes of K."""
        (width, unit), (blocks, _, depth) = SWIZZLE_OF_CODE[code], matrix.shape
        lines = np.ascontiguousarray(matrix.mT if mn_major else matrix).view(np.uint8)
        lines = np.pad(lines, [(0, 0), (0, 0), (0, -lines.shape[2] % width)])
        # Strips as wide as the swizzle follow one another, and each has all the lines.
        strips, strip = lines.reshape(blocks, lines.shape[1], -1, width).swapaxes(1, 2), lines.shape[1] * width
        data = strips.reshape(blocks, -1)
        data = np.pad(data, [(0, 0), (0, -data.shape[1] % 1024)]).reshape(blocks, -1, 128 // unit, unit)
        line, place = np.ogrid[: data.shape[1], : data.shape[2]]
        start = self.image.shape[1]
        self.image = np.hstack([self.image, data[:, line, place ^ line % (width // unit)].reshape(blocks, -1)])
        group = width * (4 if unit == 32 else 8)
        offsets = (group, strip) if mn_major and not code else (strip, group)
        steps = range(0, depth * matrix.itemsize, 32)
        if mn_major:
            return [matrix_descriptor(start + byte // matrix.itemsize * width, *offsets, code) for byte in steps]
        return [matrix_descriptor(start + byte // width * strip + byte % width, *offsets, code) for byte in steps]


def packed(codes, bits, padded):
    """Bytes with the low bits first. If `padded`, each sixteen elements start a chunk of their own."""
    groups = codes.view(np.uint8).reshape(-1, 16).tolist()
    numbers = (sum(code << bits * i for i, code in enumerate(group)) for group in groups)
    data = b"".join(number.to_bytes(2 * bits, "little").ljust(16 * padded, b"\xff") for number in numbers)
    return np.frombuffer(data, np.uint8).reshape(*codes.shape[:-1], -1)
