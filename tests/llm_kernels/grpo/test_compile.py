"""The kernels compile for Ampere and Hopper, and only once. No GPU is needed for that."""

from types import SimpleNamespace

import pytest
import torch

from llm_kernels import grpo_loss
from llm_kernels._nvrtc import compile_cubin
from llm_kernels.grpo import _cuda
from tests.llm_kernels.grpo.reference import random_logits, token_inputs
from tests.llm_kernels.offline import ELF, TARGETS, target_of

FASTEST = {"grad_scale": 1.0, "inplace": "forward"}


@pytest.mark.xdist_group("compiler")
@pytest.mark.parametrize(("capability", "arch"), TARGETS)
def test_kernels_compile_and_new_values_compile_nothing(compiler, capability, arch):
    assert compiler.run(compile_triton_kernels, capability) == {arch}


@pytest.mark.parametrize(("capability", "arch"), TARGETS)
@pytest.mark.parametrize(
    ("dtype", "vocabulary", "in_step", "family"),
    [
        (torch.bfloat16, 128256, True, "clip"),
        (torch.float16, 1001, False, "cispo"),
        (torch.float32, 1000003, True, "sapo"),
    ],
)
def test_the_cuda_kernel_compiles(
    capability, arch, dtype, vocabulary, in_step, family, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    tiles = _cuda.tiling(dtype, vocabulary, in_step, 164 * 1024, has_clusters=capability >= 90)
    cubin = compile_cubin(_cuda.SOURCE, arch, tiles.defines(family, bias_correction=in_step))
    assert cubin.startswith(ELF) and b"grpo_one_pass_held" in cubin


def compile_instead_of_launching(capability):
    """Returns the compiled kernels so far, by Triton's own key."""
    import triton
    from triton.backends.compiler import GPUTarget

    from llm_kernels.grpo import _objective, _triton

    compiled = {}
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
        )
    )

    def warm_up(kernel, programs, *arguments, **constants):
        binary = kernel.warmup(*arguments, grid=(programs,), **constants)
        compiled[binary.hash] = binary

    _triton._launch, _objective._kernels = warm_up, lambda *_: _triton
    return compiled


def step(shape=(2, 5, 1001), dtype=torch.bfloat16, inputs=None, **options):
    logits = random_logits(shape, dtype, "cpu").requires_grad_()
    inputs = token_inputs(logits[:, :-1]) | (inputs or {})
    grpo_loss(logits, **inputs, reduce=True, **options)[0].backward()


def compile_triton_kernels(capability):
    """Returns the targets that they were compiled for."""
    compiled = compile_instead_of_launching(capability)
    for path in ({}, FASTEST):
        step(**path)
        known = len(compiled)
        step((1, 2, 1001), temperature=1, beta=0, eps_low=0.1, eps_high=1, delta=2, **path)
        step((16, 17, 1001), beta=1, num_items_in_batch=16, vllm_is_ratio=torch.ones(16), **path)
        step((3, 1500, 1001), inputs={"old_logp": None, "completion_mask": None}, **path)
        assert len(compiled) == known
    step(dtype=torch.float16, loss_type="cispo", grad_scale=1.0, use_bias_correction_kl=True)
    step(dtype=torch.float32, loss_type="sapo", **FASTEST)
    step(loss_type="vespo")
    step(importance_sampling_level="sequence", use_bias_correction_kl="token")
    capped = _cuda.capped(logits := torch.ones(64, 64).bfloat16(), 30.0)
    _cuda.differentiate_cap(logits, capped, 30.0, logits)
    _cuda.scaled(torch.ones(64, 64), torch.ones(()), torch.bfloat16)
    assert len(compiled) > known

    for binary in compiled.values():
        ptx = binary.asm["ptx"]
        assert binary.asm["cubin"].startswith(ELF)
        if binary.name != "grpo_token_losses":
            assert ".v4.b32" in ptx, f"{binary.name} lost its 16-byte accesses"
    return {target_of(binary.asm["ptx"]) for binary in compiled.values()}
