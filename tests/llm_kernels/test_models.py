"""The layers and `patch`, on small `transformers` models with random weights."""

import copy
import pickle

import pytest
import torch
import transformers
from torch import nn

from llm_kernels import FP8Linear, RMSNorm, fused_linear_grpo_loss, patch
from tests.llm_kernels.grpo.reference import exact_loss, token_inputs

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


def compiled(model):
    torch.compiler.reset()
    return torch.compile(model, fullgraph=True, backend="aot_eager")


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
def test_outputs_gradients_and_keys_match(family, checkpointing, our_norms):
    model, theirs = model_of(family), model_of(family)
    parameters = list(model.parameters())
    names = patch(model)
    assert len(names) == NORMS[family] and patch(model) == []
    assert list(map(type, model.modules())) == list(map(type, theirs.modules()))
    assert list(model.state_dict()) == list(theirs.state_dict())
    assert all(a is b for a, b in zip(parameters, model.parameters(), strict=True))
    if checkpointing:
        model.gradient_checkpointing_enable()
    assert worst_error(step(model), step(theirs)) < 1e-5
    assert len(our_norms) >= len(names)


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
    assert worst_error(step(compiled(model)), step(model_of(family))) < 1e-5


def test_patched_layers_share_one_compiled_graph():
    first, second = layers = [nn.Sequential(model_of("llama").model.norm) for _ in range(2)]
    second[0].weight.data *= 2
    patch(nn.ModuleList(layers))
    torch.compiler.reset()
    run = torch.compile(lambda layer, x: layer(x), fullgraph=True, backend="eager")
    y = run(first, x := torch.ones(32, device=DEVICE))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert torch.equal(run(second, x), 2 * y)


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


@pytest.mark.parametrize("family", ["llama", "gemma2", "qwen3_next"])
def test_a_model_patched_on_the_meta_device_initialises_its_norms(family):
    experts = {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 8}
    with torch.device("meta"):
        config = transformers.AutoConfig.for_model(family, **SIZES, **experts)
        model = transformers.AutoModelForCausalLM.from_config(config)
    names = patch(model)
    model.to_empty(device=DEVICE).init_weights()
    for norm in map(model.get_submodule, names):
        ones = torch.ones_like(norm.weight)
        torch.testing.assert_close(norm(ones), ones, rtol=0, atol=1e-4)
    assert len(names) >= 3


def test_the_layer_initialises_itself_after_the_meta_device():
    norm = RMSNorm(8).to("meta").to_empty(device=DEVICE)
    norm.weight.data.fill_(torch.nan)
    norm.reset_parameters()
    assert (norm.weight == 1).all()


@pytest.mark.parametrize("make_copy", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_stays_patched(make_copy, our_norms):
    patch(model := model_of("gemma"))
    make_copy(model)(IDS)
    assert len(our_norms) == 3


def test_a_replica_for_data_parallel_uses_its_own_weight(our_norms):
    patch(norm := model_of("llama").model.norm)
    # As `torch.nn.parallel.replicate` makes one, which needs several GPUs.
    replica, x = norm._replicate_for_data_parallel(), torch.ones(32, device=DEVICE)
    replica.weight = 2 * norm.weight
    assert torch.equal(replica(x), 2 * norm(x)) and len(our_norms) == 2


def test_a_patched_model_is_saved_as_the_original(tmp_path):
    patch(model := model_of("gemma"))
    FP8Linear.from_linear(nn.Linear(8, 8))
    model.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).to(DEVICE)
    assert error(loaded(IDS).logits, model(IDS).logits) < 1e-5


def test_the_fused_loss_caps_the_logits_as_gemma_2_does():
    model, theirs = model_of("gemma2"), model_of("gemma2").double()
    theirs.config.final_logit_softcapping = 0.2
    inputs = token_inputs(logits := theirs(IDS).logits)
    truth = exact_loss(logits, **inputs, reduce=True)[0]
    hidden = model.model(IDS).last_hidden_state
    loss, _ = fused_linear_grpo_loss(hidden, model.lm_head.weight, **inputs, softcap=0.2)
    got = loss, *torch.autograd.grad(loss, list(model.parameters()))
    assert worst_error(got, (truth, *torch.autograd.grad(truth, list(theirs.parameters())))) < 1e-4


def test_the_layer_loads_a_hugging_face_norm():
    theirs, ours = model_of("llama").model.norm, RMSNorm(32, eps=1e-4).to(DEVICE)
    ours.load_state_dict(theirs.state_dict())
    x = torch.randn(3, 32, device=DEVICE) / 100
    torch.testing.assert_close(ours(x), theirs(x))


@needs_fp8
@pytest.mark.parametrize("is_compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_fp8_takes_the_projections_and_leaves_the_head(is_compiled):
    model, theirs = model_of("qwen2").eval(), model_of("qwen2")
    names = patch(model, fp8=True)
    assert sum(isinstance(model.get_submodule(name), FP8Linear) for name in names) == 7
    assert type(model.lm_head) is nn.Linear
    logits = (compiled(model) if is_compiled else model)(IDS).logits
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
    assert layer.weight.dtype == dtype and layer.to("meta").weight.is_meta


@needs_fp8
def test_the_fp8_layer_survives_a_cast_of_integers_too():
    layer, x = FP8Linear.from_linear(nn.Linear(16, 8, device=DEVICE)), torch.ones(16, device=DEVICE)
    assert torch.equal(layer(x), layer.type(torch.float16)(x))


@needs_fp8
@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_the_fp8_layer_quantises_the_weight_that_it_loads(dtype, assign):
    torch.manual_seed(0)
    old, new = (nn.Linear(48, 24, True, DEVICE, dtype) for _ in range(2))
    expected, x = FP8Linear.from_linear(new), torch.randn(5, 48, device=DEVICE)
    assert error(expected(x), new(x.to(dtype))) < 0.05
    stale = FP8Linear.from_linear(old).state_dict()
    for state in (new.state_dict(), stale | new.state_dict(), expected.state_dict()):
        layer, keys = FP8Linear.from_linear(old), list(state)
        layer.load_state_dict(state, assign=assign)
        assert torch.equal(layer(x), expected(x)) and list(state) == keys


@needs_fp8
def test_the_fp8_layer_names_what_it_cannot_load():
    layer = FP8Linear.from_linear(nn.Linear(16, 8, device=DEVICE))
    state = layer.state_dict()
    assert {name: each.dtype for name, each in state.items()} == {
        "weight": torch.float8_e4m3fn,
        "weight_scale": torch.float32,
        "bias": torch.float32,
    }
    with pytest.raises(ValueError, match="has no weight_scale"):
        layer.load_state_dict({"weight": state["weight"]}, strict=False)
    with pytest.raises(ValueError, match="cast it back"):
        layer.load_state_dict({name: each.bfloat16() for name, each in state.items()})
    with pytest.raises(RuntimeError, match="size mismatch for weight"):
        layer.load_state_dict(nn.Linear(32, 8).state_dict())
    assert set(layer.load_state_dict({}, strict=False).missing_keys) == set(state)


@needs_fp8
def test_an_fp8_model_loads_the_original_checkpoint():
    model, theirs = model_of("qwen2"), model_of("qwen2")
    for parameter in model.parameters():
        parameter.data *= 3
    patch(model, fp8=True)
    model.load_state_dict(theirs.state_dict())
    assert 0 < error(model(IDS).logits, theirs(IDS).logits) < 0.06


@needs_fp8
@pytest.mark.parametrize("part", ["", "model.layers.0.mlp"])
def test_saving_an_fp8_model_is_refused_before_anything_is_written(part, tmp_path):
    model = model_of("llama")
    patch(model.get_submodule(part), fp8=True)
    for each in (model, copy.deepcopy(model)):
        with pytest.raises(RuntimeError, match="has FP8Linear layers"):
            each.save_pretrained(tmp_path)
    assert not list(tmp_path.iterdir())


class ReadsItsWeights(nn.Module):
    def __init__(self):
        super().__init__()
        self.up_proj, self.down_proj = nn.Linear(32, 48), nn.Linear(48, 16)

    def forward(self, x):
        up = self.up_proj(x.to(self.up_proj.weight.device, self.up_proj.weight.dtype))
        return nn.functional.linear(up, self.down_proj.weight[:8])


@needs_fp8
@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_model_may_read_the_weight_of_an_fp8_layer(is_compiled):
    torch.manual_seed(0)
    model, x = ReadsItsWeights().to(DEVICE, torch.bfloat16), torch.randn(5, 32) * 1000
    truth = copy.deepcopy(model).double()(x)
    assert len(patch(model, fp8=True)) == 2
    y = (compiled(model) if is_compiled else model)(x)
    assert y.dtype == torch.bfloat16 and error(y, truth) < 0.06


@needs_fp8
@pytest.mark.parametrize(
    "write",
    [
        lambda weight: weight.add_(1),
        lambda weight: weight.data.copy_(1),
        lambda weight: weight.T[0].zero_(),
        lambda weight: weight.chunk(2)[0].zero_(),
        lambda weight: torch.neg(weight.clone(), out=weight),
        lambda weight: setattr(weight, "data", weight + 1),
    ],
)
def test_a_write_to_the_weight_of_an_fp8_layer_is_not_lost_silently(write):
    with pytest.raises(RuntimeError, match="read-only"):
        write(FP8Linear.from_linear(nn.Linear(16, 8, device=DEVICE)).weight)
