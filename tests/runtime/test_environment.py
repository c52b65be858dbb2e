import os
import subprocess
import sys

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from bayesrec.runtime.workers import parallel_map, single_threaded_blas

READ_ONLY = """
import sys, tempfile
import bayesrec as br
assert not {"numpy", "pymc", "arviz", "matplotlib"} & set(sys.modules)
from numba.core import caching

def refuse(self):
    raise PermissionError

caching._CacheLocator.ensure_cache_path = refuse  # permissions would not stop a root user
model = br.MatrixFactorization.textbook(1, 0, center=False)
print(model.cost(br.Ratings.from_matrix([[1.0, 3.0]]), [[1.0]], [[1.0], [1.0]]))
"""


def test_kernels_run_where_no_cache_can_be_written():
    result = subprocess.run([sys.executable, "-c", READ_ONLY], capture_output=True, text=True)
    assert result.stdout == "2.0\n", result.stderr


@pytest.mark.parametrize("features", ["", "+avx512f"])
def test_vectors_work_on_other_processors(tmp_path, features):
    # Switched on and then off, AVX-512 gives its stacks of two vectors on any processor.
    generic = os.environ | {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": features and f"{features},-avx",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    tests = ["tests/runtime/test_normal.py", "tests/factor/test_conditionals.py", "-k", "normal.py or rows"]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", *tests], env=generic, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout


def test_blas_threads_come_back_after_the_last_user_even_on_an_error():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if "numpy" in pool["filepath"]}

    with threadpool_limits(2):
        with single_threaded_blas():
            with pytest.raises(ZeroDivisionError):
                parallel_map(lambda shared, task: len(shared @ shared) / task, np.eye(2), [1, 0], cores=2)
            assert threads() == {1}
        assert threads() == {2}
