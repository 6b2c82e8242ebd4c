// Reductions for thread blocks of LANES x THREADS_PER_PROBE threads. Each column of threads handles one probe, and
// strides over the rows of its arrays. Probes are on the last axis, and `n_probes` is a multiple of LANES.
#pragma once
#include "common.cuh"

constexpr i32 LANES = 32, THREADS_PER_PROBE = 16;

// Returns the sum of `value` over this column of threads, in a fixed order. All threads of the block must call it.
__device__ f32 reduce_column_sum(f32 value) {
  __shared__ f32 partial_sums[THREADS_PER_PROBE][LANES];
  partial_sums[threadIdx.y][threadIdx.x] = value;
  __syncthreads();
  f32 sum = 0;
  for (i32 row = 0; row < THREADS_PER_PROBE; row++) sum += partial_sums[row][threadIdx.x];
  __syncthreads();
  return sum;
}

// The flat indices that this thread handles in an (n_rows, n_probes) array.
struct StridedRange {
  i64 begin, end, stride;
  __device__ StridedRange(i64 n_rows, i64 n_probes)
      : begin(threadIdx.y * n_probes + get_thread_index()),
        end(n_rows * n_probes),
        stride(THREADS_PER_PROBE * n_probes) {}
};

// Returns the dot product of this probe's columns of `a` and `b`. All threads of the block must call it.
__device__ f32 compute_column_dot(const f32* a, const f32* b, StridedRange range) {
  f32 sum = 0;
  for (i64 index = range.begin; index < range.end; index += range.stride) sum += a[index] * b[index];
  return reduce_column_sum(sum);
}
