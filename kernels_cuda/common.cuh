// The types and device functions that all kernels share. NVRTC has no <cstdint>.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i8 = signed char;
using i32 = int;
using i64 = long long;
using f32 = float;
using f64 = double;

// Returns this thread's global index along the grid's x axis.
__device__ inline i64 get_thread_index() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }

// Returns the sum of `value` over the warp, in every lane. All 32 lanes must call it.
__device__ inline f32 reduce_warp_sum(f32 value) {
  for (i32 lane_mask = 16; lane_mask; lane_mask /= 2) value += __shfl_xor_sync(~0u, value, lane_mask);
  return value;
}

template <typename T>
__device__ inline T clamp(T value, T low, T high) {
  return value < low ? low : value > high ? high : value;
}
