// RMSNorm over rows, optionally after adding a residual in place.
//
// Defined by the launcher:
//   ELEMENT  Half, Bfloat or Single
//   WIDTH    elements per memory access: 16 bytes' worth, or 1
//   THREADS  threads per row: a multiple of 32, or a power of two below it
//   ROWS     rows per block; 1 if THREADS > 32
//   HELD     accesses that a thread keeps in registers; 0 reads a long row twice instead
//   FUSED    1 adds the residual
//
// It includes no header, so NVRTC alone compiles it.

struct Arguments {
  char* out;
  const char* x;
  char* residual;
  const char* weight;
  long long out_stride, x_stride, residual_stride;  // bytes
  long long rows;
  int accesses;  // per row
  float inverse_hidden;
  float eps;
};

// Each element type converts between a 32-bit word and the floats in it.
struct Half {
  static constexpr int kPerWord = 2;
  static __device__ void widen(unsigned word, float* values) {
    asm("{.reg .b16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high;}"
        : "=f"(values[0]), "=f"(values[1])
        : "r"(word));
  }
  static __device__ unsigned narrow(const float* values) {
    unsigned word;
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(values[0]), "f"(values[1]));
    return word;
  }
};

struct Bfloat {
  static constexpr int kPerWord = 2;
  static __device__ void widen(unsigned word, float* values) {
    values[0] = __uint_as_float(word << 16);
    values[1] = __uint_as_float(word & 0xffff0000u);
  }
  static __device__ unsigned narrow(const float* values) {
    unsigned word;
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(values[0]), "f"(values[1]));
    return word;
  }
};

struct Single {
  static constexpr int kPerWord = 1;
  static __device__ void widen(unsigned word, float* values) { values[0] = __uint_as_float(word); }
  static __device__ unsigned narrow(const float* values) { return __float_as_uint(values[0]); }
};

constexpr int kPerWord = ELEMENT::kPerWord;
constexpr int kAccessBytes = WIDTH * 4 / kPerWord;
constexpr int kWords = (kAccessBytes + 3) / 4;

// One access, still packed: half the registers of its floats. A lone 16-bit element has a zero
// beside it, which adds nothing to the sum of squares.
struct alignas(4 * kWords) Packed {
  unsigned words[kWords];
};

__device__ Packed load(const char* row, int access) {
  const char* at = row + static_cast<long long>(access) * kAccessBytes;
  if constexpr (kAccessBytes == 2) return {*reinterpret_cast<const unsigned short*>(at)};
  return *reinterpret_cast<const Packed*>(at);
}

__device__ void store(char* row, int access, const Packed& packed) {
  char* at = row + static_cast<long long>(access) * kAccessBytes;
  if constexpr (kAccessBytes == 2) {
    *reinterpret_cast<unsigned short*>(at) = packed.words[0];
  } else {
    *reinterpret_cast<Packed*>(at) = packed;
  }
}

// Combines two accesses element by element in fp32, and rounds once.
template <typename Operation>
__device__ Packed combine(const Packed& first, const Packed& second, Operation operation) {
  Packed result;
#pragma unroll
  for (int word = 0; word < kWords; ++word) {
    float a[kPerWord], b[kPerWord];
    ELEMENT::widen(first.words[word], a);
    ELEMENT::widen(second.words[word], b);
#pragma unroll
    for (int i = 0; i < kPerWord; ++i) a[i] = operation(a[i], b[i]);
    result.words[word] = ELEMENT::narrow(a);
  }
  return result;
}

__device__ Packed add(const Packed& x, const Packed& residual) {
  return combine(x, residual, [](float a, float b) { return a + b; });
}

__device__ Packed normalise(const Packed& x, const Packed& weight, float scale) {
  return combine(x, weight, [scale](float a, float w) { return a * scale * w; });
}

__device__ float sum_of_squares(const Packed& packed) {
  float sum = 0.0f;
#pragma unroll
  for (int word = 0; word < kWords; ++word) {
    float values[kPerWord];
    ELEMENT::widen(packed.words[word], values);
#pragma unroll
    for (int i = 0; i < kPerWord; ++i) sum += values[i] * values[i];
  }
  return sum;
}

// The row's total, in every one of its threads, after at most one barrier.
__device__ float row_total(float sum) {
#pragma unroll
  for (int distance = (THREADS < 32 ? THREADS : 32) / 2; distance > 0; distance /= 2) {
    sum += __shfl_xor_sync(0xffffffffu, sum, distance);
  }
#if THREADS > 32
  __shared__ __align__(16) float warp_sums[THREADS / 32];
  if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = sum;
  __syncthreads();
  sum = warp_sums[0];
#pragma unroll
  for (int warp = 1; warp < THREADS / 32; ++warp) sum += warp_sums[warp];
#endif
  return sum;
}

extern "C" __global__ void __launch_bounds__(THREADS* ROWS) rms_norm(const Arguments arguments) {
  const int lane = ROWS == 1 ? threadIdx.x : threadIdx.x % THREADS;
  const long long row = 1LL * blockIdx.x * ROWS + (ROWS == 1 ? 0 : threadIdx.x / THREADS);
  // Threads past the last row do no access, but stay for the shuffles.
  const int accesses = ROWS == 1 || row < arguments.rows ? arguments.accesses : 0;
  const char* x = arguments.x + row * arguments.x_stride;
  char* residual = arguments.residual + row * arguments.residual_stride;
  char* out = arguments.out + row * arguments.out_stride;
  float sum = 0.0f;

#if HELD > 0
  // Every load is in flight before the first use, so a row waits for memory once.
  Packed values[HELD] = {}, residuals[HELD] = {}, weights[HELD] = {};
#pragma unroll
  for (int i = 0, access = lane; i < HELD; ++i, access += THREADS) {
    if (access < accesses) values[i] = load(x, access);
    if (FUSED && access < accesses) residuals[i] = load(residual, access);
    if (access < accesses) weights[i] = load(arguments.weight, access);
  }
#pragma unroll
  for (int i = 0, access = lane; i < HELD; ++i, access += THREADS) {
    if (FUSED) values[i] = add(values[i], residuals[i]);
    if (FUSED && access < accesses) store(residual, access, values[i]);
    sum += sum_of_squares(values[i]);
  }
  const float scale = rsqrtf(row_total(sum) * arguments.inverse_hidden + arguments.eps);
#pragma unroll
  for (int i = 0, access = lane; i < HELD; ++i, access += THREADS) {
    if (access < accesses) store(out, access, normalise(values[i], weights[i], scale));
  }
#else
#pragma unroll 4
  for (int access = lane; access < accesses; access += THREADS) {
    Packed value = load(x, access);
    if (FUSED) {
      value = add(value, load(residual, access));
      store(residual, access, value);
    }
    sum += sum_of_squares(value);
  }
  const float scale = rsqrtf(row_total(sum) * arguments.inverse_hidden + arguments.eps);
  // Each thread reads back only what it read or wrote itself, mostly from L2.
#pragma unroll 4
  for (int access = lane; access < accesses; access += THREADS) {
    const Packed value = load(FUSED ? residual : x, access);
    store(out, access, normalise(value, load(arguments.weight, access), scale));
  }
#endif
}
