"""Random keys that cost a few integer multiplications.

Threefry, JAX's default generator, takes most of a cheap environment's time. These keys hash a
counter instead, so a key per environment costs no more than one draw for the whole batch. They
are ordinary `jax.random` keys, and each one gives the same numbers with or without `vmap`.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl

MAX_SEED = 2**32 - 1

# Each use of a key hashes under its own constant, so that no two share a stream.
_BITS, _HIGH_BITS, _SPLIT, _FOLD = 0x9E3779B9, 0x7F4A7C15, 0x85EBCA6B, 0xC2B2AE35


def key(seed: int | jax.Array) -> jax.Array:
    """A JAX random key that is cheap to draw from, for a seed between 0 and 2³² − 1."""
    return jax.random.key(jnp.uint32(seed), impl=_COUNTER_HASH)


def mix(x: jax.Array) -> jax.Array:
    """A bijection on 32 bits, with the low-bias constants from Chris Wellons's hash prospector."""
    x = (x ^ (x >> 16)) * np.uint32(0x21F0AAAD)
    x = (x ^ (x >> 15)) * np.uint32(0x735A2D97)
    return x ^ (x >> 15)


@jax.jit(static_argnums=2)  # traced and lowered once for each shape, not once for each use
def _hash(words: jax.Array, counter: jax.Array, use: int) -> jax.Array:
    salt = np.uint32(use)
    return mix(mix(counter + (words[0] ^ salt)) ^ (words[1] + salt))


def _derive(words: jax.Array, counter: jax.Array, use: int) -> jax.Array:
    """The two words of a new key for each counter."""
    return jnp.stack([_hash(words, counter, use), _hash(words, counter, use ^ 0x5BD1E995)], -1)


def _counter(shape: tuple[int, ...]) -> jax.Array:
    return jax.lax.iota(np.uint32, math.prod(shape)).reshape(shape)


def _bits(words: jax.Array, width: int, shape: tuple[int, ...]) -> jax.Array:
    bits = _hash(words, _counter(shape), _BITS).astype(f"uint{width}")
    if width == 64:
        bits |= _hash(words, _counter(shape), _HIGH_BITS).astype(np.uint64) << 32
    return bits


# These have names so that a key can be pickled, on its way to another process.


def _seed(seed: jax.Array) -> jax.Array:
    return _derive(jnp.zeros(2, np.uint32), seed.astype(np.uint32), _BITS)


def _split(words: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return _derive(words, _counter(shape), _SPLIT)


def _fold_in(words: jax.Array, data: int) -> jax.Array:
    return _derive(words, jnp.uint32(data), _FOLD)


_COUNTER_HASH = define_prng_impl(
    key_shape=(2,),
    seed=_seed,
    split=_split,
    random_bits=_bits,
    fold_in=_fold_in,
    name="counter_hash",
    tag="hash",
)
