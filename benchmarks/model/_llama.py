"""The seeded models and their tokens."""

from typing import Any

import torch
from torch import Tensor

from .._common import device, import_peer, require_gpu

_KEYS = (
    *("hidden_size", "intermediate_size", "num_hidden_layers"),
    *("num_attention_heads", "num_key_value_heads", "vocab_size"),
)
_SIZES = {"toy": (64, 128, 2, 2, 1, 256), "Llama-3.2-1B": (2048, 8192, 16, 32, 8, 128256)}
_SEQUENCES, _LENGTHS = 8, {"toy": 16, "Llama-3.2-1B": 512}


def require(provider: str, model: str) -> None:
    if model != "toy":
        require_gpu("a model this large")
    elif torch.cuda.is_available():
        raise NotImplementedError("the toy model is timed only where there is no GPU")
    if provider == "liger":
        require_gpu("Liger")


def unpatched(model: str) -> Any:
    transformers = import_peer("transformers")
    sizes = dict(zip(_KEYS, _SIZES[model], strict=True))
    torch.manual_seed(0)
    with device():
        llama = transformers.LlamaForCausalLM(
            transformers.LlamaConfig(**sizes, tie_word_embeddings=True)
        )
    for name, weight in llama.named_parameters():
        if name.endswith("norm.weight"):
            # They start as ones, which would hide a norm that ignores them.
            torch.nn.init.uniform_(weight, 0.5, 1.5)
    return llama.bfloat16()


def provided(provider: str, model: str) -> Any:
    llama = unpatched(model)
    if provider == "liger":
        import_peer("liger_kernel.transformers").apply_liger_kernel_to_llama(model=llama)
    elif provider != "unpatched":
        from llm_kernels import patch

        if not patch(llama, fp8=provider.endswith("fp8")):
            raise AssertionError("patch swapped nothing")
    return llama


def tokens(model: str) -> Tensor:
    shape, generator = (_SEQUENCES, _LENGTHS[model]), torch.Generator().manual_seed(1)
    return torch.randint(_SIZES[model][-1], shape, generator=generator).to(device())
