import warnings

import pytest
import torch


@pytest.fixture(
    params=["torch", "triton", pytest.param(None, marks=pytest.mark.gpu)], scope="module"
)
def backend(request):
    """Returns a name and a device. Without a GPU, Triton runs in its interpreter.

    On a GPU, None takes the CUDA kernel wherever that applies.
    """
    return request.param, "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def quiet_interpreter():
    # numpy warns of the infinities that a GPU computes silently in branches that are not taken.
    warnings.filterwarnings("ignore", category=RuntimeWarning, module="triton")
