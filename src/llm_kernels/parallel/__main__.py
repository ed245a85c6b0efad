"""torchrun --nproc-per-node N -m llm_kernels.parallel {inference,training} [--json FILE]"""

import sys

import torch.distributed as dist

from llm_kernels.parallel import _options, _run_inference, _run_training
from llm_kernels.parallel._report import Report
from llm_kernels.parallel._world import join

_WORKLOADS = {"inference": _run_inference.run, "training": _run_training.run}


def main() -> int:
    """1 if a result was wrong, 2 if the arguments were."""
    args = _options.parser().parse_args()
    report, all_correct = None, True
    try:
        world = join(args.device)
        _options.fill_defaults(args, on_gpu=world.device.type == "cuda")
        if world.rank == 0:
            report = Report(args.workload, world, args.json)
        for result in _WORKLOADS[args.workload](args, world):
            all_correct &= result["correct"]
            if report:
                report.add(result)
    except (ValueError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    finally:
        if report:
            report.show()
    # Once a rank exits with an error torchrun kills the others, and rank 0 may still be printing.
    dist.barrier()
    dist.destroy_process_group()
    return 0 if all_correct else 1


if __name__ == "__main__":
    sys.exit(main())
