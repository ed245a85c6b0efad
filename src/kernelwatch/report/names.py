"""How cases are named in output, and matched by `--bench`."""

from collections.abc import Sequence


def case_name(benchmark: str, params: Sequence[str]) -> str:
    return f"{benchmark}({', '.join(params)})" if params else benchmark
