"""What the scheduler asks of its workers."""

from kernelwatch.measure import scheduler
from kernelwatch.model.messages import Case, Reply, Target
from kernelwatch.store.evidence import Record, System


def test_a_first_request_takes_the_calls_of_the_followed_runs_graph(monkeypatch):
    asked = []

    class Worker:
        def __init__(self, server, target):
            self.close, self.new_output = list, str

        def ask(self, request, timeout):
            asked.append((request.case.benchmark, request.method, request.calls))
            return Reply(Record(*request.case.key, values={"value": [1]}, method="events", calls=1))

    monkeypatch.setattr(scheduler, "Worker", Worker)
    cases = [Case(name, 0, (), "1", 1.0) for name in ("graph", "host", "absent")]
    run, followed = scheduler.Scheduler(lambda bare: None, Target("."), System()), {}
    run.follow(followed)
    for case in cases[:2]:
        followed[case.key] = Record(*case.key, method=case.benchmark, calls=13)
    list(run.run_round(cases))
    list(run.run_round(cases[:1]))
    first_round = [("graph", None, 13), ("host", None, None), ("absent", None, None)]
    assert asked == [*first_round, ("graph", "events", 1)]
