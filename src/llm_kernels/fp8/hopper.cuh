// Hopper's asynchronous instructions. Addresses in shared memory are 32-bit, as PTX takes them.
#pragma once

using Address = unsigned;
using Word64 = unsigned long long;

struct alignas(64) TensorMap {
  Word64 opaque[16];
};

__device__ inline unsigned char* shared_memory() {
  extern __shared__ __align__(1024) unsigned char bytes[];
  return bytes;
}
__device__ inline Address address_of(const void* shared) {
  return static_cast<Address>(__cvta_generic_to_shared(shared));
}

// Threads and clusters

// Read through a shuffle, so that the compiler knows it to be the same in every lane.
__device__ inline int warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }
__device__ inline bool is_elected() {
  unsigned elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p;}" : "=r"(elected));
  return elected;
}
template <int Registers>
__device__ inline void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}
template <int Registers>
__device__ inline void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}
__device__ inline void cluster_arrive() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}
__device__ inline void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
__device__ inline Address in_block(Address local, int rank) {
  Address remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(local), "r"(rank));
  return remote;
}

// Barriers, which count arrivals and bytes

__device__ inline void barrier_init(Address barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}
__device__ inline void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}
__device__ inline void barrier_arrive(Address barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}
__device__ inline void barrier_arrive_remote(Address barrier) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}
__device__ inline void barrier_arrive_expecting(Address barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}
// Returns once the phase of this parity is over. On a new barrier, parity 1 counts as over.
__device__ inline void barrier_wait(Address barrier, int parity) {
  asm volatile(
      "{.reg .pred over;\n"
      "again: mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1;\n"
      "@!over bra again;}" ::"r"(barrier),
      "r"(parity)
      : "memory");
}
__device__ inline bool first_phase_is_over(Address barrier) {
  unsigned over;
  asm volatile(
      "{.reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], 0; selp.b32 %0, 1, 0, p;}"
      : "=r"(over)
      : "r"(barrier)
      : "memory");
  return over;
}

// Copies

__device__ inline Word64 evict_first_policy() {
  Word64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}
__device__ inline void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}
__device__ inline void fetch_box_into_l2(const TensorMap& map, int column, int row) {
  asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(&map),
               "r"(column), "r"(row));
}
#define LOAD_BOX "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
template <bool EvictFirst>
__device__ inline void load_box(Address to, const TensorMap& map, int column, int row,
                                Address barrier) {
  if constexpr (EvictFirst) {
    asm volatile(LOAD_BOX ".L2::cache_hint [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to), "l"(&map),
                 "r"(column), "r"(row), "r"(barrier), "l"(evict_first_policy())
                 : "memory");
  } else {
    asm volatile(LOAD_BOX " [%0], [%1, {%2, %3}], [%4];" ::"r"(to), "l"(&map), "r"(column),
                 "r"(row), "r"(barrier)
                 : "memory");
  }
}
// The box lands, and the barrier counts it, at the same offsets in every block of `blocks`.
template <bool EvictFirst>
__device__ inline void broadcast_box(Address to, const TensorMap& map, int column, int row,
                                     Address barrier, unsigned short blocks) {
  if constexpr (EvictFirst) {
    asm volatile(LOAD_BOX
                 ".multicast::cluster.L2::cache_hint [%0], [%1, {%2, %3}], [%4], %5, %6;" ::"r"(to),
                 "l"(&map), "r"(column), "r"(row), "r"(barrier), "h"(blocks),
                 "l"(evict_first_policy())
                 : "memory");
  } else {
    asm volatile(LOAD_BOX ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
                 "l"(&map), "r"(column), "r"(row), "r"(barrier), "h"(blocks)
                 : "memory");
  }
}
// 16 x 8 pieces of 16-bit values. Lanes 0 to 15 give the first's rows, and the others the second's.
__device__ inline void store_two_fragments(Address row, const unsigned* first,
                                           const unsigned* second) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
               "r"(first[0]), "r"(first[1]), "r"(second[0]), "r"(second[1])
               : "memory");
}
__device__ inline void store_one_fragment(Address row, const unsigned* only) {
  asm volatile("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {%1, %2};" ::"r"(row), "r"(only[0]),
               "r"(only[1])
               : "memory");
}
__device__ inline void publish_to_copy_engine() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}
__device__ inline void store_box(const TensorMap& map, int column, int row, Address from) {
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&map),
      "r"(column), "r"(row), "r"(from)
      : "memory");
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}
__device__ inline void wait_until_boxes_are_read() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}
__device__ inline void send_four(Address remote, const float* values, Address remote_barrier) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
      " [%0], {%1, %2, %3, %4}, [%5];" ::"r"(remote),
      "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]), "r"(remote_barrier)
      : "memory");
}

// Tensor cores

// Rows of 128 bytes, swizzled, in groups of eight that lie 1024 bytes apart. Units are 16 bytes.
__device__ inline Word64 operand_at(Address rows) {
  constexpr Word64 swizzle_128 = 1ull << 62, group_stride = 64ull << 32, leading = 1ull << 16;
  return swizzle_128 | group_stride | leading | (rows & 0x3ffff) >> 4;
}
__device__ inline void mma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void mma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
template <int Pending>
__device__ inline void mma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}
// Stops the compiler from moving uses of the sums across a wait.
template <int Count>
__device__ inline void pin(float (&sums)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}
#ifdef MMA_TEXT
// d (64 rows) = a (64 x 32) * b (width x 32)' + (accumulate ? d : 0). The instruction names each
// of its width / 2 registers, so the host writes out MMA_TEXT and MMA_SUMS for the tile's width.
template <int Count>
__device__ inline void mma(float (&d)[Count], Word64 a, Word64 b, int accumulate) {
  asm volatile(MMA_TEXT : MMA_SUMS : "l"(a), "l"(b), "r"(accumulate));
}
#endif
