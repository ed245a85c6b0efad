import re

import pytest

from kernelwatch.errors import UsageError
from kernelwatch.model.case import Benchmark, all_series
from kernelwatch.model.patterns import CaseNames, CasePatterns

SIZES = {"param_names": ("size",), "params": (("1", "128"),)}
SERIES = list(
    all_series(
        [
            Benchmark("k.track_norm"),
            Benchmark("k.track_norm_backward"),
            Benchmark("k.track_norm1"),
            Benchmark("pack.track_norm"),
            Benchmark("k.Gemm.time_it", **SIZES),
            Benchmark("k.GemmFused.time_it"),
            Benchmark("k.track_odd", params=(("'a['", "(1, 2)"),)),
        ]
    )
)
GEMMS = ["k.Gemm.time_it(1)", "k.Gemm.time_it(128)"]
NORMS = ["k.track_norm", "k.track_norm_backward", "k.track_norm1", "pack.track_norm"]


def picked(kind, text):
    return [each.name for each in SERIES if kind([text], "--it").matches(each)]


@pytest.mark.parametrize("series", SERIES, ids=lambda each: each.name)
def test_a_name_stands_for_its_case_alone_however_it_is_written(series):
    for text in (series.name, re.escape(series.name), series.long_name):
        assert picked(CaseNames, text) == [series.name]
        assert series.name in picked(CasePatterns, text)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("track_norm", ["k.track_norm", "pack.track_norm"]),
        ("Gemm", GEMMS),
        ("k.Gemm", GEMMS),
        ("Gemm.time_it", GEMMS),
        ("time_it(128)", GEMMS[1:]),
        (r"time_it\(128\)", GEMMS[1:]),
        (r"time_it\(\d+\)", GEMMS),
        ("k.track_norm(1)", []),
        ("k.track_no", []),
        ("k.track_norm(1|_backward)", NORMS[1:3]),
        ("k.track_norm_", NORMS[1:2]),
        ("track_norm.*", NORMS),
        ("norm", NORMS),
    ],
)
def test_parts_of_names_and_expressions(text, names):
    assert picked(CaseNames, text) == names


@pytest.mark.parametrize("text", ["k.track_norm", "k.track_no", "Gem", "time_i"])
def test_a_selection_is_searched_for_as_in_asv(text):
    assert picked(CasePatterns, text) == [s.name for s in SERIES if re.search(text, s.name)]


@pytest.mark.parametrize("text", ["(", r"k.track_norm\([\)"])
def test_a_broken_expression_is_refused(text):
    with pytest.raises(UsageError, match="is not a regular expression"):
        CaseNames([text], "--it")
