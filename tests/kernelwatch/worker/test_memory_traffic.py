import subprocess
from pathlib import Path

import triton

from kernelwatch.worker.cuda.memory_traffic import READ_ALL


def test_the_flush_compiles_to_a_load_that_is_not_dropped(tmp_path):
    tools = Path(triton.__file__).parent / "backends/nvidia/bin"
    (tmp_path / "flush.ptx").write_bytes(READ_ALL)
    subprocess.run([tools / "ptxas", "-arch=sm_90", "flush.ptx"], cwd=tmp_path, check=True)
    assert b"LDG.E.128" in subprocess.check_output([tools / "nvdisasm", tmp_path / "elf.o"])
