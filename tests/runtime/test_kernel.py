import functools

import jax
import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.nvvm import ptxas
from mosaicgpu.runtime import compiled as compiled_module
from mosaicgpu.testing import assert_same
from tests.support import compiled, i32, refused, run, spec

X = np.arange(256, dtype=np.float32)


def add_one(x, out):
    out[...] = x[...] + 1


increment = mg.kernel(out_shape=spec((256,)))(add_one)


def test_eager_jitted_and_nested_calls():
    assert_same(increment(X), X + 1)
    assert_same(jax.jit(lambda x: increment(increment(x * 2)) - 1)(X), 2 * X + 1)
    assert_same(jax.lax.map(increment, np.stack([X, -X])), np.stack([X + 1, 1 - X]))
    with jax.disable_jit():
        assert_same(increment(X), X + 1)


def test_a_body_is_traced_once_for_each_type_of_argument():
    traces = []

    @mg.kernel(out_shape=spec((256,)))
    def count(x, out):
        traces.append(x.dtype)
        out[...] = x[...].astype(out.dtype)

    for x in (X, X + 1, X.astype(np.int32), X):
        assert_same(count(x), x.astype(np.float32))
    assert traces == [np.float32, np.int32]


def test_scalar_arguments_and_several_results():
    def body(x, scale, out):
        out["scaled"][...], out["total"][...] = x[...] * scale[...], x[...].sum()

    for x64 in (False, True):
        with jax.enable_x64(x64):
            result = run(body, {"scaled": spec((256,)), "total": spec(())}, X, 3.0)
        assert_same(result["scaled"], 3 * X)
        assert result["total"] == X.sum()


def test_jax_can_look_for_nans():
    with jax.debug_nans(True):
        assert_same(increment(X), X + 1)
        with pytest.raises(FloatingPointError):
            increment(X * np.nan)


def test_a_simulators_report_also_arrives_under_jit(simulated):
    @mg.kernel(out_shape=spec((1,)))
    def stuck(out):
        forgotten = mg.Barrier()
        forgotten.wait()

    with pytest.raises(Exception, match=r"forgotten\.wait\(\)"):
        jax.block_until_ready(jax.jit(stuck)())


def test_compile_gives_each_kernel_at_each_stage():
    def double(x, out):
        shared = mg.smem(mg.Buffer(x.shape, x.dtype))
        shared[...] = x[...] * 2
        out[...] = shared[...]

    twice = jax.jit(mg.kernel(out_shape=spec((256,)))(double))

    def function(x):
        return jax.lax.fori_loop(0, 3, lambda i, x: twice(x), increment(increment(x)))

    for arch in ("sm_90a", "sm_100a"):
        first, second = mg.compile(function, spec((256,)), arch=arch)
        assert (first.name, second.name, first.shared_bytes, second.shared_bytes) == ("add_one", "double", 0, 1024)
        assert "mg.multiply" in second.dialect
        assert "fmul" in second.nvvm
        assert f".target {arch}" in second.ptx
        assert second.cubin.startswith(b"\x7fELF")
        assert 0 < second.registers <= 32
        assert second.spill_bytes == 0


def test_spills_are_reported():
    def body(x, out):
        v = x[...]
        out[...] = v * mg.fori_loop(0, 9, lambda i, w: w * w.max(), v)

    assert compiled(body, spec((128, 256)), spec((128, 256))).spill_bytes > 0


def test_kernels_run_without_ptxas(monkeypatch):
    for module in (ptxas, compiled_module):
        monkeypatch.setattr(module, "find_ptxas", lambda: None)

    def body(x, out):
        out[...] = x[...] + 12345

    assert_same(run(body, spec((256,)), X), X + 12345)
    with pytest.raises(mg.CompileError, match="pip install nvidia-cuda-nvcc"):
        _ = compiled(body, spec((256,)), X).cubin


@pytest.mark.parametrize(
    "text", ['a "quoted" \\ name; ret;\n.entry x() {', "größe $0 {0} %r1 // é\t", "7", "", "add", "A7"]
)
def test_names_and_paths_stay_text(text):
    """The body is made by `exec`, in a file of that name."""
    source = (
        "def body(i, x, out):\n s = mg.smem(mg.Buffer(256, 'f4'), name=text)\n s[...] = x[...]\n out[0] = s[i[...]]"
    )
    scope = {"mg": mg, "text": text}
    exec(compile(source, text, "exec"), scope)
    scope["body"].__name__ = text
    assert run(scope["body"], spec((1,)), np.int32(9), X) == 9
    with jax.default_device(jax.devices("cpu")[0]), pytest.raises(mg.SimulationError) as caught:
        run(scope["body"], spec((1,)), np.int32(256), X)
    assert f"index 256 is outside axis 0 of `{text}`" in str(caught.value)
    assert caught.value.location.line == 4


def test_a_body_can_be_a_partial():
    def scale(factor, x, out):
        out[...] = x[...] * factor

    assert_same(run(functools.partial(scale, 4), spec((256,)), X), 4 * X)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": -1}, "at least 0"),
        ({"cluster": 0}, "at least 1"),
        ({"grid": (1, 1, 1, 1)}, "at most three axes"),
        ({"grid": (1, 70000)}, "exceeds CUDA's limit"),
        ({"grid": 2.0}, "must be a Python integer"),
        ({"grid": 3, "cluster": 2}, "do not divide the grid"),
        ({"grid": 16, "cluster": 16}, "at most 8 blocks"),
        ({"warps": 33}, "at most 32 warps"),
        ({"arch": "sm_90"}, "no architecture 'sm_90'"),
        ({"out_shape": (256,)}, "must hold `jax.ShapeDtypeStruct"),
        ({"out_shape": spec((256,), np.complex64)}, "no element type 'complex64'"),
        ({"input_output_aliases": {0: 1}}, "distinct outputs"),
        ({"input_output_aliases": {1: 0}}, "names input 1"),
        ({"input_output_aliases": {0: 0}, "out_shape": spec((256,), i32)}, r"f32\[256\], so it cannot be output 0"),
    ],
)
def test_bad_launches_are_refused(options, message):
    with refused(message):
        mg.kernel(**{"out_shape": spec((256,)), **options})(add_one)(X)  # <-


def closes_over(y):
    return run(lambda out: out.store(y), spec((1,)))  # <-


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mg.kernel(add_one), r"write `@mg.kernel\(...\)`"),  # <-
        (lambda: increment(X.astype(np.complex64)), "'complex64', which `x` has"),  # <-
        (lambda: increment(2**31), "does not fit in JAX's int32"),  # <-
        (lambda: increment([X, "1"]), "holds a str"),  # <-
        (lambda: run(lambda out: None, spec((1,)), X), "takes 1 input and 1 output refs"),  # <-
        (lambda: run(lambda x, out: x[...], spec((1,)), X), "store results to the output refs"),  # <-
        (lambda: run(lambda x, out: increment(x), spec((1,)), X), "cannot call another kernel"),  # <-
        (lambda: jax.jit(closes_over)(1.0), "traced JAX value"),
    ],
)
def test_bad_calls_are_refused(call, message):
    with refused(message):
        call()


def test_a_decorated_body_is_held_to_its_own_parameters():
    decorated = functools.wraps(add_one)(lambda *refs: add_one(*refs))
    with pytest.raises(mg.KernelError, match="takes 2 input and 1 output refs"):
        run(decorated, spec((256,)), X, X)


@pytest.mark.card
def test_a_kernel_for_another_card_is_refused():
    with pytest.raises(mg.TargetError, match="needs sm_100a"):
        run(add_one, spec((256,)), X, arch="sm_100a")


@pytest.mark.parametrize(("name", "entry"), [("add", "add"), ("A7", "kernel_A7"), ("vprintf", "kernel_vprintf")])
def test_profilers_see_the_kernels_own_name_unless_ptx_has_taken_it(name, entry):
    def body(x, out):
        mg.debug_print("{}", x[0])

    body.__name__ = name
    kernel = compiled(body, X, X)
    assert f".entry {entry}(" in kernel.ptx
    assert kernel.cubin
    assert f"/{name}/" in jax.jit(mg.kernel(out_shape=X)(body)).lower(X).as_text(debug_info=True)
