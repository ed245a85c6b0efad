// y = bf16(x_scale * w_scale * (x @ w') + bias) for e4m3 operands, on Hopper.
//
// One thread streams both operands into a ring of stages, 128 columns of K to a stage. One or two
// warpgroups multiply them, and a warp fetches scales and bias. A block goes on to further tiles.
//
// BLOCK_M, BLOCK_N  rows of x and of w in a tile
// SWAP              w is the tensor cores' A operand, which comes in slabs of 64 rows, and x is B,
//                   which may be as narrow as 8. Otherwise x is A.
// CONSUMERS, SLABS  warpgroups that multiply, and slabs for each
// TURNS             2 gives each warpgroup whole tiles, so that one stores while the other
//                   multiplies. With 1 they share each tile.
// CLUSTER_M, _N     blocks that share a tile of w, or of x. Each fetches a part for all.
// CLUSTER_K         blocks that split K, and add their sums in a fixed order
// PRECISE           sums leave the tensor cores' short accumulators after every stage
// CHUNK             columns in a box of the output; 0 stores straight from registers
// HELD              boxes of a tile that wait in registers, to be stored during the next tile
// THREADS           the consumers and two warps, or a warpgroup that gives them its registers
#include "elements.cuh"
#include "hopper.cuh"
#include "overlap.cuh"

struct Arguments {
  TensorMap x_maps[2], w_maps[2];  // for whole boxes, and for the rows that remain
  TensorMap y_map;
  unsigned short* y;
  const float *x_scale, *w_scale;
  const void* bias;
  int m, n, k;
  int bias_bytes;        // 0, 2 for bf16 or 4 for fp32
  int tiles_m, tiles_n;  // counted in whole clusters
  int group;             // tiles along M that are walked together, to share operands in L2
  int stages;
  int burst;        // stages requested at once, which makes longer runs within a DRAM page
  int evict_first;  // whether w leaves L2 ahead of other data
  int stagger;      // whether tiles start at different places along K
  int chunks;       // boxes of output that a warp has room for
  int scratch_offset, ring_offset;
  int early_steps, early_pause;  // of w, fetched while earlier kernels run; cycles between two
};

constexpr int STEP = 128;
constexpr int MOST_STAGES = 16;
constexpr int CLUSTER = CLUSTER_M * CLUSTER_N * CLUSTER_K;
constexpr int SHARERS = CLUSTER_M * CLUSTER_N;
constexpr int A_ROWS = SWAP ? BLOCK_N : BLOCK_M;
constexpr int WIDTH = SWAP ? BLOCK_M : BLOCK_N;
constexpr int STAGE_BYTES = (BLOCK_M + BLOCK_N) * STEP;
constexpr int WARPS = 4 * CONSUMERS;
constexpr int WARPS_OF_A_TILE = WARPS / TURNS;
constexpr int CONSUMER_THREADS = 32 * WARPS;
constexpr bool TRADES_REGISTERS = THREADS == CONSUMER_THREADS + 128;

// A fragment is a warp's 16 x 8 piece of the tile. Lane l holds columns 2 * (l % 4) and the next,
// first of row l / 4 and then of row l / 4 + 8.
constexpr int FRAGMENTS_ACROSS = WIDTH / 8;
constexpr int FRAGMENTS = WARPS * SLABS * FRAGMENTS_ACROSS;
constexpr int FRAGMENT_BYTES = 32 * sizeof(float4);
constexpr int FRAGMENTS_PER_OWNER = (FRAGMENTS + CLUSTER_K - 1) / CLUSTER_K;

using Sums = float[SLABS][WIDTH / 2];

struct Factors {
  alignas(16) float2 w_scale_and_bias[BLOCK_N];
  float x_scale[BLOCK_M];
};

// The start of shared memory. Scratch for the epilogue follows, and then the ring.
struct Control {
  Word64 full[MOST_STAGES], empty[MOST_STAGES], sums_arrived, may_load;
  Word64 factors_full[TURNS], factors_empty[TURNS], may_multiply[TURNS];
  Factors factors[TURNS];
};
static_assert(sizeof(Control) <= 512 + TURNS * (8 * BLOCK_N + 4 * BLOCK_M), "as the host reserves");

__device__ inline Control& control() { return *reinterpret_cast<Control*>(shared_memory()); }
__device__ inline Address full(int stage) { return address_of(control().full) + 8 * stage; }
__device__ inline Address empty(int stage) { return address_of(control().empty) + 8 * stage; }
__device__ inline Address factors_full(int turn) {
  return address_of(control().factors_full) + 8 * turn;
}
__device__ inline Address factors_empty(int turn) {
  return address_of(control().factors_empty) + 8 * turn;
}
__device__ inline Address may_multiply(int turn) {
  return address_of(control().may_multiply) + 8 * turn;
}
__device__ inline Address may_load() { return address_of(&control().may_load); }
__device__ inline int turn_of(int warp) { return TURNS > 1 ? warp / WARPS_OF_A_TILE : 0; }
__device__ inline int first_slab_of(int warp) { return TURNS > 1 ? 0 : warp / 4 * SLABS; }
__device__ inline const Factors& factors_of(int warp) { return control().factors[turn_of(warp)]; }
__device__ inline int cluster_rank() { return blockIdx.x % CLUSTER; }
__device__ inline int first_tile() { return blockIdx.x / CLUSTER; }
__device__ inline int tile_stride() { return gridDim.x / CLUSTER; }

struct Cursor {
  int stage = 0, parity = 0;
  __device__ Cursor after(int steps, int stages) const {
    const bool wraps = stage + steps >= stages;
    return {stage + steps - (wraps ? stages : 0), parity ^ wraps};
  }
  __device__ Cursor far_after(unsigned steps, unsigned stages) const {
    return {int((stage + steps) % stages), parity ^ int((stage + steps) / stages % 2)};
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

// This block's part in loading a tile of x or w. The copy engine is slow to fill rows past the end
// with zeros, so none are loaded. Whatever the stage holds there gives sums that are not stored.
template <int Rows, int Sharers>
struct Operand {
  static constexpr int BOX = Rows / Sharers;

  const TensorMap* map;
  int row;
  bool has_rows;  // only a block of a cluster can lack them

  __device__ Operand(const TensorMap (&maps)[2], int top, int size) {
    row = top + offset();
    map = &maps[row + BOX > size];
    has_rows = row < size;
  }

  __device__ static int offset() { return Sharers > 1 ? cluster_rank() * BOX : 0; }

  // That arrive in a stage, from all the sharers.
  __device__ static int bytes(int top, int size) { return min(max(size - top, 0), Rows) * STEP; }

  __device__ static void prefetch(const TensorMap (&maps)[2], int size) {
    if (size >= BOX) prefetch_map(maps[0]);
    if (unsigned(size) % BOX) prefetch_map(maps[1]);
  }

  template <bool EvictFirst>
  __device__ void load(Address to, int step, Address barrier) const {
    if (SHARERS > 1 && !has_rows) return;
    if constexpr (Sharers == 1) {
      load_box<EvictFirst>(to, *map, step * STEP, row, barrier);
    } else {
      broadcast_box<EvictFirst>(to + offset() * STEP, *map, step * STEP, row, barrier,
                                (1 << Sharers) - 1);
    }
  }
};
using OfX = Operand<BLOCK_M, CLUSTER_N>;
using OfW = Operand<BLOCK_N, CLUSTER_M>;

// Spaced out, so that the loads of a kernel that is still running do not queue
// behind these. It stops as soon as this block may load.
__device__ inline void fetch_weights_early(const Arguments& p) {
  const Steps steps = own_steps(p);
  const OfW w(p.w_maps, corner_of(p, first_tile()).n, p.n);
  int step = first_step(p, steps, first_tile());
#pragma unroll 1
  for (int left = w.has_rows ? min(p.early_steps, steps.end - steps.begin) : 0; left > 0; --left) {
    const unsigned start = clock();
    do {
      if (first_phase_is_over(may_load())) return;
    } while (unsigned(clock()) - start < p.early_pause);
    fetch_box_into_l2(*w.map, step * STEP, w.row);
    step = step + 1 < steps.end ? step + 1 : steps.begin;
  }
}

__device__ inline void produce(const Arguments& p) {
  const Address ring = address_of(shared_memory()) + p.ring_offset;
  const Steps steps = own_steps(p);
  Cursor at;
  // The consumers store only after the factors have come, so they need no wait of their own.
  wait_for_earlier_kernels();
  let_next_kernel_start();
  barrier_arrive(may_load());
  for (int tile = first_tile(); tile < p.tiles_m * p.tiles_n; tile += tile_stride()) {
    const Corner corner = corner_of(p, tile);
    const OfX x(p.x_maps, corner.m, p.m);
    const OfW w(p.w_maps, corner.n, p.n);
    const int bytes = OfX::bytes(corner.m, p.m) + OfW::bytes(corner.n, p.n);
    int free_stages = 0, step = first_step(p, steps, tile);
#pragma unroll 1
    for (int left = steps.end - steps.begin; left > 0; --left, --free_stages) {
      if (free_stages == 0) {
        free_stages = min(p.burst, left);
        // The last would speak for the others, but PTX requires a wait on each phase of a barrier.
        Cursor next = at;
        int awaited = free_stages;
#pragma unroll 1
        do {
          barrier_wait(empty(next.stage), next.parity ^ 1);
          next = next.after(1, p.stages);
        } while (--awaited);
      }
      const Address a = ring + at.stage * STAGE_BYTES, b = a + A_ROWS * STEP;
      const Address barrier = full(at.stage);
      barrier_arrive_expecting(barrier, bytes);
      if (p.evict_first) {
        w.load<true>(SWAP ? a : b, step, barrier);
      } else {
        w.load<false>(SWAP ? a : b, step, barrier);
      }
      x.load<false>(SWAP ? b : a, step, barrier);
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

// All loads first, so that they cost one trip to memory.
__device__ inline void fetch_128_factors(const Arguments& p, Corner corner, int first,
                                         Factors& to) {
  float x_scale[4], w_scale[4];
  unsigned bias[4] = {};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int m = min(corner.m + first + 32 * i, p.m - 1);
    const int n = min(corner.n + first + 32 * i, p.n - 1);
    if (32 * i < BLOCK_M) x_scale[i] = p.x_scale[m];
    if (32 * i >= BLOCK_N) continue;
    w_scale[i] = p.w_scale[n];
    if (p.bias_bytes == 2) bias[i] = static_cast<const unsigned short*>(p.bias)[n];
    if (p.bias_bytes == 4) bias[i] = static_cast<const unsigned*>(p.bias)[n];
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int row = first + 32 * i;
    const float wide_bias = __uint_as_float(bias[i] << (p.bias_bytes == 2 ? 16 : 0));
    if (row < BLOCK_M) to.x_scale[row] = x_scale[i];
    if (row < BLOCK_N) to.w_scale_and_bias[row] = {w_scale[i], wide_bias};
  }
}

// A warp of its own does this, so that the consumers never have to wait for each other.
__device__ inline void fetch_factors(const Arguments& p) {
  if (p.early_steps && is_elected()) fetch_weights_early(p);
  __syncwarp();
  wait_for_earlier_kernels();
  unsigned count = 0;
  for (int tile = first_tile(); tile < p.tiles_m * p.tiles_n; tile += tile_stride(), ++count) {
    const Corner corner = corner_of(p, tile);
    const int turn = count % TURNS;
    barrier_wait(factors_empty(turn), count / TURNS % 2 ^ 1);
#pragma unroll 1
    for (int top = 0; top < BLOCK_M || top < BLOCK_N; top += 128) {
      fetch_128_factors(p, corner, top + threadIdx.x % 32, control().factors[turn]);
    }
    barrier_arrive(factors_full(turn));
  }
}

// Multiplying

__device__ inline void release(int stage) {
  const int lane = threadIdx.x % 32;
  if constexpr (SHARERS == 1) {
    if (lane == 0) barrier_arrive(empty(stage));
  } else {
    if (lane < SHARERS) barrier_arrive_remote(in_block(empty(stage), lane));
  }
}

// The other warpgroup may go once this one has its last stage, so the tensor cores never idle.
// Before that it could not tell the phases of the stages' barriers apart.
__device__ inline void await_stage(Cursor at, int warp, bool is_last) {
  barrier_wait(full(at.stage), at.parity);
  if (TURNS > 1 && is_last) barrier_arrive(may_multiply(turn_of(warp) ^ 1));
}

__device__ inline void multiply_slab(float (&sums)[WIDTH / 2], Address stage, int slab, bool add) {
  const Word64 a = operand_at(stage + slab * 64 * STEP), b = operand_at(stage + A_ROWS * STEP);
#pragma unroll
  for (int k = 0; k < STEP; k += 32) mma(sums, a + k / 16, b + k / 16, add || k > 0);
}

// `meanwhile` runs once in each step, while the tensor cores are busy.
template <typename Work>
__device__ inline void multiply_tile(const Arguments& p, Corner corner, int warp, Cursor& at,
                                     Sums& sums, Work meanwhile) {
  const Address ring = address_of(shared_memory()) + p.ring_offset;
  const int first_slab = first_slab_of(warp);
  Steps steps = own_steps(p);
  // A warpgroup whose rows lie past the end of x leaves the tensor cores to the other.
  if (!SWAP && CONSUMERS > 1 && corner.m + 64 * first_slab >= p.m) {
#pragma unroll 1
    for (; steps.begin < steps.end; ++steps.begin, at = at.after(1, p.stages)) {
      await_stage(at, warp, steps.begin + 1 == steps.end);
      __syncwarp();
      release(at.stage);
    }
  }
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
    await_stage(at, warp, step + 1 == steps.end);
    if constexpr (PRECISE) {
#pragma unroll
      for (int slab = 0; slab < SLABS; ++slab) {
        pin(partial);
        mma_begin();
        multiply_slab(partial, stage, first_slab + slab, false);
        mma_commit();
        if (slab == 0) meanwhile();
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
      meanwhile();
    }
  }
  if constexpr (!PRECISE) {
    mma_wait<0>();
    if (in_use >= 0) release(in_use);
#pragma unroll
    for (int slab = 0; slab < SLABS; ++slab) pin(sums[slab]);
  }
}

// Storing

__device__ inline int top_row(int warp, int slab) {
  return (first_slab_of(warp) + slab) * 64 + warp % 4 * 16;
}

__device__ inline float scaled(float sum, float x_scale, float2 w) {
  return fmaf(sum * x_scale, w.x, w.y);
}

// Straight to global memory, for any size and alignment of the output.
__device__ inline void store_fragment(const Arguments& p, const Factors& factors, Corner corner,
                                      int top, int across, const float* sums) {
  const int lane = threadIdx.x % 32, column = 8 * across + lane % 4 * 2;
  const int rows = min(BLOCK_M, p.m - corner.m), columns = min(BLOCK_N, p.n - corner.n);
  unsigned short* tile = p.y + (long long)corner.m * p.n + corner.n;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = top + lane / 4 + 8 * half;
    const int m = SWAP ? column : row, n = SWAP ? row : column;
    if (m >= rows || n >= columns) continue;
    const int next_m = m + SWAP, next_n = n + !SWAP;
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
// Each warp fills boxes of 16 rows for the copy engine. All blocks end a tile at about the same
// time, so storing it at once would leave every tensor core waiting for L2.
struct Boxes {
  static constexpr int ACROSS = WIDTH / CHUNK, COUNT = SLABS * ACROSS;
  static constexpr int PITCH = 2 * CHUNK, BYTES = 16 * PITCH, PIECES = CHUNK / 8;
  static constexpr int SWIZZLE = PITCH == 128 ? 7 : PITCH == 64 ? 3 : 0;

  const Arguments& p;
  const int warp;
  Corner corner;
  unsigned pairs[COUNT][PIECES][2];
  int next = COUNT;  // the first box that still waits in `pairs`
  int used = 0;      // buffers that the copy engine may still be reading

  __device__ Boxes(const Arguments& p, int warp) : p(p), warp(warp) {}

  __device__ void take(Corner of_tile, const Sums& sums, bool is_last_tile) {
    while (HELD && next < COUNT) store_a_held_one();
    corner = of_tile;
#pragma unroll
    for (int box = 0; box < COUNT; ++box) {
      round(box, sums);
      if (box < COUNT - HELD || is_last_tile) store(box);
    }
    next = COUNT - HELD;
  }

  __device__ void store_a_held_one() {
    if (next == COUNT) return;
    // Registers have no run-time index.
#pragma unroll
    for (int box = COUNT - HELD; box < COUNT; ++box) {
      if (box == next) store(box);
    }
    ++next;
  }

  __device__ void round(int box, const Sums& sums) {
    const int lane = threadIdx.x % 32, slab = box / ACROSS, left = box % ACROSS * CHUNK;
    const float* x_scale = factors_of(warp).x_scale + top_row(warp, slab) + lane / 4;
#pragma unroll
    for (int i = 0; i < PIECES; ++i) {
      const float4 w = *reinterpret_cast<const float4*>(
          &factors_of(warp).w_scale_and_bias[left + 8 * i + lane % 4 * 2]);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float* two = &sums[slab][left / 2 + 4 * i + 2 * half];
        const float values[] = {scaled(two[0], x_scale[8 * half], {w.x, w.y}),
                                scaled(two[1], x_scale[8 * half], {w.z, w.w})};
        pairs[box][i][half] = Bfloat::narrow(values);
      }
    }
  }

  __device__ void store(int box) {
    const int lane = threadIdx.x % 32;
    if (used == p.chunks) {
      if (lane == 0) wait_until_boxes_are_read();
      __syncwarp();
      used = 0;
    }
    const Address buffer =
        address_of(shared_memory()) + p.scratch_offset + (warp * p.chunks + used++) * BYTES;
    const int row = lane % 16 * PITCH, swizzle = row >> 7 & SWIZZLE;
#pragma unroll
    for (int i = 0; i + 1 < PIECES; i += 2) {
      const int piece = (i + lane / 16) ^ swizzle;
      store_two_fragments(buffer + row + 16 * piece, pairs[box][i], pairs[box][i + 1]);
    }
    if (PIECES % 2) store_one_fragment(buffer + row + 16 * (PIECES - 1), pairs[box][PIECES - 1]);
    publish_to_copy_engine();
    __syncwarp();
    const int left = corner.n + box % ACROSS * CHUNK, top = corner.m + top_row(warp, box / ACROSS);
    if (lane == 0 && top < p.m && left < p.n) store_box(p.y_map, left, top, buffer);
    __syncwarp();
  }
};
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
    const int top = top_row(fragment % WARPS, i / FRAGMENTS_ACROSS);
    store_fragment(p, factors_of(warp), corner, top, i % FRAGMENTS_ACROSS, total);
  }
}

__device__ inline void consume(const Arguments& p, int warp) {
  const int tiles = p.tiles_m * p.tiles_n, turn = turn_of(warp), stride = TURNS * tile_stride();
  Cursor at;
#if CHUNK
  Boxes boxes(p, warp);
#endif
  // With CLUSTER_K there is a cluster for every tile, because the inbox serves only once.
  int parity = 0;
  for (int tile = first_tile() + turn * tile_stride(); tile < tiles; tile += stride, parity ^= 1) {
    const Corner corner = corner_of(p, tile);
    if (TURNS > 1 && tile != first_tile()) {
      at = at.far_after(own_steps(p).end, p.stages);
      barrier_wait(may_multiply(turn), parity ^ turn ^ 1);
    }
    Sums sums;
    multiply_tile(p, corner, warp, at, sums, [&] {
#if HELD
      boxes.store_a_held_one();
#endif
    });
    // Not before multiplying: racecheck holds these warps here until the producer has come too.
    if constexpr (CLUSTER_K > 1) cluster_wait();
    barrier_wait(factors_full(turn), parity);
#if CLUSTER_K > 1
    reduce_and_store(p, corner, warp, sums);
#elif CHUNK
    boxes.take(corner, sums, tile + stride >= tiles);
#else
#pragma unroll
    for (int i = 0; i < SLABS * FRAGMENTS_ACROSS; ++i) {
      const int slab = i / FRAGMENTS_ACROSS, across = i % FRAGMENTS_ACROSS;
      const int top = top_row(warp, slab);
      store_fragment(p, factors_of(warp), corner, top, across, &sums[slab][4 * across]);
    }
#endif
    barrier_arrive(factors_empty(turn));
  }
  if (CHUNK && threadIdx.x % 32 == 0) wait_until_boxes_are_read();
}

// One thread and a constant count: lanes would take turns here, each behind a fence of its own.
__device__ inline void set_up_loading(const Arguments& p) {
  OfW::prefetch(p.w_maps, p.n);
  OfX::prefetch(p.x_maps, p.m);
#pragma unroll
  for (int stage = 0; stage < MOST_STAGES; ++stage) barrier_init(full(stage), 1);
  barrier_init(may_load(), 1);
  publish_barriers();
}

__device__ inline void set_up_multiplying(const Arguments& p) {
#pragma unroll
  for (int stage = 0; stage < MOST_STAGES; ++stage) {
    barrier_init(empty(stage), WARPS_OF_A_TILE * SHARERS);
  }
#pragma unroll
  for (int turn = 0; turn < TURNS; ++turn) {
    barrier_init(factors_full(turn), 32);
    barrier_init(factors_empty(turn), 32 * WARPS_OF_A_TILE);
    if (TURNS > 1) barrier_init(may_multiply(turn), 32 * WARPS_OF_A_TILE);
  }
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
    if (warp == WARPS + 1) fetch_factors(p);
    __syncwarp();
    if constexpr (CLUSTER_K > 1) cluster_wait();
  } else {
    if constexpr (TRADES_REGISTERS) grow_registers<232>();
    if constexpr (SHARERS > 1) cluster_wait();
    consume(p, warp);
  }
}
