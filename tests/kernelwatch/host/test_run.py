"""What a run asks of its workers."""

from types import SimpleNamespace

from kernelwatch.host import run as run_module
from kernelwatch.model.case import Benchmark, Case
from kernelwatch.model.messages import Reply, Target
from kernelwatch.model.record import Record, System


def test_a_first_request_takes_the_calls_of_the_followed_runs_graph(monkeypatch):
    asked = []

    class Worker:
        def __init__(self, server, target):
            self.close, self.new_output = list, str

        def ask(self, request, timeout):
            asked.append((request.case.name, request.timer, request.calls))
            return Reply(Record(*request.case.key, values={"value": [1]}, method="events", calls=1))

    monkeypatch.setattr("kernelwatch.host.worker_slot.Worker", Worker)
    cases = [Case(Benchmark(name)) for name in ("graph", "host", "absent")]
    run, followed = run_module.Run(SimpleNamespace(usual=lambda: None), Target("."), System()), {}
    run.follow(followed)
    for case in cases[:2]:
        followed[case.key] = Record(*case.key, method=case.name, calls=13)
    list(run.round(cases))
    list(run.round(cases[:1]))
    first_round = [("graph", None, 13), ("host", None, None), ("absent", None, None)]
    assert asked == [*first_round, ("graph", "events", 1)]
