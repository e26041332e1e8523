"""The folded product of examples/folded_scores.py.

No other compiler's PTX checks the weight-stationary form, so the compiler and the simulator could share a mistake. The
emitted operands are therefore also held to the literal values of published kernels that use it.
"""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu import sim, testing
from mosaicgpu.testing import assert_same
from tests.blackwell.support import opcodes
from tests.support import bf16, product

pytestmark = pytest.mark.blackwell

PATH = Path(__file__).parents[2] / "examples/folded_scores.py"
Q, K = np.random.default_rng(0).integers(-4, 5, (2, 64, 512)).astype(bf16)


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(PATH))


@pytest.fixture(scope="module")
def kernel(example):
    (compiled,) = mg.compile(example["folded_scores"], Q, K, arch="sm_100a")
    return compiled


def test_each_half_and_their_sum_equal_numpy(example):
    even = np.arange(512) // 64 % 2 == 0
    halves = [product(Q[:, taken], K[:, taken].T) for taken in (even, ~even)]
    assert_same(example["folded_scores"](Q, K) + 0, np.concatenate(halves, axis=1))
    assert_same(example["scores"](Q, K) + 0, product(Q, K.T))


def test_it_is_written_without_descriptors_or_ptx():
    assert not re.search("inline_ptx|extend|0x|escriptor|mosaicgpu\\.", PATH.read_text())


def test_the_instructions(kernel):
    issued = opcodes(kernel, ("tcgen05.cp", "tcgen05.mma", "tcgen05.commit", "tcgen05.ld"))
    assert issued == [
        *["tcgen05.cp.cta_group::1.128x256b"] * 16,
        *["tcgen05.mma.ws.cta_group::1.kind::f16"] * 16,
        "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64",
        "tcgen05.ld.sync.aligned.32x32b.x64.b32",
    ]
    assert re.search(r"tcgen05\.alloc\S+ \[\S+\], 256;", kernel.ptx)
    assert (kernel.spill_bytes, kernel.warnings) == (0, ())


def operands_at_run_time(kernel, example, monkeypatch):
    """Simulates the kernel with the operands of its instructions also stored, as [warp, instruction, operand]."""
    rows, sites, run_ptx = np.zeros((4, 64, 8), np.uint64), [], sim.run_ptx

    def recorded(instruction):
        lines = [
            "ld.param.u64 at, [record];",
            "mov.u32 w, %tid.x;",
            "shr.u32 w, w, 5;",
            "mad.wide.u32 at, w, 4096, at;",
        ]
        for position, register in enumerate(re.findall(r"%\w+", re.sub(r"{.*}", "", instruction[2]))):
            width = "u64" if register.startswith("%rd") else "u32"
            lines.append(f"selp.u32 w, 1, 0, {register};" if register.startswith("%p") else "")
            lines.append(f"st.global.{width} [at+{64 * len(sites) + 8 * position}], {re.sub('%p.*', 'w', register)};")
        sites.append(instruction[1])
        return f"{{ .reg .b64 at; .reg .b32 w; {' '.join(lines)} }}\n{instruction[0]}"

    ptx = re.sub(r"(tcgen05\.(?:cp|mma|ld|dealloc)|cp\.async\.bulk\.tensor)\S* ([^;]*);", recorded, kernel.ptx)
    ptx = re.sub(r"(\.entry \w+\([^)]*)\)", r"\1, .param .u64 record)", ptx)
    monkeypatch.setattr(sim, "run_ptx", lambda _, args, symbols, **launch: run_ptx(ptx, args=[*args, rows], **launch))
    mg.simulate(example["folded_scores"], Q, K, checks=False)
    return {name.split(".")[1]: rows[:, np.flatnonzero(np.equal(sites, name))].tolist() for name in set(sites)}


def test_descriptors_offsets_and_lanes(kernel, example, monkeypatch):
    found = operands_at_run_time(kernel, example, monkeypatch)
    base, boxes = found["dealloc"][0][0][0], [operands[0] for operands in found["async"][0]]
    q, k = boxes[0], boxes[8]
    assert boxes == [start + 8192 * block for start in (q, k) for block in range(8)]
    assert q % 1024 == k % 1024 == 0

    def descriptor(start, step):
        """K-major with the swizzle of code 2, and a stride of 1024 bytes between groups of eight rows."""
        address = start + 16384 * (step // 4) + 32 * (step % 4)
        return 2 << 61 | 1 << 46 | 1024 >> 4 << 32 | address % 2**18 >> 4

    assert [row[:2] for row in found["cp"][0]] == [[base + 8 * s, descriptor(q, s)] for s in range(16)]
    products = [[base + 128, base + 8 * s, descriptor(k, s), 0x04200490, s > 0] for s in range(16)]
    assert [row[:5] for row in found["mma"][0]] == products
    assert [row[0] for (row,) in found["ld"]] == [base + (32 * warp << 16) + 128 for warp in range(4)]


def test_thread_m_holds_the_first_half_of_row_m_and_thread_64_plus_m_the_second():
    halves = mg.TensorBuffer((64, 128), np.float32, split=2)
    thread, register = np.indices((128, 64))
    expected = thread % 64 * 128 + thread // 64 * 64 + register
    np.testing.assert_array_equal(testing.elements(mg.tcgen05.layout(halves), (64, 128)), expected)
