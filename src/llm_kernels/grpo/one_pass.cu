// Scores a row of logits and writes its gradient, with one read and one write of it.
//
// A cluster of blocks shares a row, and keeps it in shared memory between the sum and the gradient.
// As in the Triton kernels, the loops move 16 bytes per access and leave a few stragglers to single
// threads: the ends of the row, and the access that holds the chosen token.
//
// Defined by the launcher:
//   ELEMENT          Half, Bfloat or Single
//   CLUSTER          blocks per row; above 1 it takes Hopper
//   THREADS          per block
//   UNROLL           accesses that a thread has in flight
//   RESIDENT         blocks that must fit on a multiprocessor, which caps the registers
//   HELD             accesses that fit in a block's shared memory; any more are read twice
//   IN_STEP          1 if the gradient's rows are aligned like the logits'
//   HYPERPARAMETERS  their names
//   SLOPE            the loss's derivative in lp, as an expression

#include "elements.cuh"
#include "exchange.cuh"

using Scalar = ELEMENT::Scalar;
constexpr int kPerWord = 4 / sizeof(Scalar);
constexpr int kWidth = 4 * kPerWord;
constexpr int kWarps = THREADS / 32;
constexpr int kBodyAlignment = 64;
constexpr float kLog2E = 1.4426950408889634f;
// Stands in for the largest logit until there is one: -inf minus -inf would be NaN.
constexpr float kLowest = -3.4028234663852886e38f;

struct Numbers {
  float HYPERPARAMETERS;
};

struct Arguments {
  const Scalar* logits;
  Scalar* out;  // may be the logits
  const long long* ids;
  const bool* valid;
  float4* scores;
  const float *old, *ref, *corrections;  // null if absent
  const float *advantages, *weights;
  long long group_stride, row_stride, out_group_stride, out_row_stride;
  int vocabulary, rows, scored, first, length, corrects_each_token;
  float inverse_temperature, scale;
  Numbers numbers;
};

union Access {
  uint4 whole;
  unsigned words[4];
  Scalar elements[kWidth];
};

__device__ float widened(unsigned word) {
  float values[kPerWord];
  ELEMENT::widen(word, values);
  return values[0];
}

__device__ Scalar narrowed(float value) {
  const float values[2] = {value, 0.0f};
  return ELEMENT::narrow(values);
}

__device__ float exp2_fast(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// A sum of exponentials, relative to the largest logit so far.
struct __align__(8) Partial {
  float peak, sum;

  __device__ void raise_to(float logit, float rate) {
    const float higher = fmaxf(peak, logit);
    sum *= exp2_fast((peak - higher) * rate);
    peak = higher;
  }
  __device__ float term(float logit, float rate) const { return exp2_fast((logit - peak) * rate); }
};

__device__ Partial over_warp(Partial part, float rate) {
  float peak = part.peak;
  for (int distance = 16; distance; distance /= 2) {
    peak = fmaxf(peak, __shfl_xor_sync(0xffffffffu, peak, distance));
  }
  part.raise_to(peak, rate);
  for (int distance = 16; distance; distance /= 2) {
    part.sum += __shfl_xor_sync(0xffffffffu, part.sum, distance);
  }
  return part;
}

__shared__ Exchange<Partial, CLUSTER, kWarps> parts;

// Every warp tells every block, and each then adds up in the same order, to the same bits.
__device__ Partial over_row(Partial part, float rate) {
  const int lane = threadIdx.x % 32;
  parts.share(over_warp(part, rate));
  Partial whole = {kLowest, 0.0f};
  for (int index = lane; index < CLUSTER * kWarps; index += 32) {
    const Partial other = parts.values[index];
    whole.raise_to(other.peak, rate);
    whole.sum += other.sum * whole.term(other.peak, rate);
  }
  return over_warp(whole, rate);
}

// Which of a row's columns fall to this block and thread.
struct Share {
  int head;        // columns before the aligned body
  int begin, end;  // this block's accesses of the body
  int skipped;     // the access that holds the chosen token
  int straggler;   // this thread's single column, or -1

  __device__ Share(const Scalar* row, int vocabulary, int column, int block) {
    const int to_boundary = -reinterpret_cast<long long>(row) & (kBodyAlignment - 1);
    head = min(to_boundary / static_cast<int>(sizeof(Scalar)), vocabulary);
    const int accesses = (vocabulary - head) / kWidth;
    const int each = (accesses + 8 * CLUSTER - 1) / (8 * CLUSTER) * 8;
    begin = block * each;
    end = min(begin + each, accesses);
    skipped = column >= head && column - head < accesses * kWidth ? (column - head) / kWidth : -1;

    const int index = threadIdx.x, in_tail = head + accesses * kWidth + index - 32;
    straggler = -1;
    if (block > 0) return;
    if (index < head) straggler = index;
    if (index >= 32 && in_tail < vocabulary) straggler = in_tail;
    if (index >= 48 && index < 48 + kWidth && skipped >= 0) {
      straggler = head + skipped * kWidth + index - 48;
    }
  }
};

__device__ void store(Scalar* body, int index, uint4 words) {
#if IN_STEP
  __stwb(reinterpret_cast<uint4*>(body) + index, words);
#else
  const Access access = {words};
#pragma unroll
  for (int i = 0; i < kWidth; ++i) body[index * kWidth + i] = access.elements[i];
#endif
}

// This thread's part of the sum over the body. Each thread later reads back only what it held.
__device__ Partial sum_and_hold(const uint4* body, const Share& share, uint4* held, float rate) {
  Partial part = {kLowest, 0.0f};
  for (int start = share.begin + threadIdx.x; start < share.end; start += UNROLL * THREADS) {
    Access accesses[UNROLL];
#pragma unroll
    for (int slot = 0; slot < UNROLL; ++slot) {
      const int index = start + slot * THREADS;
      for (unsigned& word : accesses[slot].words) word = ELEMENT::kMinusInfinity;
      if (index < share.end && index != share.skipped) accesses[slot].whole = __ldcg(body + index);
    }
    unsigned largest = ELEMENT::kMinusInfinity;
#pragma unroll
    for (int slot = 0; slot < UNROLL; ++slot) {
      const int place = start - share.begin + slot * THREADS;
      if (place < HELD) held[place] = accesses[slot].whole;
      for (unsigned word : accesses[slot].words) largest = ELEMENT::larger(largest, word);
    }
    float values[kPerWord];
    ELEMENT::widen(largest, values);
    part.raise_to(fmaxf(values[0], values[kPerWord - 1]), rate);
#pragma unroll
    for (int slot = 0; slot < UNROLL; ++slot) {
      for (unsigned word : accesses[slot].words) {
        ELEMENT::widen(word, values);
        for (float value : values) part.sum += part.term(value, rate);
      }
    }
  }
  return part;
}

__device__ uint4 gradient_of(uint4 logits, Partial whole, float rate, float factor) {
  const auto of_word = [&](unsigned word) {
    float values[kPerWord];
    ELEMENT::widen(word, values);
#pragma unroll
    for (int i = 0; i < kPerWord; ++i) values[i] = whole.term(values[i], rate) * factor;
    return ELEMENT::narrow(values);
  };
  return {of_word(logits.x), of_word(logits.y), of_word(logits.z), of_word(logits.w)};
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
#if CLUSTER > 1
    __cluster_dims__(CLUSTER, 1, 1)
#endif
        grpo_one_pass_held(const Arguments arguments) {
  extern __shared__ uint4 held[];
  const int block = blockIdx.x % CLUSTER, row_index = blockIdx.x / CLUSTER;
  const int group = row_index / arguments.rows, position = row_index % arguments.rows;
  const int token = arguments.first + group * arguments.scored + position;
  const Scalar* row =
      arguments.logits + group * arguments.group_stride + position * arguments.row_stride;
  Scalar* out =
      arguments.out + group * arguments.out_group_stride + position * arguments.out_row_stride;

  const bool is_scored = position < arguments.scored;
  const long long id = is_scored ? arguments.ids[token] : -1;
  const bool is_valid = is_scored && arguments.valid[token];
  const int column = is_valid && id >= 0 && id < arguments.vocabulary ? id : -1;
  const Share share(row, arguments.vocabulary, column, block);
  const uint4* body = reinterpret_cast<const uint4*>(row + share.head);
  const float rate = arguments.inverse_temperature * kLog2E;

  Partial whole = {0.0f, 0.0f};
  float straggler = 0.0f, own_gradient = 0.0f, factor = 0.0f;
  if (is_valid) {
    parts.prepare();
    // An id outside the row scores NaN.
    const unsigned own_bits = column >= 0 ? row[column] : 0x7fff7fffu;
    const bool straggles = share.straggler >= 0 && share.straggler != column;
    const unsigned straggler_bits = straggles ? row[share.straggler] : ELEMENT::kMinusInfinity;
    Partial part = sum_and_hold(body, share, held, rate);

    const int sequence = token / arguments.length;
    const float advantage = arguments.advantages[sequence], weight = arguments.weights[sequence];
    const int corrected = arguments.corrects_each_token ? token : sequence;
    const float correction = arguments.corrections ? arguments.corrections[corrected] : 1.0f;
    float old = arguments.old ? arguments.old[token] : 0.0f;
    float ref = arguments.ref ? arguments.ref[token] : 0.0f;

    const float own = widened(own_bits);
    straggler = widened(straggler_bits);
    part.raise_to(fmaxf(own, straggler), rate);
    part.sum += part.term(straggler, rate);
    whole = over_row(part, rate);

    const float total = whole.sum + whole.term(own, rate), missed = __fdividef(whole.sum, total);
    const float lp = (own - whole.peak) * arguments.inverse_temperature - logf(total);
    if (block == 0 && threadIdx.x == 0) arguments.scores[token] = {lp, whole.peak, total, missed};
    if (!arguments.old) old = lp;
    if (!arguments.ref) ref = lp;
    const Numbers& numbers = arguments.numbers;
    const float slope = SLOPE * (weight * arguments.scale) * arguments.inverse_temperature;
    own_gradient = slope * missed;
    factor = __fdividef(-slope, total);
  }

  if (share.straggler >= 0) {
    const float gradient = whole.term(straggler, rate) * factor;
    out[share.straggler] = narrowed(share.straggler == column ? own_gradient : gradient);
  }
  if (is_valid) {
    const int held_end = min(share.begin + HELD, share.end);
    int index = share.begin + threadIdx.x;
#pragma unroll 2
    for (; index < held_end; index += THREADS) {
      const uint4 gradient = gradient_of(held[index - share.begin], whole, rate, factor);
      if (index != share.skipped) store(out + share.head, index, gradient);
    }
#pragma unroll 1
    for (; index < share.end; index += THREADS) {
      if (index == share.skipped) continue;
      store(out + share.head, index, gradient_of(__ldcs(body + index), whole, rate, factor));
    }
  } else {
#pragma unroll 1
    for (int index = share.begin + threadIdx.x; index < share.end; index += THREADS) {
      store(out + share.head, index, {});
    }
  }
}
