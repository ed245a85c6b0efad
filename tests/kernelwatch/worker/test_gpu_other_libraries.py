"""JAX, CuPy and Numba on a real GPU, beside a CUDA build of torch and without any torch."""

import importlib.util

import pytest

from tests.scratch import Scratch

pytestmark = pytest.mark.gpu

# Each moves 512 MiB, which no GPU does in 20 μs.
SUITES = {
    "jax": """
        import jax

        class Kernel:
            params = ["waits", "discards"]
            bytes_moved = 2**29
            def setup(self, how):
                self.x, self.double = jax.numpy.ones(2**26), jax.jit(lambda x: 2 * x)
            def time_it(self, how):
                y = self.double(self.x)
                if how == "waits":
                    y.block_until_ready()
    """,
    "cupy": """
        import cupy

        class Kernel:
            mutates, bytes_moved = "x", 2**29
            def setup(self):
                self.x = cupy.ones(2**26, "float32")
            def time_it(self):
                self.x *= 2
            def check(self):
                assert self.x[-1] == 2
    """,
    "numba_cuda": """
        import numpy
        numpy.row_stack = numpy.vstack  # numba-cuda needs this name, which NumPy 2.5 removed
        from numba import cuda

        @cuda.jit
        def double(out, x):
            out[cuda.grid(1)] = 2 * x[cuda.grid(1)]

        class Kernel:
            bytes_moved = 2**29
            def setup(self):
                self.out, self.x = (cuda.device_array(2**26, "float32") for _ in range(2))
            def time_it(self):
                double[2**18, 256](self.out, self.x)
    """,
}


@pytest.mark.parametrize("has_torch", [True, False])
@pytest.mark.parametrize("library", SUITES)
def test_it_is_timed_on_the_device_and_signed(tmp_path, library, has_torch):
    if importlib.util.find_spec(library) is None:
        pytest.skip(f"needs {library}")
    project = Scratch(tmp_path, gpu=True)
    if not has_torch:
        project.hide_torch()
    commit = project.commit("Suite", {"benchmarks/b.py": SUITES[library]})
    print(project.asv("run"))
    records = project.evidence(commit).values()
    assert records
    for record in records:
        assert (record.method, record.cache, record.no_signature) == ("cupti", "cold", None)
        assert record.signature and all(each.code and each.seconds for each in record.launches)
        assert min(record.values["value"] + record.values["limit_time"]) > 2e-5
