from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.model.case import Benchmark, Case
from kernelwatch.runner.shares import shares_of


def case(name, provider, size, kind="time"):
    options = {"param_names": ("provider", "size"), "peers": ("'liger'", "'vllm'"), "type": kind}
    return Case(Benchmark(name, **options), (repr(provider), str(size)))


def test_one_process_gets_all_cases_of_a_peer_that_several_benchmarks_have():
    providers = "ours", "liger", "vllm"
    cases = [case(f"{n}.time_it", p, size) for n in "ab" for p in providers for size in range(4)]
    found = [{each.provider for each in share} for share in shares_of(cases, 3)]
    assert found == [{"'ours'"}, {"'liger'"}, {"'vllm'"}]


@given(st.lists(st.sampled_from(["time", "track"]), max_size=60), st.integers(1, 8))
def test_every_case_is_in_one_share_and_no_share_has_much_more_work(kinds, count):
    cases = [case(f"a.{kind}_it", "ours", size, kind) for size, kind in enumerate(kinds)]
    shares = shares_of(cases, count)
    assert [each for share in shares for each in share] == cases and len(shares) <= count
    work = [sum(4 if each.benchmark.is_timed else 1 for each in share) for share in shares]
    assert all(each < sum(work) / min(count, len(cases)) + 4 for each in work)


def test_cases_that_need_a_process_each_start_side_by_side():
    def lengths(**options):
        cases = [Case(Benchmark("a.time_it", **options), (str(size),)) for size in range(5)]
        return list(map(len, shares_of(cases, 8, worth_a_process=16)))

    assert (lengths(), lengths(own_process=True)) == ([5], [1] * 5)
