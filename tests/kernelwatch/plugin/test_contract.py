"""The internals of asv that the plugin replaces. These fail first when asv changes."""

import functools
import inspect

import pytest
from asv import results, runner, util
from asv.benchmarks import Benchmarks
from asv.commands import compare, continuous, find, run
from asv.environment import Environment
from asv.machine import Machine

from kernelwatch.plugin.commands import compare as our_compare
from kernelwatch.plugin.commands.run import BenchmarkLoop
from kernelwatch.project.caller_environment import CallerEnvironment
from kernelwatch.project.result_files import ResultsInMemory, write_json


def parameters(function):
    return list(inspect.signature(function).parameters)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (runner.run_benchmarks, BenchmarkLoop(None).run_benchmarks),
        (runner.skip_benchmarks, BenchmarkLoop(None).skip_benchmarks),
        (
            compare.Compare.print_table,
            functools.partial(our_compare.print_table, None, None, False),
        ),
        (util.write_json, write_json),
        (Environment.install_project, CallerEnvironment.install_project),
        (results.Results.save, ResultsInMemory.save),
        (results.Results.load_data, ResultsInMemory.load_data),
    ],
)
def test_a_replacement_takes_the_same_arguments(theirs, ours):
    assert parameters(ours) == parameters(theirs)


@pytest.mark.parametrize(
    ("method", "needed"),
    [
        (Machine.load, {"force_interactive", "machine_name"}),
        (Benchmarks._disc_benchmarks, {"conf", "repo", "environments", "commit_hashes", "check"}),
        (run.Run.run, {"range_spec", "env_spec", "parallel", "_returns"}),
        (continuous.Continuous.run, {"conf", "base", "branch"}),
        (compare.Compare.run, {"hash_1", "hash_2", "machine"}),
        (results.Results.load, {"path", "machine_name"}),
    ],
)
def test_a_wrapped_class_method_has_the_arguments_that_the_wrapper_reads(method, needed):
    assert inspect.ismethod(method) and needed <= set(parameters(method))


def test_result_files_are_named_as_evidence_and_the_runner_expect():
    assert results.get_filename("box", "0123456789", "env") == "box/01234567-env.json"


def test_commands_look_up_the_replaced_names_in_their_own_modules():
    for module in (run, find):
        assert (module.run_benchmarks, module.Results) == (runner.run_benchmarks, results.Results)
    assert run.get_existing_hashes is results.get_existing_hashes
    assert run.iter_results_for_machine_and_hash is results.iter_results_for_machine_and_hash
    assert run.skip_benchmarks is runner.skip_benchmarks
