"""An FP8 model quantises each activation once, and no projection ever reads a stale copy.

The oracle is the same model with its projections swapped one by one, each quantising for itself.
"""

import contextlib
import copy
import functools
import pickle
import threading
from collections import Counter

import pytest
import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from transformers.models.llama.modeling_llama import LlamaAttention, LlamaDecoderLayer, LlamaMLP

from llm_kernels import FP8Linear, patch
from llm_kernels._sharing import writes_in_place
from tests.llm_kernels.test_models import DEVICE, IDS, NORMS, compiled, model_of, needs_fp8
from tests.llm_kernels.test_routing import Watch

pytestmark = [pytest.mark.xdist_group("models"), needs_fp8]

# The two norms before projections, and the inputs of o_proj and down_proj.
ONCE_EACH = {"rms_norm_and_quantize": 2, "quantize_rowwise": 2}


def with_oracle(family="llama"):
    model, oracle = model_of(family).eval(), model_of(family).eval()
    patch(oracle)
    for name in patch(model, fp8=True):
        if name.endswith("_proj"):
            oracle.set_submodule(name, FP8Linear.from_linear(oracle.get_submodule(name)))
    return model, oracle


def quantisers(names):
    ours = (name.rpartition(":")[2] for name in names if name.startswith("llm_kernels"))
    return Counter(name for name in ours if "quantize" in name)


def launches(model, **options):
    with Watch() as watch:
        model(IDS, **options)
    return quantisers(watch.seen)


@pytest.mark.parametrize("family", NORMS)
@torch.no_grad()
def test_each_activation_is_quantised_once(family):
    model, oracle = with_oracle(family)
    assert torch.equal(model(IDS).logits, oracle(IDS).logits)
    assert launches(model) == ONCE_EACH and launches(oracle) == {"quantize_rowwise": 7}


def test_it_is_once_too_without_our_norm_or_where_a_gradient_is_recorded():
    assert launches(with_oracle()[0]) == {"quantize_rowwise": 4}
    with torch.inference_mode():
        model, oracle = with_oracle("granite")
        assert torch.equal(model(IDS).logits, oracle(IDS).logits)
        assert launches(model) == {"quantize_rowwise": 4}


@torch.no_grad()
def test_copies_a_second_patch_and_transformers_own_hooks_keep_the_sharing():
    patch(model := model_of("llama").eval())
    patch(model, fp8=True)
    assert patch(model, fp8=True) == []
    copies = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    expected = model(IDS).logits
    assert launches(model, output_hidden_states=True) == ONCE_EACH
    for tensor in model.state_dict().values():
        tensor.zero_()
    for other in copies:
        assert launches(other) == ONCE_EACH and torch.equal(other(IDS).logits, expected)


def spoil(x):
    """Without a trace in the version counter."""
    x.data[..., ::2] *= -3


class SpoilsItsInput(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        y = self.inner(x)
        spoil(x)
        return y


def spoiling(forward):
    @functools.wraps(forward)
    def wrapper(*arguments, **options):
        spoil(options.get("hidden_states", arguments[-1] if arguments else None))
        return forward(*arguments, **options)

    return wrapper


def replace(owner, name, wrap, stack):
    monkeypatch = stack.enter_context(pytest.MonkeyPatch.context())
    monkeypatch.setattr(owner, name, wrap(getattr(owner, name)))


def only_on(module, hook):
    return lambda called, *rest: hook(called, *rest) if called is module else None


def spoil_input(module, arguments, *output):
    spoil(arguments[0])


EDITS = {
    "a hook after the norm": lambda layer, _: layer.input_layernorm.register_forward_hook(
        lambda module, arguments, y: spoil(y)
    ),
    "a hook before the MLP": lambda layer, _: layer.mlp.register_forward_pre_hook(spoil_input),
    "a hook after q": lambda layer, _: layer.self_attn.q_proj.register_forward_hook(spoil_input),
    "a global hook": lambda layer, stack: stack.enter_context(
        register_module_forward_hook(only_on(layer.self_attn.k_proj, spoil_input))
    ),
    "a global hook before": lambda layer, stack: stack.enter_context(
        register_module_forward_pre_hook(only_on(layer.mlp.up_proj, spoil_input))
    ),
    "an adapter": lambda layer, stack: replace(layer.mlp, "gate_proj", SpoilsItsInput, stack),
    "a forward on the instance": lambda layer, stack: replace(
        layer.mlp, "forward", spoiling, stack
    ),
    "a forward on the class": lambda _, stack: replace(LlamaAttention, "forward", spoiling, stack),
    "a module that works in place": lambda layer, stack: replace(
        layer, "input_layernorm", lambda norm: nn.Sequential(norm, nn.ReLU(inplace=True)), stack
    ),
}


def edited_logits(model, edit, run=lambda model: model):
    with contextlib.ExitStack() as stack:
        EDITS[edit](model.model.layers[0], stack)
        return run(model)(IDS).logits


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_in_place_reaches_the_projections(edit, mode):
    model, oracle = with_oracle()
    with mode():
        before, expected = model(IDS).logits, edited_logits(oracle, edit)
        assert torch.equal(edited_logits(model, edit), expected)
        assert not torch.equal(before, expected)


@torch.no_grad()
def test_compiled_it_quantises_once():
    model, oracle = with_oracle()
    mlp, seen = model.model.layers[0].mlp, []
    # As Liger's patch binds its own.
    vars(mlp)["forward"] = LlamaMLP.forward.__get__(mlp)

    def note_operators(graph, inputs):
        targets = [node.target for node in graph.graph.nodes]
        seen.extend(each.name() for each in targets if isinstance(each, torch._ops.OpOverload))
        return graph

    torch.compiler.reset()
    logits = torch.compile(model, fullgraph=True, backend=note_operators)(IDS).logits
    assert quantisers(seen) == ONCE_EACH and torch.equal(logits, oracle(IDS).logits)


@pytest.mark.slow
@pytest.mark.parametrize("edit", [each for each in EDITS if "global" not in each])
@torch.no_grad()
def test_compiled_an_edit_reaches_the_projections(edit, monkeypatch):
    # torch.compile itself loses an edit through `.data`.
    monkeypatch.setitem(globals(), "spoil", lambda x: (x[..., ::2].mul_(-3), None)[1])
    model, oracle = with_oracle()
    torch.testing.assert_close(edited_logits(model, edit, compiled), edited_logits(oracle, edit))


@pytest.mark.parametrize("ending", ["returns", "is interrupted", "runs on another thread"])
@torch.inference_mode()
def test_nothing_is_shared_outside_a_layers_call(ending, monkeypatch):
    model, oracle = with_oracle()
    found = []

    @torch.inference_mode()
    def by_hand(model):
        layer = model.model.layers[0]
        y = layer.input_layernorm(model.model.embed_tokens(IDS))
        spoil(y)
        found.append(layer.self_attn.q_proj(y))

    def rotary(q, k, *rest):
        if ending == "is interrupted":
            raise KeyboardInterrupt
        if ending == "runs on another thread":
            (other := threading.Thread(target=by_hand, args=(model,))).start()
            other.join()
        return q, k

    monkeypatch.setattr(f"{LlamaAttention.__module__}.apply_rotary_pos_emb", rotary)
    with contextlib.suppress(KeyboardInterrupt):
        model(IDS)
    by_hand(model)
    by_hand(oracle)
    assert all(torch.equal(each, found[-1]) for each in found)


def test_a_forward_that_may_write_in_place_is_recognised():
    def adds(self, x):
        x += 1

    def assigns(self, x):
        x[:1] = 0

    forwards = adds, assigns, lambda _, x: x.mul_(2), lambda _, x: torch.neg(x, out=x)
    assert all(writes_in_place(type("M", (nn.Module,), {"forward": f})()) for f in forwards)
    layer = model_of("llama").model.layers[0]
    assert type(layer) is LlamaDecoderLayer and not any(map(writes_in_place, layer.modules()))


@torch.no_grad()
def test_a_layer_whose_own_code_writes_in_place_shares_nothing(monkeypatch):
    def forward(self, x):
        gate = self.gate_proj(x)
        x *= 2
        return self.down_proj(gate * self.up_proj(x))

    as_theirs = type(forward)(forward.__code__, LlamaMLP.forward.__globals__)
    monkeypatch.setattr(LlamaMLP, "forward", as_theirs)
    model, oracle = with_oracle()
    assert torch.equal(model(IDS).logits, oracle(IDS).logits)


@pytest.mark.gpu
@torch.no_grad()
def test_a_cuda_graph_quantises_each_new_input():
    model, oracle = (each.model for each in with_oracle())
    x = torch.randn(2, 7, 32, device=DEVICE)
    rotation = model.rotary_emb(x, torch.arange(7, device=DEVICE)[None])
    model.layers[0](x, position_embeddings=rotation)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = model.layers[0](x, position_embeddings=rotation)
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert torch.equal(y, oracle.layers[0](x, position_embeddings=rotation))
