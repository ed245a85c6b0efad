"""Which calls become cases, and whether a case makes the same call again."""

import subprocess
import sys
import threading
from importlib import _bootstrap

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from kernelwatch.worker.recording.watcher import leave_large_imports_unwatched


def test_only_outermost_calls_count_and_equal_ones_are_one_case(kit, record):
    def program():
        for rows in (4, 4, 4, 8):
            kit.twice(torch.randn(rows, 3))
        kit.scale(torch.randn(2), 3.0)
        kit.scale(torch.randn(2), 4.0)
        with pytest.raises(ValueError, match="no"):
            kit.refuse(torch.ones(1))

    found = record(program)
    assert found.counts == [("kit.scale", 1), ("kit.scale", 1), ("kit.twice", 1), ("kit.twice", 3)]
    assert record(program, functions=["scale"]).counts[-2:] == [("kit.scale", 2), ("kit.scale", 6)]


def test_layout_aliasing_and_modes_come_back(kit, record):
    fused = torch.randn(6, 40).bfloat16()
    q, k, far = fused[:, 3:19], fused[:, 19:].t(), torch.randn(5, 1).expand(5, 7)
    weight = torch.nn.Parameter(torch.randn(3))

    def program():
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
            kit.spy(q, [k, far], q, weight, 1.5, "mean", kind=torch.int8, shape=(2, 3))

    record(program).run()
    (((q2, (k2, far2), again, weight2, *plain), keywords, *modes),) = kit.calls
    for old, new in (q, q2), (k, k2), (far, far2), (weight, weight2):
        facts = [(t.shape, t.stride(), t.dtype, t.requires_grad, type(t)) for t in (old, new)]
        assert facts[0] == facts[1]
    assert again is q2
    assert (k2.data_ptr() - q2.data_ptr(), q2.storage_offset()) == (32, 3)
    assert (plain, keywords) == ([1.5, "mean"], {"kind": torch.int8, "shape": (2, 3)})
    assert modes == [False, True]


def test_floats_keep_their_scale_and_sign(kit, record):
    given = [torch.randn(4096) * 0.03, -torch.rand(4096) * 100, torch.zeros(8)]
    given.append((torch.randn(4096) * 300).clamp(-448, 448).to(torch.float8_e4m3fn))
    found = record(lambda: kit.spy(*given))
    found.run()
    first = kit.calls[0][0]
    for old, new in zip(given, first, strict=True):
        old, new = old.float(), new.float()
        assert new.norm().item() == pytest.approx(old.norm().item(), rel=0.45)
        assert (new.max() > 0) == (old.max() > 0)
    found.run()
    assert torch.equal(first[0], kit.calls[0][0][0])


def test_an_autograd_function_has_its_backward_pass(kit, record):
    def program():
        x = torch.randn(4, 8, requires_grad=True)
        (kit.Square.apply(x, 2).sum() + kit.Square.apply(x, 2).sum()).backward()
        kit.Square.apply(x, 2)

    found = record(program)
    assert found.counts == [("kit.Square", 1), ("kit.Square", 2)]
    (name,) = (name for name in found.cases if "_backward_" in name)
    instance, (_, (gradient,)) = found.run(name)
    assert instance.recorded_calls == 2
    assert kit.calls[0][0][0].stride() == (0, 0)
    assert torch.equal(gradient, 2 * instance.x)


def test_only_the_outputs_that_were_used_get_a_gradient(kit, record):
    a, b = (torch.randn(3, requires_grad=True) for _ in range(2))
    _, (_, gradients) = record(lambda: kit.pair(a, b)[0].sum().backward()).run()
    assert [each is None for each in gradients] == [False, True]


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoints_second_forward_pass_counts(kit, record, reentrant):
    def block(x):
        return kit.Square.apply(kit.Square.apply(x, 2), 2)

    x = torch.randn(4, requires_grad=True)
    found = record(lambda: checkpoint(block, x, use_reentrant=reentrant).sum().backward())
    backward = sum(len(case.costs) for name, case in found.cases.items() if "backward" in name)
    assert (sum(count for _, count in found.counts), backward) == (4, 2)


def test_a_module_is_made_by_its_constructor_and_then_set_as_it_was(kit, record):
    def program():
        layer = kit.Layer(8, eps=0.5).double().eval()
        layer.eps = 0.25
        layer(torch.randn(2, 8).double()).sum().backward()

    found = record(program)
    assert found.counts == [("kit.Layer", 1)]
    instance, (_, gradients) = found.run()
    assert (instance.module.eps, instance.module.training) == (0.25, False)
    assert [(each.shape, each.dtype) for each in gradients] == [
        ((8, 8), torch.float64),
        ((8,), torch.float64),
    ]


def test_operators_decorators_and_long_lines(kit, record, tmp_path):
    def program():
        x = torch.randn(4, 4)
        kit.negate(x), torch.ops.other.negate(x), torch.ops.aten.neg(x)
        kit.decorated(x.t(), 3)
        kit.spy({"mean": x}, cu_seqlens=torch.arange(0, 9000, 100))

    found = record(program)
    assert found.counts == [("kit.decorated", 1), ("kit.spy", 1), ("other.negate", 2)]
    results = {case.function: found.run(name) for name, case in found.cases.items()}
    assert not results["kit.decorated"][0].x.is_contiguous()
    assert torch.equal(-results["other.negate"][0].x, results["other.negate"][1])
    (table,), keywords, *_ = kit.calls[0]
    assert (table["mean"].shape, keywords["cu_seqlens"][-1]) == ((4, 4), 8900)
    (tmp_path / "recorded.py").write_text(found.text)
    subprocess.run([sys.executable, "-m", "ruff", "check", "--isolated", tmp_path], check=True)


def test_a_call_that_cannot_be_rebuilt_is_named_and_looked_into(kit, record):
    def program():
        y = kit.with_model(torch.nn.Linear(2, 2), torch.randn(2)).sum()
        y.backward(retain_graph=True)
        y.backward()

    found = record(program)
    assert found.counts == [("kit.scale", 1)]
    assert list(found.refusals) == [
        ("kit.with_model", "model needs Linear, which the packages do not export"),
        ("the backward pass of kit.scale", "a case has only one backward pass"),
    ]


def test_calls_on_other_threads_count_even_while_one_is_being_measured(kit, record):
    def program():
        done, started = threading.Event(), threading.Event()
        thread = threading.Thread(target=kit.wait, args=(torch.ones(1), done, started))
        thread.start()
        started.wait()
        kit.scale(torch.ones(1))
        done.set()
        thread.join()
        kit.scale(torch.ones(1))

    found = record(program)
    assert [[cost.is_known for cost in case.costs] for case in found.cases.values()] == [
        [False, True]
    ]
    assert [function for function, _ in found.refusals] == ["kit.wait"]


@pytest.mark.slow
def test_a_compiled_model_runs_and_shows_its_operators(kit, record):
    compiled = torch.compile(lambda x: kit.negate(x.sin()) + 1, backend="aot_eager", fullgraph=True)
    found = record(lambda: [compiled(torch.ones(3)) for _ in range(3)])
    assert found.counts == [("other.negate", 3)]
    assert ("torch.compile", "only custom operators can be seen in it") in found.refusals


def test_a_llama_under_our_patch(record):
    import llm_kernels

    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=99, num_hidden_layers=2, **sizes)
    llm_kernels.patch(model := transformers.LlamaForCausalLM(config))
    ids = torch.randint(99, (1, 5))
    found = record(lambda: model(ids, labels=ids).loss.backward(), ["llm_kernels"])
    assert found.counts == [("llm_kernels.rms_norm", 5)]
    assert [each.shape for each in found.run()[1][1]] == [(1, 5, 32), (32,)]


def test_a_list_or_an_object_that_a_module_got_later_is_not_passed_over(kit, record):
    def program():
        layers = [kit.Layer(2) for _ in range(3)]
        layers[0].modes.append(True)
        layers[1].cache = object()
        for layer in layers:
            layer(torch.ones(2))

    found = record(program)
    assert ("kit.Layer", "cache is of the type object") in found.refusals
    names = [name for name in found.cases if name.startswith("Layer")]
    assert [found.run(name)[0].module.modes for name in names] == [[True], []]


def test_kernels_that_the_program_launches_itself_are_named(kit, record, monkeypatch):
    monkeypatch.setattr(torch._C._nn.gelu, "__module__", "kit._C")
    scope = {"__name__": "triton.runtime.jit"}
    exec("class JITFunction:\n    def run(self, x): x * 2", scope)
    (kernel := scope["JITFunction"]()).fn = kit.scale

    def program():
        for _ in range(2):
            kernel.run(torch._C._nn.gelu(torch.ones(2)))
        kit.twice(torch.ones(2))

    found = record(program)
    counts = {function: len(each.costs) for (function, _), each in found.refusals.items()}
    assert counts == {"kit._C.gelu": 2, "kit.scale": 2} and found.counts == [("kit.twice", 1)]


def test_the_watch_pauses_while_a_slow_library_is_imported(kit, record, tmp_path, monkeypatch):
    (tmp_path / "diffusers.py").write_text("import sys\nWATCHER = sys.getprofile()")
    monkeypatch.syspath_prepend(tmp_path)
    # So that it is put back afterwards.
    monkeypatch.setattr(_bootstrap, "_load_unlocked", _bootstrap._load_unlocked)
    leave_large_imports_unwatched()
    found = record(lambda: (__import__("diffusers"), kit.scale(torch.ones(2))))
    assert sys.modules.pop("diffusers").WATCHER is None and found.counts == [("kit.scale", 1)]
