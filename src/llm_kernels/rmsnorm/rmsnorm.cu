// RMSNorm over rows, optionally after adding a residual in place, and before rounding to FP8.
//
// A row is read once, and stays in registers until its result is written. At typical sizes latency
// matters more than bandwidth, so the weights are loaded together with the row, and the registers
// are capped until about a thousand rows are resident at once.
//
// Defined by the launcher:
//   ELEMENT   Half, Bfloat or Single
//   HIDDEN    elements per row
//   WIDTH     elements per memory access: 16 bytes' worth, or 1
//   THREADS   threads per row: a multiple of 32, or a power of two below it
//   ROWS      rows per block; 1 if THREADS > 32
//   CLUSTER   blocks that the threads of a row are divided into; above 1 it takes Hopper
//   HELD      accesses that a thread keeps in registers; 0 reads a long row twice instead
//   RESIDENT  blocks that must fit on a multiprocessor, which caps the registers; 1 for no cap
//   FUSED     1 adds the residual
//   STREAMING 1 marks the rows to leave the caches first, so that the weights stay
//   QUANTIZED 1 quantises the rounded norm, and stores the norm itself only if `out` is not null;
//             it takes sm_89, and a CLUSTER of 1
//   AHEAD     each block fetches the row this far ahead into L2, so that memory stays busy while
//             the resident rows are quantised; 0 for none

#include "exchange.cuh"
#include "overlap.cuh"
#include "row.cuh"
#if QUANTIZED
#include "e4m3.cuh"
#endif

constexpr int kBlockThreads = THREADS / CLUSTER * ROWS;

// One access, still packed: half the registers of its floats. A lone 16-bit element has a zero
// beside it, which adds nothing to the sum of squares.
struct Packed {
  unsigned words[WIDTH == 1 ? 1 : 4];
};
constexpr int kWords = sizeof(Packed) / 4;

#if WIDTH == 1
using Access = ELEMENT::Scalar;
__device__ Packed packed(Access access) { return {access}; }
__device__ Access stored(const Packed& value) { return value.words[0]; }
#else
using Access = uint4;
__device__ Packed packed(Access access) { return {access.x, access.y, access.z, access.w}; }
__device__ Access stored(const Packed& value) {
  return {value.words[0], value.words[1], value.words[2], value.words[3]};
}
#endif

struct Arguments {
  Access* out;
  const Access* x;
  Access* residual;
  const Access* weight;
  unsigned x_stride, residual_stride;  // in accesses
  int rows;
  float eps;
#if QUANTIZED
  Rounded* xq;
  float* scales;
#endif
};

__device__ Access load_row(const Access* from) { return STREAMING ? __ldcs(from) : __ldcg(from); }
template <typename Value>
__device__ void store_row(Value* to, Value value) {
  STREAMING ? __stcs(to, value) : __stwb(to, value);
}

__device__ Packed add(Packed x, const Packed& residual) {
#pragma unroll
  for (int word = 0; word < kWords; ++word) {
    x.words[word] = ELEMENT::add(x.words[word], residual.words[word]);
  }
  return x;
}

__device__ float sum_of_squares(const Packed& x) {
  float sum = 0.0f;
#pragma unroll
  for (int word = 0; word < kWords; ++word) {
    float values[kPerWord];
    ELEMENT::widen(x.words[word], values);
#pragma unroll
    for (int i = 0; i < kPerWord; ++i) sum += values[i] * values[i];
  }
  return sum;
}

__device__ Packed normalised(Packed x, const Packed& weight, float scale) {
#pragma unroll
  for (int word = 0; word < kWords; ++word) {
    float values[kPerWord], weights[kPerWord];
    ELEMENT::widen(x.words[word], values);
    ELEMENT::widen(weight.words[word], weights);
#pragma unroll
    for (int i = 0; i < kPerWord; ++i) values[i] = values[i] * scale * weights[i];
    x.words[word] = ELEMENT::narrow(values);
  }
  return x;
}

#if THREADS > 32
__shared__ __align__(16) Exchange<float, CLUSTER, kBlockThreads / 32> warp_sums;
#endif

__device__ float over_lanes(float sum) {
#pragma unroll
  for (int distance = (THREADS < 32 ? THREADS : 32) / 2; distance > 0; distance /= 2) {
    sum += __shfl_xor_sync(0xffffffffu, sum, distance);
  }
  return sum;
}

// 1 / rms of the row, in every one of its threads, after at most one barrier.
__device__ float row_scale(float sum, float eps) {
  sum = over_lanes(sum);
#if CLUSTER > 1
  warp_sums.share(sum);
  sum = 0.0f;
#pragma unroll
  for (int first = 0; first < THREADS / 32; first += 32) {
    const int warp = first + threadIdx.x % 32;
    if (warp < THREADS / 32) sum += warp_sums.values[warp];
  }
  sum = over_lanes(sum);
#elif THREADS > 32
  warp_sums.share(sum);
  sum = warp_sums.values[0];
#pragma unroll
  for (int warp = 1; warp < THREADS / 32; ++warp) sum += warp_sums.values[warp];
#endif
  return rsqrtf(sum * (1.0f / HIDDEN) + eps);
}

// `for_each_held` for loads, without a branch, which would make them wait for each other. Slots
// past the row's end load its last access, and nothing uses them.
template <typename Load>
__device__ void for_each_load(int lane, Load load) {
#pragma unroll
  for (int slot = 0; slot < HELD; ++slot) {
    const int access = slot * THREADS + lane;
    load(slot, (slot + 1) * THREADS <= kAccesses ? access : min(access, kAccesses - 1));
  }
}

// A thread's part of the rounded norm: in its registers, or computed again for each visit.
struct HeldNorm {
  int lane;
  const Packed* values;

  template <typename Visit>
  __device__ void for_each(Visit visit) const {
    for_each_held(lane, [&](int slot, int access) { visit(access, values[slot]); });
  }
};

struct StreamedNorm {
  int lane;
  const Access *row, *weight;
  float scale;

  // Each thread reads back only what it read or wrote itself, mostly from L2.
  template <typename Visit>
  __device__ void for_each(Visit visit) const {
#pragma unroll 4
    for (int access = lane; access < kAccesses; access += THREADS) {
      const Packed value = packed(row[access]);
      visit(access, normalised(value, packed(__ldca(weight + access)), scale));
    }
  }
};

extern "C" __global__ void __launch_bounds__(kBlockThreads, RESIDENT)
#if CLUSTER > 1
    __cluster_dims__(CLUSTER, 1, 1)
#endif
        rms_norm(const Arguments arguments) {
  const int lane =
      ROWS == 1 ? blockIdx.x % CLUSTER * kBlockThreads + threadIdx.x : threadIdx.x % THREADS;
  const unsigned row = blockIdx.x / CLUSTER * ROWS + (ROWS == 1 ? 0 : threadIdx.x / THREADS);
#if CLUSTER > 1
  warp_sums.prepare();
#endif
  if (WIDTH > 1 && HELD && blockIdx.x == 0 && threadIdx.x == 0) {
    fetch_into_l2(arguments.weight, kAccesses * sizeof(Access));
  }
  wait_for_earlier_kernels();
  let_next_kernel_start();
  if (ROWS > 1 && row >= arguments.rows) return;
  const Access* x = arguments.x + 1ULL * row * arguments.x_stride;
  Access* residual = arguments.residual + 1ULL * row * arguments.residual_stride;
  Access* out = arguments.out + 1ULL * row * (FUSED && !QUANTIZED ? arguments.x_stride : kAccesses);
  const bool stores_norm = !QUANTIZED || arguments.out;
#if AHEAD
  if (lane == 0 && row + AHEAD < arguments.rows) {
    fetch_into_l2(x + 1ULL * AHEAD * arguments.x_stride, kAccesses * sizeof(Access));
  }
#endif
  float sum = 0.0f;

#if HELD > 0
  // A zero that the compiler cannot see through, for making one value wait for another.
  const unsigned zero = arguments.rows >> 31;
  // Under a register cap, the weights take the residual's registers once it has been added.
  constexpr bool kWeightsFirst = !FUSED || RESIDENT == 1;
  Packed values[HELD], residuals[HELD], weights[HELD];
  const auto load_weight = [&](int slot, int access) {
    weights[slot] = packed(__ldca(arguments.weight + access));
  };

  for_each_load(lane, [&](int slot, int access) {
    values[slot] = packed(load_row(x + access));
    if (FUSED) residuals[slot] = packed(load_row(residual + access));
  });
  if (kWeightsFirst) {
    for_each_load(lane, load_weight);
    // Otherwise the compiler delays these loads, and the row waits for memory twice.
    unsigned after_weights = zero;
    for_each_load(lane, [&](int slot, int) { after_weights &= weights[slot].words[0]; });
    sum = __uint_as_float(after_weights);
  }
  for_each_held(lane, [&](int slot, int access) {
    if (FUSED) {
      values[slot] = add(values[slot], residuals[slot]);
      store_row(residual + access, stored(values[slot]));
    }
    sum += sum_of_squares(values[slot]);
  });
  if (!kWeightsFirst) for_each_load(lane, load_weight);

  const float scale = row_scale(sum, arguments.eps);
  // Otherwise the compiler keeps the widened floats across the barrier, and spills them.
  const unsigned after_scale = RESIDENT > 1 ? __float_as_uint(scale) & zero : 0;
  for_each_held(lane, [&](int slot, int access) {
    for (unsigned& word : values[slot].words) word |= after_scale;
    values[slot] = normalised(values[slot], weights[slot], scale);
    if (stores_norm) store_row(out + access, stored(values[slot]));
  });
  const HeldNorm norm{lane, values};
#else
#pragma unroll 4
  for (int access = lane; access < kAccesses; access += THREADS) {
    Packed value = packed(x[access]);
    if (FUSED) {
      value = add(value, packed(residual[access]));
      residual[access] = stored(value);
    }
    sum += sum_of_squares(value);
  }
  const float scale = row_scale(sum, arguments.eps);
  const StreamedNorm norm{lane, FUSED ? residual : x, arguments.weight, scale};
  if (stores_norm) norm.for_each([&](int access, Packed value) { out[access] = stored(value); });
#endif

#if QUANTIZED
  Largest largest;
  norm.for_each([&](int, Packed value) { largest.add(value.words); });
  const Divider divide(largest.in_row());
  Rounded* xq = arguments.xq + 1ULL * row * kAccesses;
  norm.for_each([&](int access, Packed value) {
    store_row(xq + access, quantized(value.words, divide));
  });
  if (lane == 0) arguments.scales[row] = divide.scale;
#endif
}
