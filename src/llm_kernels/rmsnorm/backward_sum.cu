// Adds the rows of partial sums from backward.cu in a fixed order: the weight's gradient.
//
// Defined by the launcher:
//   ELEMENT   Half, Bfloat or Single
//   COLUMNS   columns per block
//   LANES     threads that share a column

#include "elements.cuh"

// Latency is this kernel's whole cost, so a thread has this many loads in flight: on an H100,
// enough for two rows from each multiprocessor.
constexpr int kLoads = 17;

struct Arguments {
  ELEMENT::Scalar* weight_gradient;
  const float* partials;
  unsigned rows, hidden;
};

extern "C" __global__ void __launch_bounds__(COLUMNS* LANES)
    rms_norm_weight_gradient(const Arguments arguments) {
  __shared__ float lane_sums[LANES][COLUMNS];
  const unsigned place = threadIdx.x % COLUMNS, lane = threadIdx.x / COLUMNS;
  const unsigned column = blockIdx.x * COLUMNS + place;
  const float* partials = arguments.partials + min(column, arguments.hidden - 1);

  float sum = 0.0f;
#pragma unroll 1
  for (unsigned first = lane; first < arguments.rows; first += kLoads * LANES) {
    float loaded[kLoads];
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
      const unsigned row = first + load * LANES;
      loaded[load] = row < arguments.rows ? partials[1ULL * row * arguments.hidden] : 0.0f;
    }
#pragma unroll
    for (int load = 0; load < kLoads; ++load) sum += loaded[load];
  }
  lane_sums[lane][place] = sum;
  __syncthreads();

  if (lane == 0 && column < arguments.hidden) {
    float total[2] = {};
#pragma unroll
    for (int each = 0; each < LANES; ++each) total[0] += lane_sums[each][place];
    arguments.weight_gradient[column] = ELEMENT::narrow(total);
  }
}
