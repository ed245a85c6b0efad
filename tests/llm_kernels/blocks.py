"""Each public function and layer inside a small model, whose twin in float64 is plain PyTorch."""

import copy

import torch
from torch import nn
from transformers.models.gemma.modeling_gemma import GemmaRMSNorm
from transformers.models.llama.modeling_llama import LlamaRMSNorm

import llm_kernels
from tests.llm_kernels.grpo.reference import exact_loss, token_inputs
from tests.llm_kernels.test_rmsnorm import EPS, exact

SEQUENCES, LENGTH, WIDTH = 2, 3, 16


class Block(nn.Module):
    """Maps `[SEQUENCES, LENGTH, WIDTH]` to a loss. A subclass gives `ours` and `plain`."""

    is_twin = False

    def __init__(self, **options):
        super().__init__()
        self.before, self.options = nn.Linear(WIDTH, WIDTH), options

    def forward(self, x):
        return (self.plain if self.is_twin else self.ours)(self.before(x))

    def twin(self):
        twin = copy.deepcopy(self).double()
        twin.is_twin = True
        return twin


def summary(y):
    return (y.to(torch.promote_types(y.dtype, torch.float32)) + 0.5).sin().mean() + 1


class Norm(Block):
    def __init__(self, **options):
        super().__init__(**options)
        self.weight = nn.Parameter(torch.rand(WIDTH) + 0.5)

    def ours(self, x):
        return summary(llm_kernels.rms_norm(x, self.weight, EPS, **self.options))

    def plain(self, x):
        return summary(exact(x, self.weight))


class FusedNorm(Norm):
    def ours(self, x):
        y, total = llm_kernels.fused_add_rms_norm(x.tanh(), x, self.weight, EPS, **self.options)
        return summary(y * total)

    def plain(self, x):
        total = x.tanh() + x
        return summary(exact(total, self.weight) * total)


class NormLayer(Block):
    def __init__(self, kind):
        super().__init__()
        self.norm, self.offset = kind(WIDTH, EPS), int(kind is GemmaRMSNorm)
        nn.init.uniform_(self.norm.weight, 0.5, 1.5)
        assert len(llm_kernels.patch(self)) == (kind is not llm_kernels.RMSNorm)

    def ours(self, x):
        return summary(self.norm(x))

    def plain(self, x):
        return summary(exact(x, self.norm.weight + self.offset))


class Loss(Block):
    """With a z-loss, which saves the same logits for its own backward pass."""

    def __init__(self, **options):
        super().__init__(**options)
        for name, value in token_inputs(torch.randn(SEQUENCES, LENGTH - 1, WIDTH)).items():
            self.register_buffer(name, value)

    def inputs(self):
        return dict(self.named_buffers(recurse=False)) | self.options

    def ours(self, logits):
        z_loss = logits.logsumexp(-1).square().mean()
        return z_loss / 8 + llm_kernels.grpo_loss(logits, **self.inputs(), reduce=True)[0]

    def plain(self, logits):
        return logits.logsumexp(-1).square().mean() / 8 + self.exact(logits[:, :-1])

    def exact(self, logits):
        ours_alone = "inplace", "grad_scale", "backend"
        inputs = {name: value for name, value in self.inputs().items() if name not in ours_alone}
        return exact_loss(logits, **inputs, reduce=True)[0]


class FusedLoss(Loss):
    def __init__(self, **options):
        super().__init__(**options)
        self.weight = nn.Parameter(torch.randn(WIDTH, WIDTH) / 2)

    def ours(self, x):
        return llm_kernels.fused_linear_grpo_loss(x[:, :-1], self.weight, **self.inputs())[0]

    def plain(self, x):
        return self.exact(x[:, :-1] @ self.weight.T)


class FP8Layer(Block):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(WIDTH, WIDTH).requires_grad_(False)
        self.layer = llm_kernels.FP8Linear.from_linear(self.linear)

    def ours(self, x):
        return summary(self.layer(x))

    def plain(self, x):
        return summary(self.linear(x))


class FP8Functions(FP8Layer):
    def ours(self, x):
        quantized = [llm_kernels.quantize_rowwise(each) for each in (x, self.linear.weight)]
        (xq, x_scale), (wq, w_scale) = quantized
        return summary(llm_kernels.fp8_gemm(xq, wq, x_scale, w_scale, self.linear.bias))


class QuantizedNorm(FP8Layer):
    def __init__(self, has_residual, **options):
        super().__init__()
        self.has_residual, self.options = has_residual, options
        self.weight = nn.Parameter(torch.rand(WIDTH) + 0.5)

    def ours(self, x):
        residual = x.tanh() if self.has_residual else None
        xq, scale, *total = llm_kernels.rms_norm_quantize(
            x, self.weight, EPS, residual=residual, **self.options
        )
        wq, w_scale = self.layer.weight_bits.view(xq.dtype), self.layer.weight_scale
        return summary(sum(total, llm_kernels.fp8_gemm(xq, wq, scale, w_scale, self.layer.bias)))

    def plain(self, x):
        total = [x + x.tanh()] * self.has_residual
        return summary(sum(total, self.linear(exact([x, *total][-1], self.weight))))


NORMS = {
    "rms_norm": lambda backend: Norm(backend=backend),
    "fused_add_rms_norm": lambda backend: FusedNorm(backend=backend),
    "RMSNorm": lambda _: NormLayer(llm_kernels.RMSNorm),
    "patched Llama": lambda _: NormLayer(LlamaRMSNorm),
    "patched Gemma": lambda _: NormLayer(GemmaRMSNorm),
}
LOSSES = {
    "grpo_loss": lambda _: Loss(),
    "grpo_loss in one pass": lambda _: Loss(grad_scale=1.0),
    "fused_linear_grpo_loss": lambda _: FusedLoss(),
    "fused_linear_grpo_loss, capped": lambda _: FusedLoss(
        softcap=2.0, importance_sampling_level="sequence", use_bias_correction_kl="token"
    ),
}
FP8 = {
    "FP8Linear": lambda _: FP8Layer(),
    "fp8_gemm": lambda _: FP8Functions(),
    "rms_norm_quantize": lambda backend: QuantizedNorm(False, backend=backend),
    "rms_norm_quantize with a residual": lambda backend: QuantizedNorm(True, backend=backend),
}


def block(name, device, seed=0):
    """The norms' functions name a kernel, which on a CPU runs in Triton's interpreter."""
    torch.manual_seed(seed)
    is_interpreted = torch.device(device).type == "cpu" and not torch.cuda.is_available()
    return (NORMS | LOSSES | FP8)[name]("triton" if is_interpreted else None).to(device)


def batch(device, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(SEQUENCES, LENGTH, WIDTH, generator=generator).to(device)


def step(model, x, run=None):
    """The loss, and its gradients in the input and the parameters."""
    x = x.clone().requires_grad_()
    loss = (run or model)(x)
    loss.backward()
    return [loss, x.grad, *(each.grad for each in model.parameters())]


def assert_near(got, truth, tolerance=2e-5):
    for ours, theirs in zip(got, truth, strict=True):
        assert ours.shape == theirs.shape and theirs.dtype == torch.float64
        assert (ours.double() - theirs).norm() < tolerance * theirs.norm()
