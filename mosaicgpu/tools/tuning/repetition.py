"""A function in a loop on the device, so that its time is not Python's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from mosaicgpu.tools.tuning.in_place import overwritten

# Runs the function so many times, and gives the leaves of the last result.
Repeated: TypeAlias = Callable[[int], list[jax.Array]]

# The whole loop is then one CUDA graph, and no turn of it waits for the host.
_AS_A_GRAPH: dict[str, Any] = {
    "xla_gpu_enable_command_buffer": "FUSION,CUSTOM_CALL,WHILE,CONDITIONAL",
    "xla_gpu_graph_min_graph_size": 1,
}


def repeated(function: Callable[..., Any], arrays: Sequence[jax.Array]) -> Callable[..., list[jax.Array]]:
    """Gives `loop(count, *arrays)`, which leaves its arguments as they are.

    A result that is written in place is the next turn's argument, since XLA would otherwise copy the argument in each
    turn. Integers are not passed on like that: a counter that went on rising might index past an array's end.
    """
    traced = jax.make_jaxpr(function)(*arrays)
    passed_on = {i: o for i, o in overwritten(traced.jaxpr).items() if jnp.issubdtype(arrays[i].dtype, jnp.floating)}

    def loop(count: jax.Array, *given: jax.Array) -> list[jax.Array]:
        def turn(state: tuple[jax.Array, list[jax.Array]]) -> tuple[jax.Array, list[jax.Array]]:
            done, results = state
            arguments = [results[passed_on[i]] if i in passed_on else array for i, array in enumerate(given)]
            # Tied to the counter, the call cannot be moved out of the loop.
            done, arguments = jax.lax.optimization_barrier((done, arguments))
            return done + 1, jax.tree.leaves(function(*arguments))

        first = [jnp.zeros_like(result) for result in traced.out_avals]
        for argument, result in passed_on.items():
            first[result] = given[argument]
        return jax.lax.while_loop(lambda state: state[0] < count, turn, (jnp.zeros_like(count), first))[1]

    return loop


def compile_repeated(function: Callable[..., Any], arrays: Sequence[jax.Array]) -> Repeated:
    lowered = jax.jit(repeated(function, arrays)).lower(np.int32(1), *arrays)
    program = lowered.compile(compiler_options=dict(_AS_A_GRAPH))
    return lambda count: program(np.int32(count), *arrays)
