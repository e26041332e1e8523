"""Trains a small transformer block, with a mixture of experts, on the library's kernels and in plain JAX."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np

from mosaicgpu import kernels

ON_GPU = jax.default_backend() == "gpu"
BATCH, LENGTH, WIDTH, HEADS, STEPS = (8, 256, 256, 4, 60) if ON_GPU else (1, 32, 32, 1, 4)  # The simulator is slow.
VOCABULARY, EXPERTS, RATE = WIDTH, 3, 0.5

# The same functions, which the reference runs in float32.
plain = SimpleNamespace(
    matmul=lambda a, b, epilogue=lambda sums: sums, epilogue_args=(), out_dtype=None: epilogue(a @ b, *epilogue_args),
    attention=jax.nn.dot_product_attention,
    ragged_dot=jax.lax.ragged_dot,
    softmax=jax.nn.softmax,
    rms_norm=lambda x, weight: x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-6) * weight,
)


def initial_weights(random):
    shapes = {"qkv": (WIDTH, 3 * WIDTH), "mix": (WIDTH, WIDTH), "logits": (WIDTH, VOCABULARY)}
    shapes |= {"up": (EXPERTS, WIDTH, WIDTH), "down": (EXPERTS, WIDTH, WIDTH)}
    weights = {name: random.normal(size=shape) / np.sqrt(WIDTH) for name, shape in shapes.items()}
    weights |= {"embedding": random.normal(size=(VOCABULARY, WIDTH)), "norms": np.ones((3, WIDTH))}
    return jax.tree.map(jnp.float32, weights)


def loss(weights, tokens, ops, dtype):
    w = jax.tree.map(lambda x: x.astype(dtype), weights)
    inputs, targets = tokens[:, :-1].ravel(), tokens[:, 1:].ravel()
    x = weights["embedding"][inputs].astype(dtype)

    q, k, v = jnp.split(ops.matmul(ops.rms_norm(x, w["norms"][0]), w["qkv"]), 3, axis=1)
    heads = ops.attention(*(each.reshape(BATCH, LENGTH, HEADS, -1) for each in (q, k, v)), is_causal=True)
    x = ops.matmul(heads.reshape(x.shape), w["mix"], epilogue=jnp.add, epilogue_args=[x])

    expert = inputs % EXPERTS  # By token, so that rounding cannot send the two runs to different experts.
    order, sizes = jnp.argsort(expert), jnp.bincount(expert, length=EXPERTS)
    hidden = jax.nn.gelu(ops.ragged_dot(ops.rms_norm(x, w["norms"][1])[order], w["up"], sizes))
    x = x.at[order].add(ops.ragged_dot(hidden, w["down"], sizes))

    chances = ops.softmax(ops.matmul(ops.rms_norm(x, w["norms"][2]), w["logits"], out_dtype=jnp.float32))
    return -jnp.log(chances[jnp.arange(len(targets)), targets]).mean()


def train(ops, dtype):
    """Gives the loss at each step. The text counts upwards in threes, from a random start."""

    @jax.jit
    def step(weights, tokens):
        value, gradients = jax.value_and_grad(loss)(weights, tokens, ops, dtype)
        return jax.tree.map(lambda w, g: w - RATE * g, weights, gradients), value

    random, losses = np.random.default_rng(0), []
    weights = initial_weights(random)
    for _ in range(STEPS):
        tokens = (random.integers(VOCABULARY, size=(BATCH, 1)) + 3 * np.arange(LENGTH + 1)) % VOCABULARY
        weights, value = step(weights, tokens)
        losses.append(float(value))
    return np.array(losses)


if __name__ == "__main__":
    ours = train(kernels, jnp.bfloat16)
    with jax.default_matmul_precision("highest"):
        reference = train(plain, jnp.float32)
    print("step  library  plain JAX")
    for number in sorted({*range(0, STEPS, 1 + STEPS // 10), STEPS - 1}):
        print(f"{number:4}  {ours[number]:7.4f}  {reference[number]:9.4f}")
    np.testing.assert_allclose(ours, reference, rtol=0.02)
    assert ours[-1] < ours[0] / 2
    print(f"The loss agrees with plain JAX's, within {abs(ours / reference - 1).max():.2%} at every step.")
