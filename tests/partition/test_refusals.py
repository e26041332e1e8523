"""What cannot be split is refused at the author's line, with the op and the reason."""

import pytest

import mosaicgpu as mg
from mosaicgpu.dialect import ir
from mosaicgpu.language.tracing import emit
from tests.partition.support import A, B, after_product, multiplied
from tests.support import compiled, f16, f32, refused, spec, staged


@mg.extend.Op
def unchanged(x):
    return x


unchanged.rule(lambda thread, result, x: x)


def attempt(epilogue, m=128, n=32, groups=2):
    shapes = spec((m, n)), spec((m, 16), f16), spec((16, n), f16)
    compiled(after_product(epilogue, groups), *shapes, warps=4 * groups)


def carried_both_ways(c, out):
    out[...] = mg.fori_loop(0, 2, lambda _, x: x.T.to_layout(c.layout), c)  # <-


@pytest.mark.parametrize(
    ("epilogue", "reason"),
    [
        (lambda c, out: out.store(c.sum()), "M, axis 0 .* mg.reduce combines the elements along"),  # <-
        (lambda c, out: out.at[:64, :64].store(c[64:, 64:]), "mg.slice picks elements along that axis"),  # <-
        (lambda c, out: out.store(unchanged(c)), "mg.custom has no known way to fall into parts"),  # <-
        (lambda c, out: mg.debug_print("{}", c), "mg.print shows each element's index"),  # <-
        (lambda c, out: mg.inline_ptx("// $0\nmov.b32 $0, $0;", (), c, pure=False), "mg.inline_ptx is not pure"),  # <-
        (lambda c, out: mg.inline_ptx("membar.gl;", (), pure=False), "M or N, this mg.inline_ptx is not pure"),  # <-
        (lambda c, out: out.store(c + out.at[0, 0].atomic_add(1.0)), "mg.atomic must act once, yet every"),  # <-
        (lambda c, out: out.store(c + c.T.to_layout(c.layout)), "mg.add would be split along two axes"),  # <-
        (lambda c, out: mg.NamedBarrier(8).arrive(), "counts 8 warps and is used by 4"),  # <-
        (carried_both_ways, "mg.for would be split along two axes"),
    ],
)
def test_what_stops_both_axes(epilogue, reason):
    with refused(f"`work` cannot be split into 2 groups. Along .*{reason}"):
        attempt(epilogue, n=128)


@pytest.mark.parametrize(
    ("epilogue", "reason"),
    [
        (lambda c, out: out.store(mg.concatenate([c, c], 1)[:, :32]), "mg.concatenate joins along that axis"),  # <-
        (lambda c, out: out.reshape(-1).store(c.reshape(-1)), "mg.reshape merges that axis into an outer one"),  # <-
        (lambda c, out: out.store(multiplied(c.astype(f16), staged(out.bitcast(f16).at[:32, :32]))), "sums over"),
    ],
)
def test_where_m_is_too_small_the_reason_for_n_comes_first(epilogue, reason):
    with refused(f"(?s)Along N, axis 1 .*{reason}.*Along M, the f32.64,32. of this mg.wgmma.mma has 64 rows"):
        attempt(epilogue, m=64)


def test_both_reasons_show_their_lines():
    def epilogue(c, out):
        out[:, 0] = c.sum(axis=1)
        out[0] = c.max(axis=0)  # <-

    with refused(r"(?s)Along M, axis 0.*c.max\(axis=0\).*Along N, axis 1.*c.sum\(axis=1\)"):
        attempt(epilogue)


def test_a_tile_that_is_too_small_both_ways():
    with refused("(?s)has 64 rows, and each group needs a multiple of 64.*has 16 columns, .* multiple of 8"):
        attempt(lambda c, out: out.store(c), m=64, n=16, groups=4)


def test_parts_must_be_equal():
    def epilogue(c, out):
        out[...] = c
        out.reshape(3, 128, 16).store(c.reshape(3, 128, 16))  # <-
        out[:, 0] = c.sum(axis=1)

    with refused("axis 0 of the f32.3,128,16. of this mg.reshape does not have 2 equal parts"):
        attempt(epilogue, m=384, n=16)


@pytest.mark.parametrize(("registers", "fits"), [(160, True), (152, False)])
def test_register_budgets_are_checked_after_the_split(registers, fits):
    def body(a, b, out):
        a_tile, b_tile = staged(a), staged(b)

        @mg.role(groups=2, registers=registers)
        def work():
            acc = mg.wgmma.Accumulator((128, 256))  # <-
            mg.wgmma.mma(acc, a_tile, b_tile)
            mg.wgmma.wait(0)

        mg.specialize(work)

    shapes = spec(()), spec((128, 16), f16), spec((16, 256), f16)
    if fits:
        assert compiled(body, *shapes, warps=8).dialect.count("shape = [64, 256]") == 2
    else:
        with refused(r"after the split. An accumulator of f32.64,256. needs 154 registers", mg.ResourceError):
            compiled(body, *shapes, warps=8)


def test_the_launch_registers_of_one_wgmma_are_checked_after_the_split():
    def body(a, b, out):
        a_tile, b_tile = staged(a), staged(b)
        work = mg.role(groups=2, registers=200)(lambda: out.store(multiplied(a_tile, b_tile)))
        mg.specialize(mg.role(warps=8, registers=24)(lambda: None), work)

    with refused("after the split. This product needs 154 registers a thread at launch", mg.ResourceError):
        compiled(body, spec((64, 512)), spec((64, 16), f16), spec((16, 512), f16), warps=16)


def test_the_size_limit_holds_after_the_split(monkeypatch):
    def epilogue(c, out):
        for _ in range(100):
            c = -c  # <-
        out[...] = c

    monkeypatch.setattr("mosaicgpu.dialect.limits.MAX_OPS", 180)
    with refused("After the split into groups: Here the kernel grows past the limit of 180 ops", mg.ResourceError):
        attempt(epilogue)


def test_a_role_with_no_mma():
    def body(out):
        mg.specialize(mg.role(groups=2)(lambda: out.store(1.0)))  # <-

    with refused("has no wgmma or `mg.mma`"):
        compiled(body, spec((128,)), warps=8)


def test_tensor_memory():
    def body(a, b, out):
        cells = mg.tmem(mg.TensorBuffer((128, 32), f32))

        @mg.role(groups=2)
        def work():
            out[...] = mg.mma(a, b)
            cells[...] = 0  # <-

        mg.specialize(work)

    with refused("mg.tcgen05.store has no known way"):
        compiled(body, spec((128, 32)), A, B, warps=8, arch="sm_100a")


def test_an_op_that_says_nothing_of_its_parts(monkeypatch):
    monkeypatch.setattr(ir, "OP_KINDS", {})
    new = ir.define("mg.new")(lambda scope: None)
    with refused("this mg.new has no known way to fall into parts"):
        attempt(lambda c, out: emit(new))  # <-
    with pytest.raises(AssertionError, match="must say whether one group or each runs it"):
        new.splits()


def test_a_commit_on_a_barrier_whose_count_grows():
    def body(a, b, out):
        done = mg.Barrier(2)

        @mg.role(groups=2)
        def work():
            out[...] = mg.mma(a, b)
            done.arrive()

        mg.specialize(work, mg.role(warps=1)(lambda: mg.tcgen05.commit(done)))  # <-

    with refused("must count 2 times, which this mg.tcgen05.commit cannot"):
        compiled(body, spec((128, 32)), A, B, warps=9, arch="sm_100a")
