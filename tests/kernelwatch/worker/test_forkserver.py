"""What workers inherit from the fork server."""

from triton.runtime.cache import triton_key

from kernelwatch.worker.forkserver import _preload


def test_preloading_triton_also_computes_its_hash():
    triton_key.cache_clear()
    _preload(["triton"], [])
    assert triton_key.cache_info().currsize == 1
