"""The site of a benchmark that runs on ranks."""

import pytest

from tests.kernelwatch.warm import WarmScratch

pytestmark = pytest.mark.xdist_group("site")

SUITE = """
    import time

    class Step:
        param_names = ["length", "provider", "world_size"]
        params = [[2, 4], ["original", "sharded"], [1]]
        steps, tokens_per_step = 3, 7

        def time_full(self, length, provider, world_size):
            time.sleep(0.001 * length * len(provider))
"""


def test_step_metrics_speed_up_and_ranks_are_shown(tmp_path, new_tab):
    scratch = WarmScratch(tmp_path, rounds=1)
    commit = scratch.commit("Start", {"benchmarks/suite.py": SUITE})
    scratch.asv("run")
    scratch.asv("publish")
    stored = scratch.values(commit)

    def series(name, provider):
        return [stored[f"suite.Step.{name}", length, repr(provider), "1"] for length in "24"]

    tab = new_tab(tmp_path / "html").open("sizes", metric="step_times_99.9")
    assert "Step time, p99.9" in tab.text("#values")
    tail = series("track_full_step_times_99_9", "sharded")
    assert tab.traces("line")["sharded"]["y"] == pytest.approx(tail)
    times = zip(series("time_full", "original"), series("time_full", "sharded"), strict=True)
    speed_ups = tab.pick("metric", "speedup").traces("line")["sharded"]["y"]
    assert speed_ups == pytest.approx([original / sharded for original, sharded in times])
    evidence = tab.click("#values a").text("#point")
    assert "1 rank, gloo, on the CPU" in evidence and "3 steps per process" in evidence
