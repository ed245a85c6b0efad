"""Has another library's norm run `rms_norm`. The module keeps its class, which models test for."""

from typing import Any

from torch import Tensor, nn

from llm_kernels.rmsnorm import rms_norm


def take_over(module: nn.Module, eps: float, adds_one: bool) -> "_Methods":
    """`adds_one` is for norms that scale by `1 + weight`, as Gemma's do."""
    ours = _Methods(module, eps, adds_one)
    kept = {name: value for name, value in vars(module).items() if not is_ligers(value)}
    module.__dict__ = _Attributes(
        kept, forward=ours.forward, _replicate_for_data_parallel=ours.replicate
    )
    return ours


def is_ligers(value: object) -> bool:
    """Whether it is a method that Liger's patch has bound to a module."""
    function = getattr(value, "__func__", None)
    return str(getattr(function, "__module__", "")).startswith("liger_kernel.")


class _Attributes(dict[str, Any]):
    """Liger's patch writes its methods straight into `__dict__`. A later one leaves ours there."""

    def __setitem__(self, name: str, value: Any) -> None:
        if not is_ligers(value):
            super().__setitem__(name, value)


class _Methods:
    """Pickle would turn a method that is bound to the module back into that of its class.

    For any callable but a method, torch.compile would compile each layer anew.
    """

    def __init__(self, module: nn.Module, eps: float, adds_one: bool) -> None:
        self.module, self.eps, self.adds_one = module, eps, adds_one

    def forward(self, hidden_states: Tensor) -> Tensor:
        weight: Any = self.module.weight
        if self.adds_one:
            # In 16 bits this sum would lose the weight.
            weight = weight.float() + 1
        elif weight.dtype != hidden_states.dtype:
            weight = weight.float()
        return rms_norm(hidden_states, weight, self.eps)

    def replicate(self) -> nn.Module:
        """A replica for `nn.DataParallel` would otherwise use this module's weight."""
        replica: nn.Module = type(self.module)._replicate_for_data_parallel(self.module)
        take_over(replica, self.eps, self.adds_one)
        return replica

    def __reduce__(self) -> tuple[Any, ...]:
        """Takes over the new module too, when this one is deep-copied or unpickled."""
        return take_over, (self.module, self.eps, self.adds_one)
