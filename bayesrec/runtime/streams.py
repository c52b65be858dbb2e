"""Random numbers addressed by key, so that threads, batches and restarts change no draw.

A key is a ``uint64``. ``branch(key, n)`` names a stream below it; ``uniform(key, n)`` is the
stream's n-th number. Both are the SplitMix64 function (Steele, Lea and Flood, 2014).
"""

import numpy as np

from bayesrec.runtime.compiled import inline

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def stream_key(seed: int, *path: int) -> np.uint64:
    """Return the key at `path` below `seed`, to hand to a kernel."""
    return _sequence(seed, path).generate_state(1, np.uint64)[0]


def generator(seed: int, *path: int) -> np.random.Generator:
    """Return a NumPy generator for the stream at `path` below `seed`."""
    return np.random.default_rng(_sequence(seed, path))


def _sequence(seed: int, path: tuple[int, ...]) -> np.random.SeedSequence:
    # Unknown ids have negative codes.
    return np.random.SeedSequence(seed, spawn_key=tuple(int(step) % 2**64 for step in path))


@inline
def branch(key: np.uint64, index: int) -> np.uint64:
    """Return 64 random bits, which also serve as the key of stream `index` below `key`."""
    bits = np.uint64(key) + (np.uint64(index) + np.uint64(1)) * _GOLDEN
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def uniform(key: np.uint64, index: int) -> float:
    """Return a number strictly between 0 and 1."""
    return (np.int64(branch(key, index) >> np.uint64(12)) + 0.5) * 2.0**-52


@inline
def normal(key: np.uint64, index: int) -> float:
    """Return a standard normal number."""
    own = branch(key, index)
    return np.sqrt(-2.0 * np.log(uniform(own, 0))) * np.cos(2.0 * np.pi * uniform(own, 1))


@inline
def log_gamma_variate(key: np.uint64, shape: float) -> float:
    """Return the log of a Gamma(shape, 1) number, finite even for tiny shapes (Marsaglia and Tsang, 2000)."""
    boost = np.log(uniform(key, 0)) / shape if shape < 1.0 else 0.0
    center = shape + (2.0 / 3.0 if shape < 1.0 else -1.0 / 3.0)
    attempt = 1
    while True:
        deviate = normal(key, attempt)
        root = 1.0 + deviate / np.sqrt(9.0 * center)
        if root > 0.0:
            log_cube = 3.0 * np.log(root)
            if np.log(uniform(key, attempt + 1)) < 0.5 * deviate**2 + center * (1.0 - root**3 + log_cube):
                return np.log(center) + log_cube + boost
        attempt += 2
