"""The FP8 kernels compile to the instructions that they are meant to use. No GPU is needed."""

import pytest
import torch

from kernelwatch.worker.cuda.cubin import Cubin
from llm_kernels._nvrtc import compile_cubin, defines_of
from llm_kernels.fp8 import _cuda_gemm, _cuda_quantize
from llm_kernels.fp8._problems import Gemm, Quantization, Shape
from llm_kernels.fp8._tiles import even_tiles
from tests.llm_kernels.fp8.operands import CUDA_CONFIGS, H100, TRITON_CONFIGS
from tests.llm_kernels.offline import ELF, TRITON_TYPES, assert_waits_first, compile_triton

GPU = torch.device("cuda", 0)
# Scalar and vector access; several rows to a block, one, and a row too long for registers.
QUANTIZATIONS = [
    Quantization(4096, columns, columns, dtype, GPU)
    for columns, dtype in [
        (123, torch.float16),
        (128, torch.float32),
        (8192, torch.bfloat16),
        (65536, torch.bfloat16),
    ]
]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def test_the_cuda_gemm_compiles():
    for index, config in enumerate(CUDA_CONFIGS):
        assert config.obstacle(fast_accum=False) is None
        defines = _cuda_gemm.defines(config, n=4096, fast_accum=index % 2 == 0)
        cubin = compile_cubin(_cuda_gemm.SOURCE, "sm_90a", defines)
        assert cubin.startswith(ELF) and b"fp8_gemm" in cubin


@pytest.mark.parametrize("fast_accum", [True, False])
@pytest.mark.slow
def test_the_largest_tiles_that_the_cost_model_may_choose_do_not_spill(fast_accum):
    shapes = (Shape(m, n, 4096) for m in (300, 2000) for n in range(1024, 30000, 512))
    tiles = [tile for shape in shapes for tile in even_tiles(shape, fast_accum, H100)]
    for layout in {(t.block_m, t.turns) for t in tiles}:
        tile = max((t for t in tiles if (t.block_m, t.turns) == layout), key=lambda t: t.block_n)
        defines = _cuda_gemm.defines(tile, 4096, fast_accum)
        cubin = Cubin(compile_cubin(_cuda_gemm.SOURCE, "sm_90a", defines))
        assert cubin.stack_bytes("fp8_gemm") == 0, tile


@pytest.mark.parametrize("arch", ["sm_89", "sm_90a"])
def test_the_cuda_quantizer_compiles(arch):
    tilings = [_cuda_quantize.tiling(problem, 132) for problem in QUANTIZATIONS]
    cubins = {compile_cubin(_cuda_quantize.SOURCE, arch, defines_of(each)) for each in tilings}
    assert len(cubins) == len(QUANTIZATIONS) and all(cubin.startswith(ELF) for cubin in cubins)
    for tiles in tilings[2:] if arch == "sm_90a" else ():
        assert_waits_first(compile_cubin(_cuda_quantize.SOURCE, arch, defines_of(tiles)))


@pytest.mark.xdist_group("compiler")
@pytest.mark.parametrize("capability", [89, 90])
def test_the_triton_kernels_compile(compiler, capability):
    compiler.run(compile_triton_kernels, capability)


def compile_triton_kernels(capability):
    from llm_kernels.fp8 import _triton_gemm, _triton_quantize

    factors = {"x_scale": "fp32", "w_scale": "fp32", "bias": "bf16"}
    for config, fast_accum in zip(TRITON_CONFIGS[1:3], (False, True), strict=True):
        problem = Gemm(Shape(64, 4096, 4096), 4096, 4096, torch.bfloat16, fast_accum, GPU)
        out = "fp32" if config.split_k > 1 else "bf16"
        pointers = {"out": out, "xq": "fp8e4nv", "wq": "fp8e4nv", **factors}
        constants = _triton_gemm.constants(problem, config)
        options = {"num_warps": config.warps, "num_stages": config.stages}
        ptx = compile_triton(_triton_gemm.fp8_gemm, pointers, constants, capability, **options)
        assert "f32.e4m3.e4m3" in ptx and ("wgmma" in ptx) == (capability == 90)
        assert "cp.async.cg" in ptx, f"{config} lost its pipelined 16-byte loads"
    pointers = {"y": "bf16", "parts": "fp32", **factors}
    compile_triton(_triton_gemm.add_parts, pointers, {"PARTS": 3, "BLOCK": 512}, capability)

    for problem in QUANTIZATIONS:
        constants, warps = _triton_quantize.specialisation(problem, divmod(capability, 10))
        pointers = {"xq": "fp8e4nv", "scales": "fp32", "x": TRITON_TYPES[problem.dtype]}
        kernel, constants = _triton_quantize.quantize_rowwise, constants | {"bounds": None}
        ptx = compile_triton(kernel, pointers, constants, capability, num_warps=warps)
        assert "e4m3x2.f16x2" not in ptx, "it would round twice through fp16"
        assert problem.width == 1 or ".v4.b32" in ptx, f"{problem} lost its 16-byte accesses"
