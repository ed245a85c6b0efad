"""Whatever PyTorch does to a model, each function and layer is right or says why it cannot be."""

import copy
import functools
import io
import pickle

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

from llm_kernels import rms_norm
from tests.llm_kernels.blocks import FP8, LOSSES, NORMS, Loss, assert_near, batch, block, step
from tests.llm_kernels.test_models import needs_fp8
from tests.llm_kernels.test_rmsnorm import DEVICE, EPS, every_backend, exact, normal

pytestmark = pytest.mark.xdist_group("models")

INFERENCE = [pytest.param(name, marks=needs_fp8) for name in FP8]
FP8_ERROR = 0.01
NO_GRADIENT = "is for inference, and has no gradient"


def saved_and_loaded(model, name):
    file, fresh = io.BytesIO(), block(name, DEVICE, seed=1).to("meta")
    torch.save(model.state_dict(), file)
    file.seek(0)
    fresh.to_empty(device=DEVICE).load_state_dict(torch.load(file))
    return fresh


def assigned(model, name):
    fresh = block(name, DEVICE, seed=1).to("meta")
    fresh.load_state_dict(copy.deepcopy(model.state_dict()), assign=True)
    return fresh


COPIES = {
    "deep copy": lambda model, _: copy.deepcopy(model),
    "pickle": lambda model, _: pickle.loads(pickle.dumps(model)),
    "saved, and loaded after to_empty": saved_and_loaded,
    "assigned to a model on the meta device": assigned,
}


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, **{"backend": "aot_eager", **options})


def checkpointed(model, reentrant):
    return functools.partial(checkpoint, model, use_reentrant=reentrant)


def per_sample_gradients(model, x):
    parameters = dict(model.named_parameters())
    gradient = func.grad(lambda *given: func.functional_call(model, *given))
    return func.vmap(gradient, (None, 0))(parameters, torch.stack([x, x.cos()])).values()


def ensemble(model, x):
    """Only the parameters after the first layer have a batch."""
    last = {n: torch.stack([p, p / 2]) for n, p in model.named_parameters() if "before" not in n}
    if not last:
        return [func.vmap(model)(torch.stack([x, x.cos()]))]
    return [func.vmap(lambda parameters: func.functional_call(model, parameters, x))(last)]


def dual(model, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(model(forward_ad.make_dual(x, x.cos())))


def gradients_of_a_batch_of_upstreams(model, x):
    loss = model(x := x.clone().requires_grad_())
    return func.vmap(lambda each: torch.autograd.grad(loss, x, each))(loss.new_tensor([1, -2]))


def tangent_of_a_tangent(model, x):
    return func.jvp(lambda x: func.jvp(model, (x,), (x.detach().cos(),))[1], (x,), (x.sin(),))


TRANSFORMS = {
    "vmap of grad": per_sample_gradients,
    "grad of vmap": lambda model, x: [func.grad(lambda x: func.vmap(model)(x).sum())(x[None])],
    "vmap of parameters": ensemble,
    "jvp": lambda model, x: func.jvp(model, (x,), (x.cos(),)),
    "jvp of grad": lambda model, x: func.jvp(func.grad(model), (x,), (x.cos(),)),
    "jvp of jvp": tangent_of_a_tangent,
    "dual": dual,
    "dual without autograd": torch.no_grad()(dual),
}


@pytest.mark.parametrize("name", NORMS | LOSSES)
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(name, reentrant):
    model, x = block(name, DEVICE), batch(DEVICE)
    truth = step(model.twin(), x.double())
    assert_near(step(model, x, checkpointed(model, reentrant)), truth)


@pytest.mark.parametrize("path", [{"inplace": True}, {"inplace": "forward", "grad_scale": 1.0}])
@pytest.mark.parametrize("guard", ["checkpoint", "hooks", "reentrant checkpoint"])
def test_logits_are_overwritten_only_where_autograd_would_notice(path, guard):
    model, x = Loss(**path).to(DEVICE), batch(DEVICE)
    truth = step(model.twin(), x.double())
    if guard == "checkpoint":
        assert_near(step(model, x, checkpointed(model, reentrant=False)), truth)
    elif guard == "hooks":
        with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda each: each):
            assert_near(step(model, x), truth)
    else:
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            step(model, x, checkpointed(model, reentrant=True))


@pytest.mark.parametrize("name", INFERENCE)
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_keeps_fp8_right_and_without_a_gradient(name, reentrant):
    model, x = block(name, DEVICE), batch(DEVICE).requires_grad_()
    loss = checkpointed(model, reentrant)(x)
    assert_near([loss], [model.twin()(x.double())], FP8_ERROR)
    with pytest.raises(RuntimeError, match=NO_GRADIENT):
        loss.backward()


@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=list(TRANSFORMS))
def test_norms_under_transforms(name, transform):
    model, x = block(name, DEVICE), batch(DEVICE)
    assert_near(transform(model, x), transform(model.twin(), x.double()))


@pytest.mark.parametrize("name", [*LOSSES, *INFERENCE])
@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=list(TRANSFORMS))
def test_the_others_refuse_transforms(name, transform):
    with pytest.raises(NotImplementedError, match=r"neither torch\.func nor forward-mode AD"):
        transform(block(name, DEVICE), batch(DEVICE))


@pytest.mark.parametrize("name", ["rms_norm", "grpo_loss", "fused_linear_grpo_loss"])
def test_a_transform_of_the_backward_pass_alone(name):
    model, x, run = block(name, DEVICE), batch(DEVICE), gradients_of_a_batch_of_upstreams
    if name in NORMS:
        assert_near(run(model, x), run(model.twin(), x.double()))
    else:
        with pytest.raises(NotImplementedError, match=r"neither torch\.func"):
            run(model, x)


@every_backend
def test_a_tangent_of_the_weight_alone(backend):
    x, weight = normal(3, 16), normal(16, seed=1)
    with forward_ad.dual_level():
        y = rms_norm(x, forward_ad.make_dual(weight, weight.cos()), EPS, backend=backend)
        assert_near([forward_ad.unpack_dual(y).tangent], [exact(x, weight.cos())], 1e-3)


@pytest.mark.parametrize("name", [*LOSSES, *INFERENCE])
def test_the_others_refuse_a_second_derivative(name):
    x = batch(DEVICE).requires_grad_()
    with pytest.raises(RuntimeError, match=f"has no second derivative|{NO_GRADIENT}"):
        torch.autograd.grad(block(name, DEVICE)(x), x, create_graph=True)


def slow_but(quick, names):
    return [pytest.param(each, marks=() if each in quick else pytest.mark.slow) for each in names]


@pytest.mark.parametrize("name", slow_but({"patched Llama"}, NORMS | LOSSES))
def test_compiling_with_checkpointing(name):
    model, x = block(name, DEVICE), batch(DEVICE)
    truth = step(model.twin(), x.double())
    run = compiled(lambda x: checkpoint(model, x, use_reentrant=False), fullgraph=name in NORMS)
    assert_near(step(model, x, run), truth)


@needs_fp8
@pytest.mark.parametrize("name", slow_but({"rms_norm_quantize with a residual"}, FP8))
def test_compiling_keeps_fp8_right_and_without_a_gradient(name):
    model, x = block(name, DEVICE), batch(DEVICE)
    loss = compiled(model, fullgraph=True)(x)
    assert_near([loss], [model.twin()(x.double())], FP8_ERROR)
    with pytest.raises(RuntimeError, match=NO_GRADIENT):
        loss.backward()


@pytest.mark.parametrize("transform", slow_but({"jvp"}, ["jvp", "dual", "vmap of grad"]))
@pytest.mark.parametrize("name", slow_but({"rms_norm"}, ["rms_norm", "patched Gemma"]))
def test_compiling_a_transform_of_a_norm(name, transform):
    model, x, run = block(name, DEVICE).requires_grad_(False), batch(DEVICE), TRANSFORMS[transform]
    got = compiled(lambda x: list(run(model, x)))(x)
    assert_near(got, run(model.twin(), x.double()))


@pytest.mark.slow
@pytest.mark.parametrize("transform", ["jvp", "dual"])
@pytest.mark.parametrize("name", ["grpo_loss", "fused_linear_grpo_loss", *INFERENCE])
def test_compiling_does_not_hide_a_refused_transform(name, transform):
    model = block(name, DEVICE).requires_grad_(False)
    with pytest.raises(NotImplementedError, match=r"neither torch\.func"):
        compiled(lambda x: TRANSFORMS[transform](model, x))(batch(DEVICE))


@pytest.mark.parametrize("name", NORMS | LOSSES)
def test_autocast(name):
    model, x = block(name, DEVICE), batch(DEVICE)
    truth = step(model.twin(), x.double())
    assert_near(step(model, x, torch.autocast(DEVICE, torch.bfloat16)(model.forward)), truth, 0.03)


@pytest.mark.parametrize("name", INFERENCE)
@pytest.mark.parametrize("wrap", [torch.autocast(DEVICE, torch.bfloat16), torch.inference_mode()])
def test_fp8_under_autocast_and_in_inference_mode(name, wrap):
    model, x = block(name, DEVICE), batch(DEVICE)
    assert_near([wrap(model.forward)(x)], [model.twin()(x.double())], FP8_ERROR)


@pytest.mark.parametrize("name", [*NORMS, *LOSSES, *INFERENCE])
@pytest.mark.parametrize("make_copy", COPIES.values(), ids=list(COPIES))
def test_a_copy_has_weights_of_its_own(name, make_copy):
    model, x = block(name, DEVICE), batch(DEVICE)
    twin, loss, other = model.twin(), model(x), make_copy(model, name)
    for tensor in model.state_dict().values():
        tensor.zero_()
    assert other(x) == loss
    if name in FP8:
        assert_near([loss], [twin(x.double())], FP8_ERROR)
    else:
        assert_near(step(other, x), step(twin, x.double()))


@pytest.mark.parametrize("name", [*NORMS, *LOSSES, *FP8])
def test_the_meta_device_gives_shapes(name):
    model, x = block(name, "meta"), batch("meta")
    got = [model(x)] if name in FP8 else step(model, x)
    shapes = [(), x.shape, *(each.shape for each in model.parameters())]
    assert [each.shape for each in got] == shapes[: len(got)] and got[-1].is_meta
