"""The layers and `patch`, on small `transformers` models with random weights."""

import copy

import pytest
import torch
import transformers
from torch import nn

from llm_kernels import FP8Linear, RMSNorm, patch

# One worker imports transformers for all of them.
pytestmark = pytest.mark.xdist_group("models")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SIZES = {
    "vocab_size": 64,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "rms_norm_eps": 1e-4,
    "use_cache": False,
}
NORMS = {
    "llama": 3,
    "mistral": 3,
    "qwen2": 3,
    "qwen3": 5,
    "gemma": 3,
    "gemma2": 5,
    "gemma3_text": 7,
}
IDS = (torch.arange(14, device=DEVICE).view(2, 7) * 5) % 64
needs_fp8 = pytest.mark.skipif(
    DEVICE == "cuda" and torch.cuda.get_device_capability() < (8, 9), reason="needs FP8"
)


def model_of(family):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        if "norm" in name:
            parameter.data += torch.randn_like(parameter) / 4
    return model.to(DEVICE).train()


def step(model, autocast=False):
    """The logits, and then the gradient of each parameter."""
    with torch.autocast(DEVICE, torch.bfloat16, enabled=autocast):
        logits = model(IDS).logits
    nn.functional.cross_entropy(logits.flatten(0, 1).float(), IDS.flatten()).backward()
    return [logits, *(each.grad for each in model.parameters())]


def error(got, truth):
    return float(((got.double() - truth.double()).norm() / truth.double().norm()).detach())


def worst_error(got, truth):
    return max(error(*pair) for pair in zip(got, truth, strict=True))


@pytest.mark.parametrize("family", NORMS)
@pytest.mark.parametrize("checkpointing", [False, True])
def test_outputs_gradients_and_keys_match(family, checkpointing):
    model, theirs = model_of(family), model_of(family)
    parameters = list(model.parameters())
    names = patch(model)
    assert len(names) == NORMS[family] and patch(model) == []
    assert all(isinstance(model.get_submodule(name), RMSNorm) for name in names)
    assert list(model.state_dict()) == list(theirs.state_dict())
    assert all(a is b for a, b in zip(parameters, model.parameters(), strict=True))
    if checkpointing:
        model.gradient_checkpointing_enable()
    assert worst_error(step(model), step(theirs)) < 1e-5


@pytest.mark.parametrize("family", ["qwen3", "gemma3_text"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_under_autocast_it_is_as_exact_as_the_original(family, dtype):
    theirs = model_of(family).to(dtype)
    model, truth = copy.deepcopy(theirs), step(copy.deepcopy(theirs).float())
    patch(model)
    got, expected = step(model, autocast=True), step(theirs, autocast=True)
    assert [each.dtype for each in got] == [each.dtype for each in expected]
    assert worst_error(got, truth) < 2 * worst_error(expected, truth)


@pytest.mark.parametrize("family", ["qwen3", "gemma"])
@pytest.mark.slow
def test_a_patched_model_compiles_as_one_graph(family):
    model = model_of(family)
    patch(model)
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert worst_error(step(compiled), step(model_of(family))) < 1e-5


def test_gemmas_small_weights_are_not_lost_in_bf16():
    norm = model_of("gemma").model.norm.bfloat16()
    norm.weight.data.fill_(0.003)
    x = torch.randn(64, 32, device=DEVICE).bfloat16()
    theirs = norm(x)
    assert patch(norm) == [""]
    assert (norm(x) == theirs).float().mean() > 0.99


def test_what_it_does_not_know_is_left_alone_and_hooks_stay():
    llama = type(model_of("llama").model.norm)

    class Doubled(llama):
        def forward(self, x):
            return 2 * super().forward(x)

    lookalike = type("LlamaRMSNorm", (Doubled,), {"__module__": llama.__module__})
    taken, hooked, seen = llama(8), llama(8), []
    taken.forward = lambda x: x
    hooked.register_forward_hook(lambda *_: seen.append(1))
    model = nn.Sequential(Doubled(8), lookalike(8), taken, nn.LayerNorm(8), nn.Linear(8, 8), hooked)
    state = torch.get_rng_state()
    assert patch(model, fp8=True) == ["5"]
    assert torch.equal(state, torch.get_rng_state())
    model(torch.ones(8))
    assert seen == [1]
    with pytest.raises(TypeError, match="model must be a torch"):
        patch("meta-llama/Llama-3-8B")


def test_a_model_can_be_patched_before_its_weights_are_loaded():
    with torch.device("meta"):
        config = transformers.AutoConfig.for_model("llama", **SIZES)
        assert len(patch(transformers.AutoModelForCausalLM.from_config(config), fp8=True)) == 3


def test_the_layer_loads_a_hugging_face_norm():
    theirs, ours = model_of("llama").model.norm, RMSNorm(32, eps=1e-4).to(DEVICE)
    ours.load_state_dict(theirs.state_dict())
    x = torch.randn(3, 32, device=DEVICE) / 100
    torch.testing.assert_close(ours(x), theirs(x))


@needs_fp8
def test_fp8_takes_the_projections_and_leaves_the_head():
    model, theirs = model_of("qwen2").eval(), model_of("qwen2")
    names = patch(model, fp8=True)
    assert sum(isinstance(model.get_submodule(name), FP8Linear) for name in names) == 7
    assert type(model.lm_head) is nn.Linear
    torch.compiler.reset()
    for each in (model, torch.compile(model, fullgraph=True, backend="aot_eager")):
        logits = each(IDS).logits
        assert 0 < error(logits, theirs(IDS).logits) < 0.06
        with pytest.raises(RuntimeError, match="FP8Linear is for inference"):
            logits.sum().backward()


@needs_fp8
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_the_fp8_layer_keeps_the_dtype_and_survives_a_cast(dtype, bias):
    torch.manual_seed(0)
    linear, x = nn.Linear(123, 37, bias, DEVICE), torch.randn(2, 5, 123, device=DEVICE)
    layer = FP8Linear.from_linear(linear)
    before = copy.deepcopy(layer.state_dict())
    y = layer.to(dtype)(x.to(dtype))
    assert y.dtype == dtype and error(y, linear(x)) < 0.05
    for name, kept in layer.state_dict().items():
        assert kept.dtype == before[name].dtype and torch.equal(kept.float(), before[name].float())
    assert layer.to("meta").weight.is_meta
