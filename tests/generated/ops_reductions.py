"""Reductions and scans."""

import jax.numpy as jnp
import numpy as np

from tests.generated import draw, elements, reference
from tests.generated.builder import op
from tests.generated.compare import Bounded
from tests.generated.elements import ALL, BOOL, F32, FLOATS, I32, INTEGERS, PLAIN_FLOATS, PLAIN_INTEGERS

# Combiners of tuples, with how many values they take and of which types. The reference evaluates the same text.
COMMUTATIVE = {
    "(x[0] ^ y[0],)": (1, (BOOL, *PLAIN_INTEGERS)),
    "(x[0] + y[0] + x[0] * y[0],)": (1, PLAIN_INTEGERS),
    "(mg.minimum(x[0], y[0]), x[1] + y[1])": (2, PLAIN_INTEGERS),
}
ASSOCIATIVE = {
    **COMMUTATIVE,
    "(x[0] * y[0], x[1] * y[0] + y[1])": (2, PLAIN_INTEGERS),
    "(mg.where(y[0] > 1, y[0], x[0]),)": (1, elements.NUMBERS),
}


def reduction_arguments(b, x):
    axis = b.random.choice([None, b.random.randrange(-x.ndim, x.ndim), draw.subset(b.random, range(x.ndim), least=1)])
    return {"axis": axis, "keepdims": b.chance(0.4)}


def arguments_for(b, kind, x):
    if kind.startswith("cum"):
        return {"axis": b.random.randrange(x.ndim), "reverse": b.chance(0.4)}
    arguments = reduction_arguments(b, x)
    if kind.startswith("arg") and isinstance(arguments["axis"], tuple):
        arguments["axis"] = arguments["axis"][0]
    return arguments


def spelled(arguments):
    return ", ".join(f"{name}={value}" for name, value in arguments.items())


def along(module, kind, x, reverse=False, **arguments):
    """A reduction or scan by `jax.numpy` or NumPy. Floats go as float64, where none is subnormal."""
    if reverse:
        return np.flip(along(module, kind, np.flip(x, arguments["axis"]), **arguments), arguments["axis"])
    x = x.astype(np.float64) if x.dtype in FLOATS else x
    if module is np:
        return np.asarray(getattr(np, kind)(x, **arguments))
    return reference.by_jax(lambda x: getattr(jnp, kind)(x, **arguments), x)


@op("max", "min", "argmax", "argmin", "any", "all", weight=3)
def select(b, kind):
    x = b.pick(ALL, least_rank=1)
    arguments = arguments_for(b, kind, x)
    dtype = I32 if kind.startswith("arg") else BOOL if kind in ("any", "all") else x.dtype
    code = f"{x}.{kind}({spelled(arguments)})"

    def function(x):
        # XLA's CPU loses a NaN in the minimum or maximum of a few thousand floats.
        module = np if kind in ("min", "max") and x.dtype in FLOATS else jnp
        return reference.plus_zero(along(module, kind, reference.widen(x), **arguments).astype(dtype))

    b.emit(f"plus_zero({code})" if dtype in FLOATS else code, function, x)


@op("sum", "prod", "cumsum", "cumprod", weight=2.5)
def accumulate(b, kind):
    """On integers, or on floats whose result is the same in any order."""
    x = b.pick((BOOL, *INTEGERS), least_rank=1)
    arguments, dtype = arguments_for(b, kind, x), b.dtype(PLAIN_FLOATS) if b.chance(0.3) else None
    if "prod" in kind and x.dtype != BOOL and dtype is None:  # Enough even factors make any product zero.
        x = b.emit(f"{x} | 1", lambda x: (reference.widen(x) | 1).astype(x.dtype), x, layout=x.layout)
    if dtype is not None:
        x, mask = b.cast(x, I32), 2 if "prod" in kind else 3
        x = b.cast(b.emit(f"({x} & {mask}) - 1", lambda x: (x & mask) - 1, x, layout=x.layout), dtype)

    def function(x):
        result = along(jnp, kind, reference.widen(x), **arguments)
        keeps_type = dtype is not None or (kind.startswith("cum") and x.dtype != BOOL)
        return result.astype(x.dtype) if keeps_type else result

    b.emit(f"{x}.{kind}({spelled(arguments)})", function, x)


def _rounding(count):
    """The relative error of `count` roundings in float32: Higham's gamma."""
    return count * 2.0**-24 / (1 - count * 2.0**-24)


@op("float sum", "float mean", "float cumsum", weight=1.2)
def float_sum(b, kind):
    kind = kind.removeprefix("float ")
    x = b.pick(FLOATS + PLAIN_INTEGERS[:6] if kind == "mean" else FLOATS, least_rank=1)
    arguments = arguments_for(b, kind, x)

    def bounds(x):
        wide, adding = x.astype(np.float64), kind.replace("mean", "sum")
        count = along(np, adding, np.ones(x.shape), **arguments)
        size = along(np, adding, np.where(np.isfinite(wide), abs(wide), 0), **arguments)
        error = size * _rounding(count - 1)
        if kind == "mean":  # Its conversion and its division round too.
            error = size * _rounding(count + 1) / count
        may_overflow = size * (1 + _rounding(count)) > np.finfo(F32).max
        dtype = x.dtype if x.dtype in FLOATS else F32
        return Bounded.around(along(jnp, kind, wide, **arguments), np.where(may_overflow, np.inf, error), dtype)

    b.emit(f"{x}.{kind}({spelled(arguments)})", bounds, x)


@op("float prod", "float cumprod", weight=0.4)
def float_product(b, kind):
    """On factors so near 1 or -1 that no order overflows."""
    kind, shape, numbers = kind.removeprefix("float "), draw.shape(b.random, b.warps, 1), draw.generator(b.random)
    x = b.load((numbers.uniform(0.98, 1.02, shape) * numbers.choice([-1, 1], shape)).astype(b.dtype(PLAIN_FLOATS)))
    arguments = arguments_for(b, kind, x)

    def bounds(x):
        exact = along(jnp, kind, x, **arguments)
        count = along(np, kind.replace("prod", "sum"), np.ones(x.shape), **arguments)
        return Bounded.around(exact, abs(exact) * _rounding(count - 1), x.dtype)

    b.emit(f"{x}.{kind}({spelled(arguments)})", bounds, x)


def combined_values(b, combiners):
    text = b.random.choice(list(combiners))
    count, types = combiners[text]
    first = b.settled(b.pick(types, least_rank=1))
    values = [first, *(b.aligned(b.settled(b.shaped(first.shape, first.dtype)), first) for _ in range(count - 1))]
    return f"lambda x, y: {text}", values


def prefixes(combiner, arrays):
    """An inclusive scan along the first axis, by doubling."""
    combine, distance = eval(combiner, {"mg": np}), 1
    while distance < len(arrays[0]):
        later = combine([x[:-distance] for x in arrays], [x[distance:] for x in arrays])
        arrays = [np.concatenate([x[:distance], y]) for x, y in zip(arrays, later, strict=True)]
        distance *= 2
    return arrays


def _call(name, combiner, values, arguments):
    code = f"mg.{name}({combiner}, ({', '.join(map(str, values))},), {spelled(arguments)})"
    return f"{code}[0]" if len(values) == 1 else code


@op("reduce")
def reduce(b, _):
    combiner, values = combined_values(b, COMMUTATIVE)
    arguments, rank = reduction_arguments(b, values[0]), values[0].ndim
    axes = np.atleast_1d(range(rank) if arguments["axis"] is None else arguments["axis"])
    shape = np.zeros(values[0].shape).sum(**arguments).shape

    def function(*arrays):
        rows = [np.moveaxis(x, axes, range(len(axes))).reshape(-1, *shape) for x in arrays]
        return [x[-1] for x in prefixes(combiner, rows)]

    b.emit_many(_call("reduce", combiner, values, arguments), function, *values)


@op("scan", weight=1.5)
def scan(b, _):
    combiner, values = combined_values(b, ASSOCIATIVE)
    axis, step = b.random.randrange(values[0].ndim), b.random.choice([1, 1, -1])

    def function(*arrays):
        rows = prefixes(combiner, [np.moveaxis(x, axis, 0)[::step] for x in arrays])
        return [np.moveaxis(x[::step], 0, axis) for x in rows]

    code = _call("associative_scan", combiner, values, {"axis": axis, "reverse": step < 0})
    b.emit_many(code, function, *values, layout=values[0].layout)
