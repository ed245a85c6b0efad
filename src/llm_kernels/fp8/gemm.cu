// y = bf16(x_scale * w_scale * (x @ w') + bias) for e4m3 operands, on Hopper.
//
// One thread streams both operands into a ring of stages, 128 columns of K to a stage. One or two
// warpgroups multiply them. A block goes on to further tiles, loading the next during an epilogue.
//
// BLOCK_M, BLOCK_N  rows of x and of w in a tile
// SWAP              w is the tensor cores' A operand, which comes in slabs of 64 rows, and x is B,
//                   which may be as narrow as 8. Otherwise x is A.
// CONSUMERS, SLABS  warpgroups that multiply, and slabs for each
// CLUSTER_M, _N     blocks that share a tile of w, or of x. Each fetches a part for all.
// CLUSTER_K         blocks that split K, and add their sums in a fixed order
// PRECISE           sums leave the tensor cores' short accumulators after every stage
// CHUNK             columns in a box of the output; 0 stores straight from registers
// THREADS           the consumers and a warp, or a warpgroup that gives them its registers
#include "elements.cuh"
#include "hopper.cuh"

struct Arguments {
  TensorMap x_map, w_map, y_map;
  const unsigned char* w;
  unsigned short* y;
  const unsigned *x_scale, *w_scale;
  const void* bias;
  long long w_stride;
  int m, n, k;
  int bias_bytes;        // 0, 2 for bf16 or 4 for fp32
  int tiles_m, tiles_n;  // counted in whole clusters
  int group;             // tiles along M that are walked together, to share operands in L2
  int stages;
  int burst;     // stages requested at once, which makes longer runs within a DRAM page
  int prefetch;  // bytes of each row of w to request before the tensor map has arrived
  int evict_first;
  int stagger;  // whether tiles start at different places along K
  int chunks;  // boxes of output that a warp has room for
  int scratch_offset, ring_offset;
};

constexpr int STEP = 128;
constexpr int MOST_STAGES = 16;
constexpr int CLUSTER = CLUSTER_M * CLUSTER_N * CLUSTER_K;
constexpr int SHARERS = CLUSTER_M * CLUSTER_N;
constexpr int A_ROWS = SWAP ? BLOCK_N : BLOCK_M;
constexpr int WIDTH = SWAP ? BLOCK_M : BLOCK_N;
constexpr int STAGE_BYTES = (BLOCK_M + BLOCK_N) * STEP;
constexpr int WARPS = 4 * CONSUMERS;
constexpr int CONSUMER_THREADS = 32 * WARPS;
constexpr bool TRADES_REGISTERS = THREADS == CONSUMER_THREADS + 128;

// A fragment is a warp's 16 x 8 piece of the tile. Lane l holds columns 2 * (l % 4) and the next,
// first of row l / 4 and then of row l / 4 + 8.
constexpr int FRAGMENTS_ACROSS = WIDTH / 8;
constexpr int FRAGMENTS = WARPS * SLABS * FRAGMENTS_ACROSS;
constexpr int FRAGMENT_BYTES = 32 * sizeof(float4);
constexpr int FRAGMENTS_PER_OWNER = (FRAGMENTS + CLUSTER_K - 1) / CLUSTER_K;

using Sums = float[SLABS][WIDTH / 2];

// The start of shared memory. Scratch for the epilogue follows, and then the ring.
struct Control {
  Word64 full[MOST_STAGES], empty[MOST_STAGES], sums_arrived;
  alignas(16) float2 w_scale_and_bias[BLOCK_N];
  float x_scale[BLOCK_M];
};
static_assert(sizeof(Control) <= 512 + 8 * BLOCK_N + 4 * BLOCK_M, "the host reserves this much");

__device__ inline Control& control() { return *reinterpret_cast<Control*>(shared_memory()); }
__device__ inline Address full(int stage) { return address_of(control().full) + 8 * stage; }
__device__ inline Address empty(int stage) { return address_of(control().empty) + 8 * stage; }
__device__ inline int cluster_rank() { return blockIdx.x % CLUSTER; }
__device__ inline int first_tile() { return blockIdx.x / CLUSTER; }
__device__ inline int tile_stride() { return gridDim.x / CLUSTER; }

struct Cursor {
  int stage = 0, parity = 0;
  __device__ Cursor after(int steps, int stages) const {
    const bool wraps = stage + steps >= stages;
    return {stage + steps - (wraps ? stages : 0), parity ^ wraps};
  }
};

struct Corner {
  int m, n;
};

__device__ inline Corner corner_of(const Arguments& p, unsigned tile) {
  unsigned down = 0, across = tile;
  if (p.tiles_m > 1) {
    const unsigned per_group = p.group * p.tiles_n, top = tile / per_group * p.group;
    const unsigned height = min(p.group, p.tiles_m - int(top)), within = tile % per_group;
    down = top + within % height;
    across = within / height;
  }
  return {int(down * CLUSTER_M + cluster_rank() % CLUSTER_M) * BLOCK_M,
          int(across * CLUSTER_N + cluster_rank() % CLUSTER_N) * BLOCK_N};
}

struct Steps {
  int begin, end;
};

__device__ inline Steps own_steps(const Arguments& p) {
  const unsigned steps = (p.k + STEP - 1u) / STEP, part = cluster_rank() % CLUSTER_K;
  return {int(steps * part / CLUSTER_K), int(steps * (part + 1) / CLUSTER_K)};
}

// Loading

// The steps wrap around. Only the producer knows: to the consumers, any order is the same.
__device__ inline int first_step(const Arguments& p, Steps steps, unsigned tile) {
  if (!p.stagger) return steps.begin;
  return steps.begin + (tile * 13 % 32 * unsigned(steps.end - steps.begin) / 32 & ~1u);
}

template <int Rows, int Sharers>
__device__ inline void load_operand(Address to, const TensorMap& map, int step, int row,
                                    Address barrier, Word64 policy) {
  if constexpr (Sharers == 1) {
    load_box(to, map, step * STEP, row, barrier, policy);
  } else {
    const int part = cluster_rank() * (Rows / Sharers);
    broadcast_box(to + part * STEP, map, step * STEP, row + part, barrier, policy,
                  (1 << Sharers) - 1);
  }
}

__device__ inline void produce(const Arguments& p) {
  const Address ring = address_of(shared_memory()) + p.ring_offset;
  const Word64 x_policy = cache_policy(false), w_policy = cache_policy(p.evict_first);
  const Steps steps = own_steps(p);
  Cursor at;
  for (int tile = first_tile(); tile < p.tiles_m * p.tiles_n; tile += tile_stride()) {
    const Corner corner = corner_of(p, tile);
    int free_stages = 0, step = first_step(p, steps, tile);
#pragma unroll 1
    for (int left = steps.end - steps.begin; left > 0; --left, --free_stages) {
      if (free_stages == 0) {
        // Every warp releases stages in order, so the last of a burst speaks for the others.
        free_stages = min(p.burst, left);
        const Cursor last = at.after(free_stages - 1, p.stages);
        barrier_wait(empty(last.stage), last.parity ^ 1);
      }
      const Address a = ring + at.stage * STAGE_BYTES, b = a + A_ROWS * STEP;
      const Address barrier = full(at.stage);
      barrier_arrive_expecting(barrier, STAGE_BYTES);
      load_operand<BLOCK_N, CLUSTER_M>(SWAP ? a : b, p.w_map, step, corner.n, barrier, w_policy);
      load_operand<BLOCK_M, CLUSTER_N>(SWAP ? b : a, p.x_map, step, corner.m, barrier, x_policy);
      step = step + 1 < steps.end ? step + 1 : steps.begin;
      at = at.after(1, p.stages);
    }
  }
  if constexpr (SHARERS > 1) {
    // The block must outlive the other blocks' arrivals at its barriers.
#pragma unroll 1
    for (int i = 0; i < p.stages; ++i, at = at.after(1, p.stages)) {
      barrier_wait(empty(at.stage), at.parity ^ 1);
    }
  }
}

__device__ inline void prefetch_weights(const Arguments& p) {
  constexpr int PIECE = 64, LANES_PER_ROW = 4;
  const int top = corner_of(p, first_tile()).n, rows = min(BLOCK_N, p.n - top);
  const int begin = first_step(p, own_steps(p), first_tile()) * STEP;
  const int bytes = min(p.prefetch, p.k - begin);
#pragma unroll 1
  for (int row = threadIdx.x / LANES_PER_ROW; row < rows; row += CONSUMER_THREADS / LANES_PER_ROW) {
#pragma unroll 1
    for (int at = threadIdx.x % LANES_PER_ROW * PIECE; at < bytes; at += LANES_PER_ROW * PIECE) {
      prefetch_to_l2(p.w + (top + row) * p.w_stride + begin + at);
    }
  }
}

// A tile's scales and bias: requested before its main loop, and shared after it.
struct Factors {
  static constexpr int X_EACH = (BLOCK_M + CONSUMER_THREADS - 1) / CONSUMER_THREADS;
  static constexpr int W_EACH = (BLOCK_N + CONSUMER_THREADS - 1) / CONSUMER_THREADS;
  unsigned x_scale[X_EACH], w_scale[W_EACH], bias[W_EACH];

  __device__ Factors(const Arguments& p, Corner corner) {
#pragma unroll
    for (int i = 0; i < X_EACH; ++i) {
      const int row = min(int(threadIdx.x) + i * CONSUMER_THREADS, BLOCK_M - 1);
      x_scale[i] = load_early(p.x_scale + min(corner.m + row, p.m - 1));
    }
#pragma unroll
    for (int i = 0; i < W_EACH; ++i) {
      const int row = min(int(threadIdx.x) + i * CONSUMER_THREADS, BLOCK_N - 1);
      const int n = min(corner.n + row, p.n - 1);
      w_scale[i] = load_early(p.w_scale + n);
      bias[i] = 0;
      if (p.bias_bytes == 2) bias[i] = load_early(static_cast<const unsigned short*>(p.bias) + n);
      if (p.bias_bytes == 4) bias[i] = load_early(static_cast<const unsigned*>(p.bias) + n);
    }
  }

  __device__ void share(const Arguments& p) const {
    sync_first_threads<CONSUMER_THREADS>();  // The previous tile's are no longer read.
#pragma unroll
    for (int i = 0; i < X_EACH; ++i) {
      const int row = threadIdx.x + i * CONSUMER_THREADS;
      if (row < BLOCK_M) control().x_scale[row] = __uint_as_float(x_scale[i]);
    }
#pragma unroll
    for (int i = 0; i < W_EACH; ++i) {
      const int row = threadIdx.x + i * CONSUMER_THREADS;
      const float wide_bias = __uint_as_float(bias[i] << (p.bias_bytes == 2 ? 16 : 0));
      if (row < BLOCK_N) control().w_scale_and_bias[row] = {__uint_as_float(w_scale[i]), wide_bias};
    }
    sync_first_threads<CONSUMER_THREADS>();
  }
};

// Multiplying

__device__ inline void release(int stage) {
  const int lane = threadIdx.x % 32;
  if constexpr (SHARERS == 1) {
    if (lane == 0) barrier_arrive(empty(stage));
  } else {
    if (lane < SHARERS) barrier_arrive_remote(in_block(empty(stage), lane));
  }
}

__device__ inline void multiply_slab(float (&sums)[WIDTH / 2], Address stage, int slab, bool add) {
  const Word64 a = operand_at(stage + slab * 64 * STEP), b = operand_at(stage + A_ROWS * STEP);
#pragma unroll
  for (int k = 0; k < STEP; k += 32) mma(sums, a + k / 16, b + k / 16, add || k > 0);
}

__device__ inline void multiply_tile(const Arguments& p, Corner corner, int warp, Cursor& at,
                                     Sums& sums) {
  const Address ring = address_of(shared_memory()) + p.ring_offset;
  const int first_slab = warp / 4 * SLABS;
  const Steps steps = own_steps(p);
  const Factors factors(p, corner);
#pragma unroll
  for (int slab = 0; slab < SLABS; ++slab) {
#pragma unroll
    for (float& sum : sums[slab]) sum = 0;
    pin(sums[slab]);
  }

  [[maybe_unused]] float partial[WIDTH / 2];
  [[maybe_unused]] int in_use = -1;
#pragma unroll 1
  for (int step = steps.begin; step < steps.end; ++step, at = at.after(1, p.stages)) {
    const Address stage = ring + at.stage * STAGE_BYTES;
    barrier_wait(full(at.stage), at.parity);
    if constexpr (PRECISE) {
#pragma unroll
      for (int slab = 0; slab < SLABS; ++slab) {
        pin(partial);
        mma_begin();
        multiply_slab(partial, stage, first_slab + slab, false);
        mma_commit();
        mma_wait<0>();
        pin(partial);
        if (slab == SLABS - 1) release(at.stage);
#pragma unroll
        for (int i = 0; i < WIDTH / 2; ++i) sums[slab][i] += partial[i];
      }
    } else {
      mma_begin();
#pragma unroll
      for (int slab = 0; slab < SLABS; ++slab) {
        multiply_slab(sums[slab], stage, first_slab + slab, true);
      }
      mma_commit();
      // This step stays in flight, so that the tensor cores never wait for a barrier.
      mma_wait<1>();
      if (in_use >= 0) release(in_use);
      in_use = at.stage;
    }
  }
  factors.share(p);
  if constexpr (!PRECISE) {
    mma_wait<0>();
    if (in_use >= 0) release(in_use);
#pragma unroll
    for (int slab = 0; slab < SLABS; ++slab) pin(sums[slab]);
  }
}

// Storing

__device__ inline int top_row(int warp, int slab) {
  return (warp / 4 * SLABS + slab) * 64 + warp % 4 * 16;
}

__device__ inline float scaled(float sum, float x_scale, float2 w) {
  return fmaf(sum * x_scale, w.x, w.y);
}

// Straight to global memory, for any size and alignment of the output.
__device__ inline void store_fragment(const Arguments& p, Corner corner, int top, int across,
                                      const float* sums) {
  const int lane = threadIdx.x % 32, column = 8 * across + lane % 4 * 2;
  const int rows = min(BLOCK_M, p.m - corner.m), columns = min(BLOCK_N, p.n - corner.n);
  unsigned short* tile = p.y + (long long)corner.m * p.n + corner.n;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = top + lane / 4 + 8 * half;
    const int m = SWAP ? column : row, n = SWAP ? row : column;
    if (m >= rows || n >= columns) continue;
    const int next_m = m + SWAP, next_n = n + !SWAP;
    const Control& factors = control();
    const float values[] = {
        scaled(sums[2 * half], factors.x_scale[m], factors.w_scale_and_bias[n]),
        scaled(sums[2 * half + 1], factors.x_scale[next_m], factors.w_scale_and_bias[next_n])};
    const unsigned pair = Bfloat::narrow(values);
    unsigned short* first = tile + (long long)m * p.n + n;
    if (!SWAP && p.n % 2 == 0) {
      *reinterpret_cast<unsigned*>(first) = pair;
    } else {
      *first = pair;
      if (next_m < rows && next_n < columns) first[SWAP ? p.n : 1] = pair >> 16;
    }
  }
}

#if CHUNK
// Each warp fills boxes of 16 rows, which the copy engine stores while the next tile is multiplied.
__device__ inline void store_boxes(const Arguments& p, Corner corner, int warp, const Sums& sums) {
  constexpr int PITCH = 2 * CHUNK, BOX_BYTES = 16 * PITCH;
  constexpr int SWIZZLE = PITCH == 128 ? 7 : PITCH == 64 ? 3 : 0;
  const int lane = threadIdx.x % 32;
  unsigned char* boxes = shared_memory() + p.scratch_offset + warp * p.chunks * BOX_BYTES;
  int used = p.chunks;
#pragma unroll
  for (int slab = 0; slab < SLABS; ++slab) {
    const int top = top_row(warp, slab);
    const float x_scale[] = {control().x_scale[top + lane / 4],
                             control().x_scale[top + lane / 4 + 8]};
#pragma unroll
    for (int left = 0; left < WIDTH; left += CHUNK) {
      // All loads first: the compiler cannot tell that the stores leave the factors alone.
      unsigned pairs[CHUNK / 8][2];
#pragma unroll
      for (int i = 0; i < CHUNK / 8; ++i) {
        const float4 w = *reinterpret_cast<const float4*>(
            &control().w_scale_and_bias[left + 8 * i + lane % 4 * 2]);
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const float* two = &sums[slab][left / 2 + 4 * i + 2 * half];
          const float values[] = {scaled(two[0], x_scale[half], {w.x, w.y}),
                                  scaled(two[1], x_scale[half], {w.z, w.w})};
          pairs[i][half] = Bfloat::narrow(values);
        }
      }
      if (used == p.chunks) {
        if (lane == 0) wait_until_boxes_are_read();
        __syncwarp();
        used = 0;
      }
      unsigned char* box = boxes + used++ * BOX_BYTES;
#pragma unroll
      for (int i = 0; i < CHUNK / 8; ++i) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const int row = (lane / 4 + 8 * half) * PITCH;
          const int piece = i ^ (row >> 7 & SWIZZLE);
          *reinterpret_cast<unsigned*>(box + row + 16 * piece + lane % 4 * 4) = pairs[i][half];
        }
      }
      publish_to_copy_engine();
      __syncwarp();
      if (lane == 0) store_box(p.y_map, corner.n + left, corner.m + top, address_of(box));
    }
  }
}
#endif

__device__ inline int owned_fragments() {
  return (FRAGMENTS - cluster_rank() + CLUSTER_K - 1) / CLUSTER_K;
}

// Fragments are dealt to the cluster's blocks in turn. An owner adds what it gets in rank order.
__device__ inline void reduce_and_store(const Arguments& p, Corner corner, int warp,
                                        const Sums& sums) {
  constexpr int SENDER_BYTES = FRAGMENTS_PER_OWNER * FRAGMENT_BYTES;
  const unsigned char* inbox = shared_memory() + p.scratch_offset + threadIdx.x % 32 * 16;
  const Address arrived = address_of(&control().sums_arrived);
  const Address from_here = address_of(inbox) + cluster_rank() * SENDER_BYTES;
#pragma unroll
  for (int i = 0; i < SLABS * FRAGMENTS_ACROSS; ++i) {
    const unsigned fragment = i * WARPS + warp, owner = fragment % CLUSTER_K;
    send_four(in_block(from_here + fragment / CLUSTER_K * FRAGMENT_BYTES, owner),
              &sums[i / FRAGMENTS_ACROSS][i % FRAGMENTS_ACROSS * 4], in_block(arrived, owner));
  }
  barrier_wait(arrived, 0);
#pragma unroll 2
  for (int slot = warp; slot < owned_fragments(); slot += WARPS) {
    float total[4] = {};
#pragma unroll
    for (int sender = 0; sender < CLUSTER_K; ++sender) {
      const float4 part =
          *reinterpret_cast<const float4*>(inbox + sender * SENDER_BYTES + slot * FRAGMENT_BYTES);
      total[0] += part.x, total[1] += part.y, total[2] += part.z, total[3] += part.w;
    }
    const unsigned fragment = slot * CLUSTER_K + cluster_rank(), i = fragment / WARPS;
    store_fragment(p, corner, top_row(fragment % WARPS, i / FRAGMENTS_ACROSS), i % FRAGMENTS_ACROSS,
                   total);
  }
}

__device__ inline void consume(const Arguments& p, int warp) {
  Cursor at;
  // With CLUSTER_K there is a cluster for every tile, because the inbox serves only once.
  for (int tile = first_tile(); tile < p.tiles_m * p.tiles_n; tile += tile_stride()) {
    const Corner corner = corner_of(p, tile);
    Sums sums;
    multiply_tile(p, corner, warp, at, sums);
#if CLUSTER_K > 1
    reduce_and_store(p, corner, warp, sums);
#elif CHUNK
    store_boxes(p, corner, warp, sums);
#else
#pragma unroll
    for (int i = 0; i < SLABS * FRAGMENTS_ACROSS; ++i) {
      const int slab = i / FRAGMENTS_ACROSS, across = i % FRAGMENTS_ACROSS;
      store_fragment(p, corner, top_row(warp, slab), across, &sums[slab][4 * across]);
    }
#endif
  }
  if (CHUNK && threadIdx.x % 32 == 0) wait_until_boxes_are_read();
}

// One thread and a constant count: lanes would take turns here, each behind a fence of its own.
__device__ inline void set_up_loading(const Arguments& p) {
  prefetch_map(p.w_map);
  prefetch_map(p.x_map);
#pragma unroll
  for (int stage = 0; stage < MOST_STAGES; ++stage) barrier_init(full(stage), 1);
  publish_barriers();
}

__device__ inline void set_up_multiplying(const Arguments& p) {
#pragma unroll
  for (int stage = 0; stage < MOST_STAGES; ++stage) barrier_init(empty(stage), WARPS * SHARERS);
  if constexpr (CLUSTER_K > 1) {
    const Address arrived = address_of(&control().sums_arrived);
    barrier_init(arrived, 1);
    barrier_arrive_expecting(arrived, owned_fragments() * CLUSTER_K * FRAGMENT_BYTES);
  }
  publish_barriers();
  if (CHUNK) prefetch_map(p.y_map);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
#if CLUSTER_M * CLUSTER_N * CLUSTER_K > 1
    __cluster_dims__(CLUSTER, 1, 1)
#endif
        fp8_gemm(const __grid_constant__ Arguments p) {
  const int warp = warp_index();
  if (warp == WARPS && is_elected()) set_up_loading(p);
  if (warp == 0 && is_elected()) set_up_multiplying(p);
  __syncthreads();
  if constexpr (CLUSTER > 1) cluster_arrive();

  if (warp >= WARPS) {
    if constexpr (TRADES_REGISTERS) shrink_registers<40>();
    // Loads that stay within this block need not wait for the others' barriers to exist.
    if constexpr (SHARERS > 1) cluster_wait();
    if (warp == WARPS && is_elected()) produce(p);
    __syncwarp();
    if constexpr (CLUSTER_K > 1) cluster_wait();
  } else {
    if constexpr (TRADES_REGISTERS) grow_registers<232>();
    if (p.prefetch) prefetch_weights(p);
    if constexpr (CLUSTER > 1) cluster_wait();
    consume(p, warp);
  }
}
