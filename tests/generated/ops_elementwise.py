"""Operators, conversions and maths functions."""

import jax
import jax.numpy as jnp
import numpy as np

from tests.generated import draw, elements, reference
from tests.generated.builder import op
from tests.generated.compare import Bounded
from tests.generated.elements import ALL, BOOL, FLOATS, INTEGERS, NUMBERS, PLAIN_FLOATS, PLAIN_INTEGERS, spell
from tests.generated.reference import TINY

BITS = (BOOL, *INTEGERS)

# Each expression, with the types that it takes. The reference evaluates the same text.
OPERATORS = {
    **dict.fromkeys(["{} + {}", "{} * {}"], ALL),
    **dict.fromkeys(["{} - {}", "-{}", "abs({})", "{} ** 2"], NUMBERS),
    **dict.fromkeys(["{} & {}", "{} | {}", "{} ^ {}", "~{}"], BITS),
    **dict.fromkeys(["{} << {}", "{} >> {}", "{} ** 5"], INTEGERS),
    "mg.sqrt({})": FLOATS,
}
COMPARISONS = [f"{{}} {sign} {{}}" for sign in ("<", "<=", ">", ">=", "==", "!=")]
MAPPED = {
    **dict.fromkeys(["jnp.floor(x)", "jnp.ceil(x)", "jnp.rint(x)", "jnp.trunc(x)", "jnp.isfinite(x)"], PLAIN_FLOATS),
    **dict.fromkeys(["jnp.sign(x)", "jnp.where(x > 2, x, -x)"], PLAIN_INTEGERS + PLAIN_FLOATS),
    **dict.fromkeys(["jax.lax.population_count(x)", "jax.lax.clz(x)", "jnp.clip(x, 1, 100) * x"], PLAIN_INTEGERS),
}


def ulps(count):
    return lambda x, y: count * np.maximum(2.0 ** (np.frexp(y)[1] - 24), 2.0**-149) * (y != 0)


# The function, and from the manual, its error by default and with `approx`, given an argument and the exact result.
FUNCTIONS = {
    "sqrt": (jnp.sqrt, ulps(0), lambda x, y: 2.0**-22 * y),
    "rsqrt": (jax.lax.rsqrt, ulps(0), lambda x, y: 2.0**-22 * y),
    "exp2": (jnp.exp2, ulps(2), ulps(2)),
    "exp": (jnp.exp, ulps(2), lambda x, y: ulps(2 + 1.2 * np.minimum(abs(x), 128))(x, y)),
    "log": (jnp.log, ulps(1), lambda x, y: 2.0**-21 * np.maximum(abs(y), 1)),
    "log2": (jnp.log2, ulps(1), lambda x, y: 2.0**-21 * np.maximum(abs(y), 1)),
    "sin": (jnp.sin, ulps(2), lambda x, y: np.where(abs(x) > 2 * np.pi, np.inf, 2.0**-20)),
    "cos": (jnp.cos, ulps(2), lambda x, y: np.where(abs(x) > 2 * np.pi, np.inf, 2.0**-20)),
    "tanh": (jnp.tanh, ulps(2), lambda x, y: 2.0**-11 * abs(y)),
    "erf": (jax.lax.erf, ulps(2), lambda x, y: 0.001),
}
# The manual leaves these errors to libdevice, so they are those that the CUDA programming guide states.
MAPPED_ULPS = {"log1p": 1, "expm1": 1, "arctan": 2, "arcsin": 2, "sinh": 3, "cosh": 2, "arcsinh": 3}
POWER_ULPS = 4


def operands(b, allowed, count, mixed=True):
    """Operands that promote and broadcast together, in any order. Some may be Python numbers."""
    first = b.pick(allowed)
    if count == 1:
        return first, [first]
    if first.layout is None and b.chance(0.5):  # Leaves a constant or an iota free to take any layout.
        return first, [first, *(draw.number(b.random, first.dtype) for _ in range(count - 1))]
    first = b.settled(first)
    chosen = [first]
    for _ in range(count - 1):
        if b.chance(0.2):
            is_plain = mixed and first.dtype in PLAIN_INTEGERS and elements.F32 in allowed
            chosen.append(
                b.random.choice([0.5, -2.5]) if is_plain and b.chance(0.2) else draw.number(b.random, first.dtype)
            )
        elif mixed and b.chance(0.3):
            chosen.append(b.partner(first, [t for t in allowed if elements.promote_together(first.dtype, t)]))
        else:
            chosen.append(b.partner(first, [first.dtype]))
    b.random.shuffle(chosen)
    return first, chosen


def apply(b, template, function, like, chosen):
    """Adds an op on values and Python numbers. The reference `function` gives a list."""
    is_number = [isinstance(x, int | float) for x in chosen]

    def with_numbers(*arrays):
        arrays = iter(arrays)
        return function(*(x if number else next(arrays) for x, number in zip(chosen, is_number, strict=True)))

    values = [x for x, number in zip(chosen, is_number, strict=True) if not number]
    return b.emit_many(template.format(*chosen), with_numbers, *values, layout=like.layout)


def evaluate(expression):
    def function(module, *arrays):
        return eval(expression, {"jax": jax, "jnp": module, "mg": module, **dict(zip("xy", arrays, strict=False))})

    return lambda *arrays: reference.elementwise(function, *arrays)


@op(*OPERATORS, weight=8)
@op(*COMPARISONS, weight=1.5)
def operator(b, kind):
    function = evaluate(kind.format("x", "y"))
    apply(b, kind, lambda *xs: [function(*xs)], *operands(b, OPERATORS.get(kind, ALL), kind.count("{}")))


@op("{} << ({} & {})", "{} >> ({} & {})", weight=0.6)
def shift_within_width(b, kind):
    """Nearly every random amount shifts all bits out."""
    x = b.settled(b.pick(INTEGERS))
    mask = elements.width(x.dtype) - 1
    function = evaluate(kind.format("x", "y", mask))
    apply(b, kind.format("{}", "{}", mask), lambda *xs: [function(*xs)], x, [x, b.partner(x, [x.dtype])])


@op("{} / {}", "mg.divide({}, {})")
def divide(b, kind):
    apply(b, kind, lambda *xs: [reference.divide(*xs)], *operands(b, NUMBERS, 2))


@op("{} // {}", "{} % {}", "divmod({}, {})", weight=1.5)
def divide_with_remainder(b, kind):
    wanted = {"{} // {}": slice(1), "{} % {}": slice(1, 2)}.get(kind, slice(2))
    apply(b, kind, lambda *xs: reference.divide_with_remainder(*xs)[wanted], *operands(b, NUMBERS, 2))


@op("minimum", "maximum", weight=1.5)
def extreme(b, kind):
    like, chosen = operands(b, ALL, 2)
    code, function = f"mg.{kind}({{}}, {{}})", evaluate(f"jnp.{kind}(x, y)")
    if any(isinstance(x, float) or getattr(x, "dtype", BOOL) in FLOATS for x in chosen):
        code = f"plus_zero({code})"
    apply(b, code, lambda *xs: [reference.plus_zero(function(*xs))], like, chosen)


@op("where")
def where(b, _):
    like, chosen = operands(b, ALL, 2)
    like = b.settled(like)
    chosen = [b.partner(like, [BOOL]), *chosen]
    apply(b, "mg.where({}, {}, {})", lambda mask, *xs: [np.where(mask, *reference.promote(*xs))], like, chosen)


@op("fma")
def fma(b, _):
    apply(b, "mg.fma({}, {}, {})", lambda *xs: [reference.fma(*xs)], *operands(b, FLOATS, 3, mixed=False))


@op("astype", weight=3)
def astype(b, _):
    x = b.pick()
    b.cast(x, b.dtype([dtype for dtype in ALL if dtype != x.dtype]))


@op("saturate", weight=1.5)
def saturate(b, _):
    x, dtype = b.pick(), b.dtype(NUMBERS)
    code = f"{x}.astype({spell(dtype)}, saturate=True)"
    b.emit(code, lambda x: reference.convert(x, dtype, saturate=True), x, layout=x.layout)


def bitcast_type(b, x):
    """A type as which the value or ref `x` can be seen."""
    old = elements.width(x.dtype)

    def fits(new):
        whole = x.shape and x.shape[-1] * old % new == 0
        return new == old or (whole and draw.is_small((x.size * old // new,), b.warps))

    return b.dtype([dtype for dtype in NUMBERS if fits(elements.width(dtype))])


@op("bitcast", weight=2)
def bitcast(b, _):
    x = b.pick(NUMBERS)
    dtype, code = bitcast_type(b, x), f"without_nan({x})" if x.dtype in FLOATS else x
    b.emit(f"{code}.bitcast({spell(dtype)})", lambda x: reference.bitcast(reference.without_nan(x), dtype), x)


@op(*MAPPED, weight=1.5)
def mapped(b, kind):
    x = b.pick(MAPPED[kind])
    b.emit(f"mg.elementwise(lambda x: {kind}, {x})", evaluate(kind), x, layout=x.layout)


def bounded(function, error, flushes=False):
    """The reference of a function whose `error` depends on its last argument and its exact result."""

    def bounds(*arrays):
        arrays = reference.promote(*arrays)
        wide = [x.astype(np.float64) for x in arrays]
        if flushes:
            wide = [np.where(abs(x) < TINY, np.copysign(0, x), x) for x in wide]
        exact = reference.in_float64(function, *wide)
        result = Bounded.around(exact, error(wide[-1], np.where(np.isfinite(exact), exact, 0)), arrays[0].dtype)
        if flushes:
            result.low = np.where((result.low > 0) & (result.low < TINY), 0, result.low)
            result.high = np.where((result.high < 0) & (result.high > -TINY), 0, result.high)
        return [result]

    return bounds


@op(*FUNCTIONS, weight=1.5)
def function(b, kind):
    exact, default_error, approx_error = FUNCTIONS[kind]
    approx = b.chance(0.4)
    bounds = bounded(exact, approx_error if approx else default_error, flushes=approx and kind != "tanh")
    apply(b, f"mg.{kind}({{}}, approx={approx})", bounds, *operands(b, FLOATS, 1))


@op(*MAPPED_ULPS, weight=0.5)
def mapped_function(b, kind):
    bounds = bounded(getattr(jnp, kind), ulps(MAPPED_ULPS[kind]))
    apply(b, f"mg.elementwise(jnp.{kind}, {{}})", bounds, *operands(b, PLAIN_FLOATS, 1))


@op("approximate divide", weight=0.2)
def approximate_divide(b, _):
    bounds = bounded(jnp.divide, lambda x, y: np.where(abs(x) >= 2.0**126, np.inf, ulps(2)(x, y)), flushes=True)
    apply(b, "mg.divide({}, {}, approx=True)", bounds, *operands(b, FLOATS, 2, mixed=False))


@op("power", weight=0.2)
def power(b, _):
    x = b.settled(b.pick(FLOATS))
    apply(b, "{} ** {}", bounded(jnp.power, ulps(POWER_ULPS)), x, [x, b.partner(x, [x.dtype])])
