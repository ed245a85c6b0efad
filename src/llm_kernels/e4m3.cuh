// Rowwise scaling to e4m3, for the quantiser and for the norm that ends in one.
// It needs ELEMENT, WIDTH and THREADS, as both of them define these.
#pragma once
#include "elements.cuh"

// Magnitudes are compared as integers, which puts NaN above everything.
__device__ inline unsigned largest_in_row(unsigned own) {
  if constexpr (THREADS < 32) {
#pragma unroll
    for (int distance = THREADS / 2; distance > 0; distance /= 2) {
      own = max(own, __shfl_xor_sync(~0u, own, distance));
    }
    return own;
  }
  own = __reduce_max_sync(~0u, own);
#if THREADS > 32
  __shared__ unsigned of_warp[THREADS / 32];
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = own;
  __syncthreads();
  own = __reduce_max_sync(~0u, of_warp[threadIdx.x % 32 % (THREADS / 32)]);
#endif
  return own;
}

// The largest magnitude in some words, found without widening them.
struct Largest {
  unsigned word = 0;

  template <int Words>
  __device__ void add(const unsigned (&words)[Words]) {
#pragma unroll
    for (unsigned each : words) word = ELEMENT::larger_magnitude(word, each);
  }
  __device__ float in_row() const {
    constexpr int kCount = 4 / sizeof(ELEMENT::Scalar);
    float values[kCount];
    ELEMENT::widen(word, values);
    unsigned own = 0;
#pragma unroll
    for (float value : values) own = max(own, __float_as_uint(value) & 0x7fffffffu);
    return __uint_as_float(largest_in_row(own));
  }
};

struct Divider {
  float limit, scale, reciprocal;

  __device__ explicit Divider(float magnitude) {
    limit = magnitude < 1e-12f ? 1e-12f : magnitude;
    scale = __fdiv_rn(limit, 448.f);
    reciprocal = __frcp_rn(scale);
  }
  // One correction by the exact remainder rounds as a division does, in a third of the work.
  __device__ float operator()(float value) const {
    const float estimate = __fmul_rn(value, reciprocal);
    return fmaf(-fmaf(estimate, scale, -value), reciprocal, estimate);
  }
};

__device__ inline unsigned round_pair(float low, float high) {
  unsigned short pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(low), "f"(high));
  return pair;
}

// The WIDTH elements of one access, in e4m3.
#if WIDTH == 1
using Rounded = unsigned char;
#elif WIDTH == 4
using Rounded = unsigned;
#else
using Rounded = uint2;
#endif

template <int Words, typename Divide>
__device__ inline Rounded quantized(const unsigned (&words)[Words], const Divide& divide) {
  constexpr int kCount = 4 / sizeof(ELEMENT::Scalar);
  float values[Words * kCount];
#pragma unroll
  for (int i = 0; i < Words; ++i) ELEMENT::widen(words[i], values + i * kCount);
#if WIDTH == 1
  return round_pair(divide(values[0]), 0.f);
#else
  const auto four = [&](int i) {
    return round_pair(divide(values[i]), divide(values[i + 1])) |
           round_pair(divide(values[i + 2]), divide(values[i + 3])) << 16;
  };
#if WIDTH == 4
  return four(0);
#else
  return {four(0), four(4)};
#endif
#endif
}
