"""The kinds of edit. Each changes a project at one kernel, or at the benchmark of that kernel."""

import random
from collections.abc import Callable
from dataclasses import dataclass

from .project import KEYS, LAST, Bench, Kernel, Name, Project

Change = Callable[[Project, str, random.Random], None]


@dataclass(frozen=True)
class Edit:
    apply: Change
    prepare: Change | None  # gives the first commit what the edit works on
    needs_workers: bool


EDITS: dict[str, Edit] = {}


def edit_of(prepare: Change | None, needs_workers: bool = False) -> Callable[[Change], Change]:
    def register(function: Change) -> Change:
        EDITS[function.__name__] = Edit(function, prepare, needs_workers)
        return function

    return register


edit = edit_of(None)


def name_in(project: Project, key: str, chance: random.Random) -> Name:
    bench = project.benches[key]
    return Name(key, bench.name, chance.choice([None, *bench.sizes]), chance.random() < 0.5)


@edit
def kernel_slower(project: Project, key: str, chance: random.Random) -> None:
    project.kernels[key].cost *= 2


@edit
def kernel_faster(project: Project, key: str, chance: random.Random) -> None:
    project.kernels[key].cost /= 2


@edit
def kernel_wrong(project: Project, key: str, chance: random.Random) -> None:
    project.kernels[key].is_right = False


@edit
def kernel_renamed(project: Project, key: str, chance: random.Random) -> None:
    project.kernels[key].function += "_renamed"
    if chance.random() < 0.8:
        project.benches[key].function = project.kernels[key].function


@edit
def signature_changed(project: Project, key: str, chance: random.Random) -> None:
    project.kernels[key].arguments += 1
    if chance.random() < 0.8:
        project.benches[key].arguments = project.kernels[key].arguments


@edit
def import_added(project: Project, key: str, chance: random.Random) -> None:
    project.helpers.append(f"helper_{chance.randrange(10**9)}")
    project.benches[key].imports.append(project.helpers[-1])


@edit
def benchmark_edited(project: Project, key: str, chance: random.Random) -> None:
    project.benches[key].scale *= 4


@edit
def benchmark_sabotaged(project: Project, key: str, chance: random.Random) -> None:
    project.benches[key].sabotage = chance.choice(["skip", "raise"])


@edit
def benchmark_renamed(project: Project, key: str, chance: random.Random) -> None:
    old, new = project.benches[key].name, f"{project.benches[key].name}New"
    project.benches[key].name = new
    if chance.random() < 0.6:
        project.renamed[f"{key}.{old}"] = f"{key}.{new}"


@edit
def benchmark_added(project: Project, key: str, chance: random.Random) -> None:
    new = f"{key}_{chance.randrange(10**9)}"
    project.kernels[new] = Kernel(f"{new}_kernel", 8.0, is_right=chance.random() < 0.7)
    project.benches[new] = Bench(new.title(), f"{new}_kernel")


@edit
def folder_moved(project: Project, key: str, chance: random.Random) -> None:
    project.folder = f"perf/{project.folder}"


@edit
def size_added(project: Project, key: str, chance: random.Random) -> None:
    project.benches[key].sizes.insert(0, max(project.benches[key].sizes) + 1)


@edit
def size_dropped(project: Project, key: str, chance: random.Random) -> None:
    if len(sizes := project.benches[key].sizes) > 1:
        sizes.pop(chance.randrange(len(sizes)))


@edit
def sizes_reordered(project: Project, key: str, chance: random.Random) -> None:
    project.benches[key].sizes.reverse()


@edit
def threshold_raised(project: Project, key: str, chance: random.Random) -> None:
    project.benches[key].threshold = 50


@edit
def quarantined(project: Project, key: str, chance: random.Random) -> None:
    project.quarantine.append(rf"^{key}\.")


@edit
def accepted(project: Project, key: str, chance: random.Random) -> None:
    project.accepted.append(key)


@edit
def slower_and_a_name_accepted(project: Project, key: str, chance: random.Random) -> None:
    for each in chance.choice([[key], KEYS]):
        project.kernels[each].cost *= 2
    project.accepted_names.append(name_in(project, key, chance))


@edit
def name_accepted(project: Project, key: str, chance: random.Random) -> None:
    project.accepted_names.append(name_in(project, key, chance))


@edit
def slightly_slower_and_a_threshold_set(project: Project, key: str, chance: random.Random) -> None:
    project.kernels[chance.choice(KEYS)].cost *= 1.04
    project.thresholds[name_in(project, key, chance)] = chance.choice([0.01, 0.01, 50])


@edit
def pin_raised(project: Project, key: str, chance: random.Random) -> None:
    project.pin += 1
    if chance.random() < 0.6:
        project.broken_by_pin.append(key)


def scale(project: Project, key: str, place: str, chance: random.Random) -> None:
    factors = project.kernels[key].factors
    factors[place] = factors.get(place, 1.0) * chance.choice([2, 2, 2, 0.5])


@edit
def file_outside_the_package(project: Project, key: str, chance: random.Random) -> None:
    scale(project, key, "csrc", chance)


@edit
def sibling_package(project: Project, key: str, chance: random.Random) -> None:
    scale(project, key, "sibling", chance)


@edit
def benchmarks_data(project: Project, key: str, chance: random.Random) -> None:
    scale(project, key, "data", chance)


def a_submodule(project: Project, key: str, chance: random.Random) -> None:
    """Otherwise the edit adds it."""
    if chance.random() < 0.7:
        project.kernels[key].factors["vendor"] = 1.0


@edit_of(a_submodule)
def submodule(project: Project, key: str, chance: random.Random) -> None:
    scale(project, key, "vendor", chance)


@edit
def prose(project: Project, key: str, chance: random.Random) -> None:
    name = chance.choice(["README.md", "LICENSE", f"docs/{key}.rst", f"csrc/{key}.md"])
    project.prose[name] = project.prose.get(name, 0) + 1


@edit
def picture(project: Project, key: str, chance: random.Random) -> None:
    name = chance.choice(["logo.svg", f"docs/{key}.png"])
    project.prose[name] = project.prose.get(name, 0) + 1


def a_build(project: Project, key: str, chance: random.Random) -> None:
    project.is_built = True


@edit_of(a_build)
def built_under_another_variable(project: Project, key: str, chance: random.Random) -> None:
    project.has_debug_build = True
    project.kernels[key].cost *= chance.choice([1, 2, 2])


def a_tuner(project: Project, key: str, chance: random.Random) -> None:
    """The tuner cannot tell the first two apart, although the benchmark can."""
    project.kernels[key].candidates = {8: 1.0, 16: 1.15, 32: 16.0}


@edit_of(a_tuner, needs_workers=True)
def tuned_kernel_commented(project: Project, key: str, chance: random.Random) -> None:
    project.kernels[key].comments += 1


@edit_of(a_tuner, needs_workers=True)
def tuned_kernel_slower(project: Project, key: str, chance: random.Random) -> None:
    project.kernels[key].cost *= chance.choice([1.04, 2])


@edit_of(a_tuner, needs_workers=True)
def best_candidates_removed(project: Project, key: str, chance: random.Random) -> None:
    project.kernels[key].candidates = {32: 16.0, 64: 32.0}


@edit_of(None, needs_workers=True)
def process_setting_changed(project: Project, key: str, chance: random.Random) -> None:
    """If it reached the next case, it would feign a slowdown or hide one."""
    project.kernels[key].mode = chance.choice([4, 0.5, 0.5])
    if project.kernels[key].mode == 0.5:
        project.kernels[LAST].cost *= 2


def an_array(project: Project, key: str, chance: random.Random) -> None:
    project.kernels[key].output = "exact"
    project.benches[key].checks_values = chance.random() < 0.5


@edit_of(an_array)
def output_zeros(project: Project, key: str, chance: random.Random) -> None:
    project.kernels[key].output = "zeros"


@edit_of(an_array)
def output_rounded(project: Project, key: str, chance: random.Random) -> None:
    project.kernels[key].output = "rounded"


@edit_of(an_array)
def output_coarse(project: Project, key: str, chance: random.Random) -> None:
    project.kernels[key].output = "coarse"


@edit_of(an_array)
def check_removed_or_added(project: Project, key: str, chance: random.Random) -> None:
    project.benches[key].checks_values ^= True
    project.kernels[key].output = chance.choice(["zeros", "coarse", project.kernels[key].output])


@edit_of(an_array)
def output_changed_and_accepted(project: Project, key: str, chance: random.Random) -> None:
    project.kernels[key].output = chance.choice(["zeros", "coarse"])
    project.accepted_names.append(Name(key, "Values", None, chance.random() < 0.5))
