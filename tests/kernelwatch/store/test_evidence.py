from kernelwatch.model.record import GpuState, Launch, Record, System
from kernelwatch.store.evidence import Evidence, parse_line, rewrite_run

# Format 1, as a release wrote it. Later releases must keep reading this line.
FORMAT_1 = (
    '{"format":1,"benchmark":"b.time_it","params":["\'cuda\'"],"version":"3+p1","run":"ab",'
    '"started_at":1.5,"quick":false,"status":"ok","values":{"value":[2e-06]},"method":"graph",'
    '"calls":256,"cache":"cold","load":"burst","bound":"memory","bytes_moved":8.0,'
    '"launches":[{"name":"k","grid":[4,1,1],"block":[32,1,1],"registers":40,"spill_bytes":0,'
    '"shared_bytes":32}],"gpu_states":[{"sm_clock_mhz":1980,"throttle_reasons":["power cap"],'
    '"other_processes":0}],"system":{"cpu":"c","gpu":"g","gpu_uuid":"u","driver":"d",'
    '"libraries":{"torch":"2.11.0"}}}'
)
RECORD = Record(
    *("b.time_it", ("'cuda'",), "3+p1", "ab", 1.5),
    values={"value": [2e-6]},
    method="graph",
    calls=256,
    cache="cold",
    load="burst",
    bound="memory",
    bytes_moved=8.0,
    launches=(Launch("k", (4, 1, 1), (32, 1, 1), 40, 0, 32),),
    gpu_states=(GpuState(1980, ("power cap",), 0),),
    system=System("c", "g", "u", "d", {"torch": "2.11.0"}),
)


def test_format_1_opens_whole():
    assert parse_line(FORMAT_1.encode()) == parse_line(RECORD.to_json().encode()) == RECORD


def test_writing_a_run_keeps_every_other_line(tmp_path):
    path = tmp_path / "x.evidence.jsonl"
    others = FORMAT_1.replace('"format":1', '"format":3').encode() + b"\n\xff torn\n"
    path.write_bytes(others)
    for benchmark in ("first", "second"):
        rewrite_run(path, "cd", [Record(benchmark, run="cd")])
    problems = []
    records = Evidence(path.read_bytes(), path, problems.append).records
    assert path.read_bytes().startswith(others)
    assert [record.benchmark for record in records] == ["second"]
    assert "line 1: format 3 needs a newer" in problems[0] and "line 2" in problems[1]
