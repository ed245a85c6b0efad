"""Which kernel a call gets. Nothing here measures, so a commit always makes the same choice."""

from typing import Literal, NamedTuple

import torch

from llm_kernels._backends import Backend, choose_backend
from llm_kernels.fp8 import _rules, _tables
from llm_kernels.fp8._configs import Config, CudaConfig
from llm_kernels.fp8._problems import Gemm, GemmLauncher, Gpu, Quantization, QuantizeLauncher, Shape

_OLDEST_WITH_FP8 = (8, 9)
_HOPPER = (9, 0)


class Choice(NamedTuple):
    config: Config
    source: Literal["table", "rule"]
    reason: str


def quantize_backend(backend: str | None, device: torch.device) -> str:
    _require_fp8(backend, device)
    return choose_backend(backend, device, ("cuda", "triton"))


def gemm_backend(backend: str | None, device: torch.device) -> str:
    _require_fp8(backend, device)
    fastest_first: tuple[Backend, ...] = ("cuda", "triton")
    if device.type == "cuda" and (gpu := Gpu.of(device)).capability != _HOPPER:
        if backend == "cuda":
            raise ValueError(
                f"backend 'cuda' of fp8_gemm needs compute capability 9.0, and {gpu}; "
                "use backend 'triton'"
            )
        fastest_first = ("triton",)
    return choose_backend(backend, device, fastest_first)


def _require_fp8(backend: str | None, device: torch.device) -> None:
    if backend == "torch" or device.type != "cuda":
        return
    if (gpu := Gpu.of(device)).capability < _OLDEST_WITH_FP8:
        raise ValueError(
            f"FP8 needs compute capability 8.9 or newer, and {gpu}; backend 'torch' emulates it"
        )


def choose(shape: Shape, fast_accum: bool, backend: str, gpu: Gpu) -> Choice:
    key = _tables.Key.of(backend, fast_accum, shape)
    table, name = _tables.committed(gpu.name), _tables.path_for(gpu.name).name
    if key in table:
        return Choice(table[key], "table", f"{name} lists {key}")
    config, rule = _rules.choose(shape, fast_accum, backend, gpu)
    missing = f"{name} lacks {key}" if table else f"{gpu.name} has no table"
    return Choice(config, "rule", f"{missing}; {rule}")


# The kernels are imported on first use: each backend needs a package that the other does not.


def gemm_launcher(problem: Gemm, config: Config) -> GemmLauncher:
    if isinstance(config, CudaConfig):
        from llm_kernels.fp8 import _cuda_gemm

        return _cuda_gemm.launcher(problem, config)
    from llm_kernels.fp8 import _triton_gemm

    return _triton_gemm.launcher(problem, config)


def quantize_launcher(problem: Quantization, backend: str) -> QuantizeLauncher:
    if backend == "cuda":
        from llm_kernels.fp8 import _cuda_quantize

        return _cuda_quantize.launcher(problem)
    from llm_kernels.fp8 import _triton_quantize

    return _triton_quantize.launcher(problem)
