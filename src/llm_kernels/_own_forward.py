"""Gives another library's module a `forward` of ours. It keeps its class, which models test for."""

from typing import Any, Self

from torch import nn


class OwnForward:
    """A subclass defines `forward`. Making one installs it on the module.

    Pickle would turn a method that is bound to the module back into that of its class. For any
    callable but a method, torch.compile would compile each layer anew.
    """

    forward: Any

    def __init__(self, module: nn.Module, *settings: Any) -> None:
        self.module, self.settings = module, settings
        vars(module).update(forward=self.forward, _replicate_for_data_parallel=self.replicate)

    def replicate(self) -> nn.Module:
        """A replica for `nn.DataParallel` would otherwise use this module's weights."""
        replica: nn.Module = type(self.module)._replicate_for_data_parallel(self.module)
        type(self)(replica, *self.settings)
        return replica

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        """Installs itself on the new module too, when this one is deep-copied or unpickled."""
        return type(self), (self.module, *self.settings)
