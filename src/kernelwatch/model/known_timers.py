"""Other projects' timers. A program that hands a call to one of these is a suite."""

# Each is the dotted name of a function whose first argument is the call, or of a class's method.
KNOWN_TIMERS = (
    "triton.testing.do_bench",
    "triton.testing.do_bench_cudagraph",
    "triton.testing.do_bench_proton",
    "triton.testing.do_bench_cudagraph_proton",
    "torch.utils.benchmark.Timer.timeit",
    "torch.utils.benchmark.Timer.blocked_autorange",
    "torch.utils.benchmark.Timer.adaptive_autorange",
    "torch._inductor.runtime.benchmarking.benchmarker.benchmark",
    "torch._inductor.runtime.benchmarking.benchmarker.benchmark_gpu",
    "torch._inductor.runtime.benchmarking.benchmarker.benchmark_cpu",
    "torch._inductor.utils.do_bench_using_profiling",
    "flashinfer.testing.utils.bench_gpu_time",
    "flashinfer.testing.utils.bench_gpu_time_with_cuda_event",
    "flashinfer.testing.utils.bench_gpu_time_with_cudagraph",
    "flashinfer.testing.utils.bench_gpu_time_with_cupti",
    "cupyx.profiler.benchmark",
    "pytest_benchmark.fixture.BenchmarkFixture.__call__",
    "pytest_benchmark.fixture.BenchmarkFixture.pedantic",
)
