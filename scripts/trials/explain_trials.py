"""Plants five faults in the CUDA RMSNorm, and checks on a GPU that `explain` names each."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from scratch_clone import KERNEL, REGISTER_CAP, Clone, before_launch

CASE = "rmsnorm.Tokens.time_forward('cuda', {}, 1024)"
LOAD = "    values[slot] = packed(load_row(x + access));"
NARROW_LOAD = """    for (int word = 0; word < kWords; ++word)
      values[slot].words[word] = __ldcs((const unsigned*)(x + access) + word);"""
SUM = "  const float scale = row_scale(sum, arguments.eps);\n  // Otherwise"
STRIDED = """  __shared__ volatile float staged[32 * 33];
  for (int turn = 0; turn < 4; ++turn) {
    staged[lane % 32 * 32 + lane / 32] = sum;
    sum = staged[lane % 32 * 32 + lane / 32];
  }
"""
ATOMIC = "  if (lane % 32 == 0) atomicOr((unsigned*)arguments.weight, zero);\n"
# Whether the case has a residual, the edit, and the words that name it.
PLANTS = {
    "spill": (True, REGISTER_CAP, "now spills"),
    "narrower load": (False, (KERNEL, LOAD, NARROW_LOAD), "loads from global memory are narrower"),
    "bank conflict": (False, (KERNEL, SUM, STRIDED + SUM), "32-way bank conflict"),
    "added atomic": (False, (KERNEL, SUM, ATOMIC + SUM), "1 atomic instruction where it had none"),
    "extra launch": (False, before_launch("y.zero_()"), "The extra launch is"),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plants", nargs="*", default=list(PLANTS), help=", ".join(PLANTS))
    parser.add_argument("--counters", action="store_true", help="pass it on to explain")
    args, missed = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as scratch:
        clone, report = Clone(Path(scratch, "clone"), {}), Path(scratch, "explain.json")
        for name in args.plants:
            residual, edit, words = PLANTS[name]
            sides = clone.base, clone.branch(name, edit)
            options = ["--bench", CASE.format(residual), "--json", str(report)]
            options += ["--counters"] * args.counters
            done, seconds = clone.python("-m", "kernelwatch", "explain", *sides, *options)
            summary = [] if done.returncode else json.loads(report.read_text())["summary"]
            is_named = words in " ".join(summary[:1])
            missed += not is_named
            print(done.stdout or done.stderr)
            print(f"{name}: {'named' if is_named else 'MISSED'} in {seconds:.1f} s\n", flush=True)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
