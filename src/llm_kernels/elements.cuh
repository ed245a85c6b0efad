// The floating types, without the toolkit's headers, so that NVRTC alone compiles them.
#pragma once

// Each element type converts between a 32-bit word and the floats in it. `add` rounds once, so it
// equals the sum in fp32, rounded. `larger_magnitude` keeps a NaN, gives any sign, and needs sm_86.
struct Half {
  using Scalar = unsigned short;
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
  static __device__ unsigned add(unsigned a, unsigned b) {
    asm("add.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
  }
  static __device__ unsigned larger(unsigned a, unsigned b) {
    asm("max.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
  }
  static __device__ unsigned larger_magnitude(unsigned a, unsigned b) {
    asm("max.NaN.xorsign.abs.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
  }
  static constexpr unsigned kMinusInfinity = 0xfc00fc00u;
};

struct Bfloat {
  using Scalar = unsigned short;
  static __device__ void widen(unsigned word, float* values) {
    values[0] = __uint_as_float(word << 16);
    values[1] = __uint_as_float(word & 0xffff0000u);
  }
  static __device__ unsigned narrow(const float* values) {
    unsigned word;
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(values[0]), "f"(values[1]));
    return word;
  }
  static __device__ unsigned add(unsigned a, unsigned b) {
    // a * 1 + b: Ampere has no bf16 addition.
    asm("fma.rn.bf16x2 %0, %0, %2, %1;" : "+r"(a) : "r"(b), "r"(0x3f803f80u));
    return a;
  }
  static __device__ unsigned larger(unsigned a, unsigned b) {
    asm("max.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
  }
  static __device__ unsigned larger_magnitude(unsigned a, unsigned b) {
    asm("max.NaN.xorsign.abs.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
  }
  static constexpr unsigned kMinusInfinity = 0xff80ff80u;
};

struct Single {
  using Scalar = unsigned;
  static __device__ void widen(unsigned word, float* values) { values[0] = __uint_as_float(word); }
  static __device__ unsigned narrow(const float* values) { return __float_as_uint(values[0]); }
  static __device__ unsigned add(unsigned a, unsigned b) {
    return __float_as_uint(__uint_as_float(a) + __uint_as_float(b));
  }
  static __device__ unsigned larger(unsigned a, unsigned b) {
    return __float_as_uint(fmaxf(__uint_as_float(a), __uint_as_float(b)));
  }
  static __device__ unsigned larger_magnitude(unsigned a, unsigned b) {
    return max(a & 0x7fffffffu, b & 0x7fffffffu);
  }
  static constexpr unsigned kMinusInfinity = 0xff800000u;
};
