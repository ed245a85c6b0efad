"""A wrong argument is named, and nothing is written."""

import pytest
import torch

from llm_kernels import fused_add_rms_norm, rms_norm

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def ones(*shape, dtype=torch.float16, device=DEVICE):
    return torch.ones(shape, dtype=dtype, device=device)


MISTAKES = [
    ({"x": ones(2, 8, dtype=torch.float64)}, TypeError, "x has dtype torch.float64"),
    ({"x": ones(2, 8, dtype=torch.int32)}, TypeError, "x has dtype torch.int32"),
    ({"x": [1.0]}, TypeError, "x must be a tensor, got list"),
    ({"x": ones()}, ValueError, r"x has shape \(\)"),
    ({"weight": None}, TypeError, "weight must be a tensor"),
    ({"weight": ones(8, dtype=torch.bfloat16)}, TypeError, "weight has dtype torch.bfloat16"),
    ({"weight": ones(9)}, ValueError, r"weight has shape \(9,\)"),
    ({"weight": ones(1, 8)}, ValueError, r"weight has shape \(1, 8\)"),
    ({"weight": ones(8, device="meta")}, ValueError, "weight is on device meta"),
    ({"residual": ones(1, 8)}, ValueError, r"residual has shape \(1, 8\)"),
    ({"residual": ones(2, 8, dtype=torch.bfloat16)}, TypeError, "residual has dtype"),
    ({"residual": ones(2, 8, device="meta")}, ValueError, "residual is on device meta"),
    ({"eps": -1.0}, ValueError, "eps must be finite"),
    ({"eps": float("nan")}, ValueError, "eps must be finite"),
    ({"eps": "1e-6"}, TypeError, "eps must be a number"),
    ({"eps": [1e-6]}, TypeError, "eps must be a number"),
    ({"backend": "cutlass"}, ValueError, "backend must be .* got 'cutlass'"),
]


@pytest.mark.parametrize("backend", [None, "torch", "triton"])
@pytest.mark.parametrize(("mistake", "error", "message"), MISTAKES, ids=[m[2] for m in MISTAKES])
def test_a_mistake_is_named(backend, mistake, error, message):
    good = {"x": ones(2, 8), "residual": ones(2, 8), "weight": ones(8), "backend": backend}
    # A correct call first: its plan must not be taken for the wrong one.
    fused_add_rms_norm(ones(2, 8), ones(2, 8), ones(8), backend=backend)
    rms_norm(ones(2, 8), ones(8), backend=backend)
    with pytest.raises(error, match=message):
        fused_add_rms_norm(**good | mistake)
    assert (good["x"] == 1).all() and (good.pop("residual") == 1).all()
    if "residual" not in mistake:
        with pytest.raises(error, match=message):
            rms_norm(**good | mistake)


@pytest.mark.parametrize("backend", [None, "triton"])
def test_in_place_arguments_must_not_overlap(backend):
    buffer, other, weight = ones(3, 8), ones(2, 8), ones(8)
    for arguments, message in [
        ((buffer, buffer, weight), "x and residual share memory"),
        ((buffer[:2], buffer[1:], weight), "x and residual share memory"),
        ((other, buffer[:2], buffer[1]), "residual and weight share memory"),
        ((buffer[:2], other, buffer[0]), "x and weight share memory"),
        ((other, buffer[:1].expand(2, 8), weight), "elements of residual share memory"),
    ]:
        with pytest.raises(ValueError, match=message):
            fused_add_rms_norm(*arguments, backend=backend)
    assert (buffer == 1).all() and (other == 1).all()


@pytest.mark.parametrize("rows", [2, 0])
def test_a_named_backend_never_falls_back(monkeypatch, rows):
    x, weight = ones(rows, 24, device="cpu"), ones(24, device="cpu")
    with pytest.raises(ValueError, match="backend 'cuda' cannot run on device cpu"):
        rms_norm(x, weight, backend="cuda")
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    with pytest.raises(ValueError, match="TRITON_INTERPRET=1"):
        rms_norm(x, weight, 0.125, backend="triton")
