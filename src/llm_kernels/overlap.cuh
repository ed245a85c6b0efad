// Programmatic dependent launch: a kernel may start while the one before it in the stream runs.
//
// Until `wait_for_earlier_kernels` returns, a thread must neither load nor store. That includes
// weights, which the kernel before may have made. It may fetch them into L2, where every write
// arrives too. No load may be non-coherent, as `__ldg` is: those can move above the wait.
#pragma once

// Mostly after this kernel's own wait, or blocks of many kernels pile up on a few multiprocessors.
__device__ inline void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ inline void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Both the address and the size are multiples of 16.
__device__ inline void fetch_into_l2(const void* start, unsigned bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start), "r"(bytes));
#endif
}
