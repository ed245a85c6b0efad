"""Times one launch as the graph timer would: back to back, each on inputs that are not in L2."""

import math
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kernelwatch.worker import turns

Arguments = tuple[Sequence[Any], Mapping[str, Any]]

_L2_MULTIPLE, _MOST_COPIES, _MOST_OF_FREE_MEMORY = 16, 64, 0.25
_FEWEST_LAUNCHES, _LONGEST_BATCH_SECONDS = 4, 0.008


class Stopwatch:
    """It works on copies of the arguments, so tuning leaves the call's own as they were."""

    def __init__(self, copies: list[Arguments]) -> None:
        from kernelwatch.worker.cuda import spans

        self.copies, self._flush = copies, spans.l2_flusher()

    @classmethod
    def of(cls, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> "Stopwatch | None":
        """Returns None where only the tuner's own timer will do."""
        torch: Any = sys.modules.get("torch")
        if torch is None or torch.version.hip or not torch.cuda.is_initialized():
            return None
        # A kernel that works across ranks needs its own buffers.
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return None
        from kernelwatch.worker.cuda.rotation import l2_bytes

        def is_copied(each: Any) -> bool:
            return type(each) in (torch.Tensor, torch.nn.Parameter) and each.is_cuda

        given = filter(is_copied, [*arguments, *keywords.values()])
        storages = {s.data_ptr(): s for s in (each.untyped_storage() for each in given)}
        size = sum(each.nbytes() for each in storages.values())
        fitting = size and int(_MOST_OF_FREE_MEMORY * torch.cuda.mem_get_info()[0] / size)
        if not fitting:
            return None

        def copy() -> Arguments:
            clones = {address: each.clone() for address, each in storages.items()}

            def moved(each: Any) -> Any:
                if not is_copied(each):
                    return each
                place = clones[each.untyped_storage().data_ptr()], each.storage_offset()
                return each.detach().new_empty(0).set_(*place, each.shape, each.stride())

            return [moved(each) for each in arguments], {k: moved(v) for k, v in keywords.items()}

        count = min(math.ceil(_L2_MULTIPLE * l2_bytes() / size), _MOST_COPIES, fitting)
        return cls([copy() for _ in range(count)])

    @turns.alone()
    def seconds(self, launches: Sequence[Callable[[], Any]]) -> float:
        """Takes a launch for each copy."""
        from kernelwatch.worker.cuda import spans

        estimate = spans.span_seconds(launches[0])
        most = max(int(_LONGEST_BATCH_SECONDS / estimate), 1)
        batch = (list(launches) * math.ceil(_FEWEST_LAUNCHES / len(launches)))[-most:]

        def launch_all() -> None:
            for launch in batch:
                launch()

        started = time.perf_counter()
        launch_all()
        host_seconds = time.perf_counter() - started
        self._flush()
        # The host queues the whole batch meanwhile, and the power drawn so far drains away.
        spans.hold_stream(2 * host_seconds + 3 * estimate * len(batch))
        return spans.span_seconds(launch_all) / len(batch)
