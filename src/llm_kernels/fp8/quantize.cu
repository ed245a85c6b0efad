// Scales each row to the range of e4m3 and rounds it.
//
// ELEMENT  Half, Bfloat or Single
// WIDTH    elements in an access: 16 bytes of them, or one
// THREADS  threads on a row; ROWS rows to a block, more than one only if a row has one warp
// HELD     accesses that each thread keeps in registers; 0 reads the row twice instead
#include "elements.cuh"
#include "overlap.cuh"

using Scalar = ELEMENT::Scalar;
constexpr int PER_WORD = 4 / sizeof(Scalar);
constexpr int WORDS = WIDTH == 1 ? 1 : 4;

struct Arguments {
  const Scalar* x;
  unsigned char* xq;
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

// Magnitudes are compared as integers, which puts NaN above everything.
__device__ inline unsigned largest(unsigned so_far, const Access& access) {
#pragma unroll
  for (unsigned word : access.words) {
    float values[PER_WORD];
    ELEMENT::widen(word, values);
#pragma unroll
    for (float value : values) so_far = max(so_far, __float_as_uint(value) & 0x7fffffffu);
  }
  return so_far;
}

__device__ inline unsigned largest_in_row(unsigned own) {
  own = __reduce_max_sync(~0u, own);
  if constexpr (THREADS > 32) {
    __shared__ unsigned of_warp[THREADS / 32];
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = own;
    __syncthreads();
    own = __reduce_max_sync(~0u, of_warp[threadIdx.x % 32 % (THREADS / 32)]);
  }
  return own;
}

struct Divider {
  float limit, scale, reciprocal;

  __device__ Divider(float magnitude, float bound) {
    limit = magnitude > bound ? bound : magnitude;
    limit = limit < 1e-12f ? 1e-12f : limit;
    scale = __fdiv_rn(limit, 448.f);
    reciprocal = __frcp_rn(scale);
  }
  // One correction by the exact remainder rounds as a division does, in a third of the work.
  __device__ float operator()(float value) const {
    value = fminf(fmaxf(value, -limit), limit);
    const float estimate = __fmul_rn(value, reciprocal);
    return fmaf(-fmaf(estimate, scale, -value), reciprocal, estimate);
  }
};

__device__ inline unsigned round_pair(float low, float high) {
  unsigned short pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(low), "f"(high));
  return pair;
}

__device__ inline void store(unsigned char* row, unsigned index, const Access& access,
                             const Divider& divide) {
  float values[WORDS * PER_WORD];
#pragma unroll
  for (int i = 0; i < WORDS; ++i) ELEMENT::widen(access.words[i], values + i * PER_WORD);
#if WIDTH == 1
  row[index] = round_pair(divide(values[0]), 0.f);
#else
  struct alignas(WIDTH) Rounded {
    unsigned words[WIDTH / 4];
  } rounded;
#pragma unroll
  for (int i = 0; i < WIDTH; i += 4) {
    rounded.words[i / 4] = round_pair(divide(values[i]), divide(values[i + 1])) |
                           round_pair(divide(values[i + 2]), divide(values[i + 3])) << 16;
  }
  reinterpret_cast<Rounded*>(row)[index] = rounded;
#endif
}

extern "C" __global__ void __launch_bounds__(THREADS* ROWS) quantize_rowwise(const Arguments p) {
  const long long row = (long long)blockIdx.x * ROWS + (ROWS > 1 ? threadIdx.x / THREADS : 0);
  // At once, since a product follows, which then has longer to fetch its weights.
  let_next_kernel_start();
  wait_for_earlier_kernels();
  if (ROWS > 1 && row >= p.rows) return;
  const unsigned thread = threadIdx.x % THREADS, accesses = p.accesses;
  const Scalar* x = p.x + row * p.stride;
  unsigned char* xq = p.xq + row * accesses * WIDTH;
  const float bound = p.bound_at ? *p.bound_at : p.bound;

  unsigned magnitude = 0;
#if HELD
  Access held[HELD] = {};
#pragma unroll
  for (int i = 0; i < HELD; ++i) {
    if (thread + i * THREADS < accesses) held[i] = load(x, thread + i * THREADS);
  }
#pragma unroll
  for (const Access& access : held) magnitude = largest(magnitude, access);
#else
#pragma unroll 4
  for (unsigned i = thread; i < accesses; i += THREADS) magnitude = largest(magnitude, load(x, i));
#endif

  const Divider divide(__uint_as_float(largest_in_row(magnitude)), bound);
  if (thread == 0) p.scale[row] = divide.scale;
#if HELD
#pragma unroll
  for (int i = 0; i < HELD; ++i) {
    // Hides that these words were widened before, or the compiler would keep all those floats.
#pragma unroll
    for (unsigned& word : held[i].words) asm volatile("" : "+r"(word));
    if (thread + i * THREADS < accesses) store(xq, thread + i * THREADS, held[i], divide);
  }
#else
#pragma unroll 4
  for (unsigned i = thread; i < accesses; i += THREADS) store(xq, i, load(x, i), divide);
#endif
}
