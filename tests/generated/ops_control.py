"""Loops and branches, with bounds and conditions that are known only at run time."""

import numpy as np

from tests.generated.builder import op

MAX_DEPTH = 3


def _list(values):
    return f"[{', '.join(map(str, values))}]"


def carried(b):
    return [b.settled(b.pick()) for _ in range(b.random.randint(1, 2))]


def copies(b, values):
    """New variables with the types and layouts of these."""
    return [b.variable(value.example, value.layout) for value in values]


def body(b, prefix, carry, counters=(), advance=list):
    """A block from the counters and the carry to `advance()` and the next carry."""
    parameters = copies(b, carry)

    def steps():
        first = len(b.visible) - len(parameters)
        for _ in range(b.random.randint(1, 2)):
            b.add_op()
        results = []
        for parameter in parameters:  # Any value of the right shape will do, so carries also swap and stay.
            fitting = [value for value in b.visible[first:] if value.shape == parameter.shape]
            chosen = fitting[-1] if b.chance(0.7) else b.random.choice(fitting)
            if chosen is parameter and b.chance(0.8):
                chosen = b.shaped(parameter.shape, parameter.dtype)
            results.append(b.aligned(b.settled(b.cast(chosen, parameter.dtype)), parameter))
        return [*advance(), *results]

    return b.block(prefix, [*counters, *parameters], steps)


def finish(b, code, function, operands, carry, blocks):
    results = copies(b, carry)
    b.step(f"{_list(results)} = {code}", function, [*operands, *carry], results, blocks)
    b.publish(results)


def nesting(function):
    return lambda b, kind: function(b) if b.depth < MAX_DEPTH else b.add_op()


@op("fori_loop", weight=1.5)
@nesting
def fori_loop(b):
    carry, count = carried(b), b.index(4)
    start, step = b.random.choice([0, 0, -2, 5]), b.random.choice([1, 1, 2, 3])
    block = body(b, "body", carry, [b.variable(np.int32(start))])
    stop = b.random.choice([f"{count} + {start + 1}", f"{count} * 2 + {start}", f"{start + 3}"])

    def function(body, times, *carry):
        for i in range(start, eval(stop, {count.name: int(times)}), step):
            carry = body(np.array(i, np.int32), *carry)
        return carry

    code = f"mg.fori_loop({start}, {stop}, lambda i, c: {block.name}(i, *c), {_list(carry)}, step={step})"
    finish(b, code, function, [count], carry, [block])


@op("while_loop")
@nesting
def while_loop(b):
    """Halves a counter until it is zero."""
    carry, counter = [b.index(12), *carried(b)], b.variable(np.int32(1))
    block = body(b, "body", carry[1:], [counter], lambda: [b.emit(f"{counter} >> 1", lambda n: n >> 1, counter)])

    def function(body, *carry):
        while carry[0] > 0:
            carry = body(*carry)
        return carry

    finish(
        b,
        f"mg.while_loop(lambda c: c[0] > 0, lambda c: {block.name}(*c), {_list(carry)})",
        function,
        [],
        carry,
        [block],
    )


@op("cond")
@nesting
def cond(b):
    carry, index = carried(b), b.index(2)
    blocks = [body(b, "if_true", carry), body(b, "if_false", carry)]
    code = f"mg.cond({index} == 1, {blocks[0].name}, {blocks[1].name}, *{_list(carry)})"
    finish(b, code, lambda yes, no, index, *carry: (yes if index == 1 else no)(*carry), [index], carry, blocks)


@op("switch", weight=0.6)
@nesting
def switch(b):
    count = b.random.randint(1, 3)
    carry, index = carried(b), b.index(count + 2)
    blocks = [body(b, "branch", carry) for _ in range(count)]

    def function(*arguments):
        branches, (index, *carry) = arguments[:count], arguments[count:]
        return branches[np.clip(index - 1, 0, count - 1)](*carry)

    code = f"mg.switch({index} - 1, {_list(block.name for block in blocks)}, *{_list(carry)})"
    finish(b, code, function, [index], carry, blocks)


@op("optimization_barrier")
def optimization_barrier(b, _):
    carry = carried(b)
    finish(b, f"mg.optimization_barrier({_list(carry)})", lambda *carry: carry, [], carry, [])
