import numba
import numpy as np
from scipy import special, stats

from bayesrec.runtime import normal, simd, streams


@numba.njit
def apply_all(x, out):
    for at in range(0, len(x), 8):
        lanes = simd.load(x, at)
        tail, density = normal.tail_and_density(lanes)
        next_tail, _ = normal.tail_and_density(lanes + 0.5)
        simd.store(out[0], at, normal.exp(lanes))
        simd.store(out[1], at, normal.log(density))
        simd.store(out[2], at, normal.below(lanes, tail))
        simd.store(out[3], at, normal.quantile(tail))
        simd.store(out[4], at, normal.between(lanes, tail, lanes + 0.5, next_tail))


def test_vector_functions_match_scipy():
    x = np.linspace(-11, 11, 4000, dtype=np.float32)
    out = np.empty((5, len(x)), np.float32)
    apply_all(x, out)
    x = x.astype(float)
    np.testing.assert_allclose(out[0], np.exp(x), rtol=2e-6)
    np.testing.assert_allclose(out[1], stats.norm.logpdf(x), rtol=2e-6)
    np.testing.assert_allclose(out[2], special.ndtr(x), rtol=2e-5)
    np.testing.assert_allclose(out[3], -np.abs(x), rtol=3e-5, atol=1e-6)
    exact = np.where(
        x < 0, special.ndtr(x + 0.5) - special.ndtr(x), special.ndtr(-x) - special.ndtr(-x - 0.5)
    )
    np.testing.assert_allclose(out[4], exact, rtol=3e-5)


def test_transpose_and_total():
    @numba.njit
    def transpose(m, out):
        top = (simd.load(m, 0), simd.load(m, 8), simd.load(m, 16), simd.load(m, 24))
        columns = simd.transposed(
            (*top, simd.load(m, 32), simd.load(m, 40), simd.load(m, 48), simd.load(m, 56))
        )
        for index in range(8):
            simd.store(out, 8 * index, columns[index])
        return simd.total(columns[0])

    matrix, out = np.arange(64, dtype=np.float32).reshape(8, 8), np.empty((8, 8), np.float32)
    assert transpose(matrix, out) == matrix[:, 0].sum()
    np.testing.assert_array_equal(out, matrix.T)


def test_keyed_streams_have_their_distributions():
    @numba.njit
    def draw(key, count):
        vector, scalar = np.empty(count, np.float32), np.empty((3, count))
        for index in range(count):
            scalar[0, index] = streams.normal(key, index)
            scalar[1, index] = streams.log_gamma_variate(streams.branch(key, index), 0.05)
            scalar[2, index] = streams.log_gamma_variate(streams.branch(key, index), 3.5)
        for index in range(count // 8):
            simd.store(vector, 8 * index, normal.normals(key, index))
        return vector, scalar

    vector, scalar = draw(streams.stream_key(3), 80_000)
    for sample, law in zip(
        [vector, *scalar],
        [stats.norm(), stats.norm(), stats.loggamma(0.05), stats.loggamma(3.5)],
        strict=True,
    ):
        assert stats.kstest(sample, law.cdf).pvalue > 0.001
        assert abs(np.corrcoef(sample[1:], sample[:-1])[0, 1]) < 0.015
