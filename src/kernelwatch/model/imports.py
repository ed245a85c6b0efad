"""What workers and their fork server say about the libraries that it preloads unasked."""

from collections.abc import Collection
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Imports:
    modules: list[str]  # in the order in which their imports began
    origins: dict[str, str | None]  # the file of each of their top-level packages
    variables: list[str]  # of the environment, which the benchmarks set

    def joined(self, later: "Imports") -> "Imports":
        return Imports(
            list(dict.fromkeys([*self.modules, *later.modules])),
            later.origins | self.origins,
            sorted({*self.variables, *later.variables}),
        )

    def without(self, packages: Collection[str]) -> "Imports":
        kept = [name for name in self.modules if name.partition(".")[0] not in packages]
        return replace(self, modules=kept)


@dataclass(frozen=True)
class Refusal:
    package: str
    reason: str
