// How the forward and the backward kernel divide a row among its threads.
#pragma once
#include "elements.cuh"

constexpr int kPerWord = 4 / sizeof(ELEMENT::Scalar);
constexpr int kAccesses = HIDDEN / WIDTH;

// Visits this thread's accesses within the row, unrolled so that `slot` can index registers.
template <typename Visit>
__device__ void for_each_held(int lane, Visit visit) {
#pragma unroll
  for (int slot = 0; slot < HELD; ++slot) {
    const int access = slot * THREADS + lane;
    if ((slot + 1) * THREADS <= kAccesses || access < kAccesses) visit(slot, access);
  }
}
