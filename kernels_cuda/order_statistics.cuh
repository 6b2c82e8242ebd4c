// Order statistics: ranks in short rows, by counting, and the maximum over a warp.
#pragma once
#include "common.cuh"

// Returns whether element `index` has position `rank` in a stable sort of `count` values that are `stride` apart.
template <typename T>
__device__ bool has_rank(const T* values, i64 stride, i32 count, i32 index, i32 rank) {
  const T candidate = values[index * stride];
  i32 preceding_count = 0;
  for (i32 other_index = 0; other_index < count; other_index++) {
    const T value = values[other_index * stride];
    preceding_count += value < candidate || (value == candidate && other_index < index);
  }
  return preceding_count == rank;
}

// Returns the value at index `rank` of the `count` sorted `values`, or 0 if none has that rank. All threads of a 1-D
// block must call it, after they have written `values`.
__device__ inline f32 select_by_rank(const f32* values, i32 count, i32 rank) {
  __shared__ f32 selected;
  if (threadIdx.x == 0) selected = 0;
  __syncthreads();
  for (i32 index = threadIdx.x; index < count; index += blockDim.x)
    if (has_rank(values, 1, count, index, rank)) selected = values[index];
  __syncthreads();
  return selected;
}

// Returns whether a value precedes another in descending order. Ties go to the lowest index.
__device__ inline bool is_ranked_before(f32 value, i32 index, f32 other_value, i32 other_index) {
  return value > other_value || (value == other_value && index < other_index);
}

// Sets `value` and `index` in every lane to the warp's highest value and its index. All 32 lanes must call it.
__device__ inline void reduce_warp_argmax(f32& value, i32& index) {
  for (i32 lane_mask = 16; lane_mask; lane_mask /= 2) {
    const f32 other_value = __shfl_xor_sync(~0u, value, lane_mask);
    const i32 other_index = __shfl_xor_sync(~0u, index, lane_mask);
    if (is_ranked_before(other_value, other_index, value, index)) value = other_value, index = other_index;
  }
}
