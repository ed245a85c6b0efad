// The gradients of RMSNorm: one read of x and of the upstream gradient, one write.
//
// A fixed number of blocks walk the rows. Each sums its rows' share of the weight's gradient in
// registers and writes one row of partial sums, which backward_sum.cu adds up. No atomics, so the
// same call gives the same bits.
//
// Defined by the launcher:
//   ELEMENT   Half, Bfloat or Single
//   HIDDEN    elements per row
//   WIDTH     elements per memory access: 16 bytes' worth, or 1
//   THREADS   threads per row: a multiple of 32, or a power of two below it
//   ROWS      rows that a block takes at once; 1 if THREADS > 32 or HELD is 0
//   HELD      16-byte accesses that a thread keeps in registers; 0 reads a row twice instead
//   STAGES    rows that each thread has on their way from memory to shared memory
//   RESIDENT  blocks that must fit on a multiprocessor, which caps the registers

#include "row.cuh"

// A lone 16-bit element has a zero beside it, which adds nothing to any sum.
constexpr int kFloats = WIDTH == 1 ? kPerWord : WIDTH;

#if WIDTH == 1
using Access = ELEMENT::Scalar;
__device__ void widen(Access access, float* values) { ELEMENT::widen(access, values); }
__device__ Access narrow(const float* values) { return ELEMENT::narrow(values); }
#else
using Access = uint4;
__device__ void widen(Access access, float* values) {
  ELEMENT::widen(access.x, values);
  ELEMENT::widen(access.y, values + kPerWord);
  ELEMENT::widen(access.z, values + 2 * kPerWord);
  ELEMENT::widen(access.w, values + 3 * kPerWord);
}
__device__ Access narrow(const float* values) {
  return {ELEMENT::narrow(values), ELEMENT::narrow(values + kPerWord),
          ELEMENT::narrow(values + 2 * kPerWord), ELEMENT::narrow(values + 3 * kPerWord)};
}
#endif

// One access's share of the weight's gradient.
struct alignas(WIDTH == 1 ? 4 : 16) Partial {
  float sums[WIDTH];
};

struct Arguments {
  Access* x_gradient;
  Partial* partials;
  const Access* upstream;
  const Access* x;
  const Access* weight;
  unsigned upstream_stride, x_stride;  // in accesses
  int rows;
  float eps;
};

struct alignas(8) RowSums {
  float squares, products;  // of x, and of x with upstream * weight
};

// x's gradient is (upstream * weight - x * scale * slope) * scale.
struct RowFactors {
  float scale, slope;
};

__device__ void add_to(RowSums& sums, Access upstream, Access x, Access weight) {
  float ups[kFloats], xs[kFloats], weights[kFloats];
  widen(upstream, ups), widen(x, xs), widen(weight, weights);
#pragma unroll
  for (int i = 0; i < WIDTH; ++i) {
    sums.squares += xs[i] * xs[i];
    sums.products += ups[i] * weights[i] * xs[i];
  }
}

__device__ Access x_gradient(Access upstream, Access x, Access weight, RowFactors row,
                             Partial& partial) {
  float ups[kFloats], xs[kFloats], weights[kFloats], gradients[kFloats] = {};
  widen(upstream, ups), widen(x, xs), widen(weight, weights);
#pragma unroll
  for (int i = 0; i < WIDTH; ++i) {
    const float normed = xs[i] * row.scale;
    gradients[i] = (ups[i] * weights[i] - normed * row.slope) * row.scale;
    partial.sums[i] += ups[i] * normed;
  }
  return narrow(gradients);
}

// In every thread of the row, after at most one barrier. `turn` alternates between two buffers,
// so that no second barrier has to keep the next row from overwriting this one's sums.
__device__ RowFactors row_factors(RowSums sums, float eps, unsigned turn) {
#pragma unroll
  for (int distance = (THREADS < 32 ? THREADS : 32) / 2; distance > 0; distance /= 2) {
    sums.squares += __shfl_xor_sync(0xffffffffu, sums.squares, distance);
    sums.products += __shfl_xor_sync(0xffffffffu, sums.products, distance);
  }
#if THREADS > 32
  __shared__ __align__(16) RowSums buffers[2][32];
  RowSums* warp_sums = buffers[turn % 2];
  if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = sums;
  __syncthreads();
  sums = warp_sums[0];
#pragma unroll
  for (int warp = 1; warp < THREADS / 32; ++warp) {
    sums.squares += warp_sums[warp].squares;
    sums.products += warp_sums[warp].products;
  }
#endif
  const float scale = rsqrtf(sums.squares * (1.0f / HIDDEN) + eps);
  return {scale, sums.products * scale * (1.0f / HIDDEN)};
}

#if HELD > 0

__device__ void start_copy(Access* shared, const Access* global) {
  const unsigned address = __cvta_generic_to_shared(shared);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(global) : "memory");
}
__device__ void end_stage() { asm volatile("cp.async.commit_group;" ::: "memory"); }
__device__ void await_oldest_stage() {
  asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 1) : "memory");
}

extern "C" __global__ void __launch_bounds__(THREADS* ROWS, RESIDENT)
    rms_norm_backward(const Arguments arguments) {
  // [STAGES][upstream, x][ROWS][kAccesses]. A thread reads only what it copied, so no barrier.
  extern __shared__ Access staged[];
  constexpr int kOperand = ROWS * kAccesses;
  const int lane = ROWS == 1 ? threadIdx.x : threadIdx.x % THREADS;
  const int place = ROWS == 1 ? 0 : threadIdx.x / THREADS;
  const auto stage_of = [&](unsigned turn) {
    return staged + turn % STAGES * 2 * kOperand + place * kAccesses;
  };
  // Last rows first: they are what the preceding kernel left in L2. Negative once past the first.
  const auto row_of = [&](unsigned turn, int place) {
    return arguments.rows - 1LL - ((1LL * turn * gridDim.x + blockIdx.x) * ROWS + place);
  };
  const auto fetch = [&](unsigned turn) {
    const long long row = row_of(turn, place);
    if (row >= 0) {
      const Access* upstream = arguments.upstream + row * arguments.upstream_stride;
      const Access* x = arguments.x + row * arguments.x_stride;
      for_each_held(lane, [&](int, int access) {
        start_copy(stage_of(turn) + access, upstream + access);
        start_copy(stage_of(turn) + kOperand + access, x + access);
      });
    }
    end_stage();
  };

#pragma unroll
  for (int turn = 0; turn < STAGES; ++turn) fetch(turn);
  Access weights[HELD] = {};
  Partial partials[HELD] = {};
  for_each_held(lane, [&](int slot, int access) { weights[slot] = arguments.weight[access]; });

  // The whole block takes the same turns, as shuffles and barriers need.
  for (unsigned turn = 0; row_of(turn, 0) >= 0; ++turn) {
    const long long row = row_of(turn, place);
    const bool has_row = ROWS == 1 || row >= 0;
    Access upstream[HELD] = {}, x[HELD] = {};
    RowSums sums = {};
    await_oldest_stage();
    if (has_row) {
      for_each_held(lane, [&](int slot, int access) {
        upstream[slot] = stage_of(turn)[access];
        x[slot] = stage_of(turn)[kOperand + access];
        add_to(sums, upstream[slot], x[slot], weights[slot]);
      });
    }
    const RowFactors factors = row_factors(sums, arguments.eps, turn);
    fetch(turn + STAGES);
    if (has_row) {
      for_each_held(lane, [&](int slot, int access) {
        arguments.x_gradient[row * kAccesses + access] =
            x_gradient(upstream[slot], x[slot], weights[slot], factors, partials[slot]);
      });
    }
  }

  Partial* block_partials = arguments.partials + 1ULL * blockIdx.x * kAccesses;
#if ROWS == 1
  for_each_held(lane, [&](int slot, int access) { block_partials[access] = partials[slot]; });
#else
  // Every copy has been awaited, and one stage is as large as a row of floats for each place.
  Partial* by_place = reinterpret_cast<Partial*>(staged);
  __syncthreads();
  for_each_held(lane, [&](int slot, int access) {
    by_place[place * kAccesses + access] = partials[slot];
  });
  __syncthreads();
  for (int column = threadIdx.x; column < HIDDEN; column += THREADS * ROWS) {
    float sum = 0.0f;
#pragma unroll 8
    for (int each = 0; each < ROWS; ++each) {
      sum += reinterpret_cast<const float*>(by_place)[each * HIDDEN + column];
    }
    reinterpret_cast<float*>(block_partials)[column] = sum;
  }
#endif
}

#else

// The second read of a row and the partial sums mostly stay in L2.
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
    rms_norm_backward(const Arguments arguments) {
  Partial* partials = arguments.partials + 1ULL * blockIdx.x * kAccesses;
  unsigned turn = 0;
  for (long long row = blockIdx.x; row < arguments.rows; row += gridDim.x, ++turn) {
    const Access* upstream = arguments.upstream + row * arguments.upstream_stride;
    const Access* x = arguments.x + row * arguments.x_stride;
    RowSums sums = {};
#pragma unroll 2
    for (unsigned access = threadIdx.x; access < kAccesses; access += THREADS) {
      add_to(sums, upstream[access], x[access], arguments.weight[access]);
    }
    const RowFactors factors = row_factors(sums, arguments.eps, turn);
#pragma unroll 1
    for (unsigned access = threadIdx.x; access < kAccesses; access += THREADS) {
      Partial partial = {};
      if (turn > 0) partial = partials[access];
      arguments.x_gradient[row * kAccesses + access] =
          x_gradient(upstream[access], x[access], arguments.weight[access], factors, partial);
      partials[access] = partial;
    }
  }
}

#endif
