"""Machine code for sm_90, compiled without a GPU."""

import functools

from cuda.bindings import nvrtc

# Each name in capitals is a plain choice that a test can define otherwise.
TRANSPOSE = """
#ifndef PAD
#define PAD 1
#endif
#ifndef VECTOR
#define VECTOR float4
#endif
#ifndef FINISH
#define FINISH
#endif
extern "C" __global__ void __launch_bounds__(256) flip(float* out, const float* x, int rows) {
  __shared__ float tile[32][32 + PAD];
  const int column = threadIdx.x % 8 * 4, row = threadIdx.x / 8;
  if (blockIdx.x >= rows) return;
  constexpr int kEach = sizeof(VECTOR) / 4;
  VECTOR held[4 / kEach];
  const VECTOR* source = (const VECTOR*)(x + blockIdx.x * 1024 + threadIdx.x * 4);
  for (int i = 0; i < 4 / kEach; ++i) held[i] = __ldcs(source + i);
  for (int i = 0; i < 4; ++i) tile[row][column + i] = ((float*)held)[i];
  __syncthreads();
  for (int i = 0; i < 4; ++i) {
    const float value = tile[threadIdx.x % 32][threadIdx.x / 32 + 8 * i];
    out[blockIdx.x * 1024 + i * 256 + threadIdx.x] = value;
  }
  FINISH;
}
"""


@functools.cache
def compiled(source, *options, name="flip.cu", architecture="sm_90"):
    options = [f"--gpu-architecture={architecture}", "--generate-line-info", *options]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), name.encode(), 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert not status, log.decode()
    cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
    nvrtc.nvrtcGetCUBIN(program, cubin)
    return bytes(cubin)
