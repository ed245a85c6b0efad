// Scales each row to the range of e4m3 and rounds it.
//
// ELEMENT  Half, Bfloat or Single
// WIDTH    elements in an access: 16 bytes of them, or one
// THREADS  threads on a row; ROWS rows to a block, more than one only if a row has one warp
// HELD     accesses that each thread keeps in registers; 0 reads the row twice instead
#include "e4m3.cuh"
#include "overlap.cuh"

using Scalar = ELEMENT::Scalar;
constexpr int WORDS = WIDTH == 1 ? 1 : 4;

struct Arguments {
  const Scalar* x;
  Rounded* xq;
  float* scale;
  const float* bound_at;  // null: `bound` applies
  long long stride;
  int rows, accesses;
  float bound;
};

struct alignas(4 * WORDS) Access {
  unsigned words[WORDS];
};

__device__ inline Access load(const Scalar* row, unsigned index) {
  if constexpr (WIDTH == 1) return {row[index]};
  return reinterpret_cast<const Access*>(row)[index];
}

extern "C" __global__ void __launch_bounds__(THREADS* ROWS) quantize_rowwise(const Arguments p) {
  const long long row = (long long)blockIdx.x * ROWS + (ROWS > 1 ? threadIdx.x / THREADS : 0);
  // At once, since a product follows, which then has longer to fetch its weights.
  let_next_kernel_start();
  wait_for_earlier_kernels();
  if (ROWS > 1 && row >= p.rows) return;
  const unsigned thread = threadIdx.x % THREADS, accesses = p.accesses;
  const Scalar* x = p.x + row * p.stride;
  Rounded* xq = p.xq + row * accesses;
  const float bound = p.bound_at ? *p.bound_at : p.bound;

  Largest largest;
#if HELD
  Access held[HELD] = {};
#pragma unroll
  for (int i = 0; i < HELD; ++i) {
    if (thread + i * THREADS < accesses) held[i] = load(x, thread + i * THREADS);
  }
#pragma unroll
  for (const Access& access : held) largest.add(access.words);
#else
#pragma unroll 4
  for (unsigned i = thread; i < accesses; i += THREADS) largest.add(load(x, i).words);
#endif

  const float magnitude = largest.in_row();
  const Divider divide(magnitude > bound ? bound : magnitude);
  const auto bounded = [&](float value) {
    return divide(fminf(fmaxf(value, -divide.limit), divide.limit));
  };
  if (thread == 0) p.scale[row] = divide.scale;
#if HELD
#pragma unroll
  for (int i = 0; i < HELD; ++i) {
    const unsigned index = thread + i * THREADS;
    if (index < accesses) xq[index] = quantized(held[i].words, bounded);
  }
#else
#pragma unroll 4
  for (unsigned i = thread; i < accesses; i += THREADS) xq[i] = quantized(load(x, i).words, bounded);
#endif
}
