// Gives every block of a cluster one value from each of the cluster's warps. It serves once.
#pragma once

// Lives in shared memory. A value has 4 or 8 bytes. More than one block takes Hopper.
template <typename Value, int Blocks, int Warps>
struct Exchange {
  static constexpr int kCount = Blocks * Warps;
  Value values[kCount];
  // Counts the bytes as they arrive. A cluster barrier would need a GPU-wide fence.
  unsigned long long arrivals;

  // All threads call this early, so that `share` need not wait for the other blocks' barriers.
  __device__ void prepare() {
    if constexpr (Blocks > 1) {
      if (threadIdx.x == 0) {
        asm volatile(
            "mbarrier.init.shared::cta.b64 [%0], 1;"
            "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
            "fence.mbarrier_init.release.cluster;" ::"r"(address_of(&arrivals)),
            "n"(static_cast<int>(sizeof(values)))
            : "memory");
      }
      __syncwarp();
      asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
    }
  }

  // All lanes hold their warp's value. Returns once `values` is complete.
  __device__ void share(Value own) {
    const int lane = threadIdx.x % 32;
    Value* slot = &values[blockIdx.x % Blocks * Warps + threadIdx.x / 32];
    if constexpr (Blocks == 1) {
      if (lane == 0) *slot = own;
      __syncthreads();
    } else {
      asm volatile("barrier.cluster.wait;" ::: "memory");
      if (lane < Blocks) send(own, in_block(slot, lane), in_block(&arrivals, lane));
      for (unsigned complete = 0; !complete;) {
        asm volatile(
            "{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0;"
            " selp.u32 %0, 1, 0, p;}"
            : "=r"(complete)
            : "r"(address_of(&arrivals))
            : "memory");
      }
    }
  }

 private:
  static __device__ unsigned address_of(const void* place) {
    return __cvta_generic_to_shared(place);
  }

  static __device__ unsigned in_block(const void* place, int block) {
    unsigned remote;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address_of(place)), "r"(block));
    return remote;
  }

  static __device__ void send(Value value, unsigned slot, unsigned counter) {
    unsigned words[2] = {};
    memcpy(words, &value, sizeof(Value));
    if constexpr (sizeof(Value) == 8) {
      asm volatile(
          "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.b32 [%0], {%1, %2}, [%3];"
          ::"r"(slot), "r"(words[0]), "r"(words[1]), "r"(counter) : "memory");
    } else {
      asm volatile(
          "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];"
          ::"r"(slot), "r"(words[0]), "r"(counter) : "memory");
    }
  }
};
