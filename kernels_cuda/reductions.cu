// Sums of products, and order statistics.
#include "order_statistics.cuh"

// One thread per output sums over the middle axis of (items, n_rows, n_columns) arrays; `tiles_per_item` consecutive
// blocks cover one item.
__global__ void dot_columns(const f32* a, const f32* b, f32* out, i64 n_rows, i64 n_columns, i32 tiles_per_item) {
  const i64 item = blockIdx.x / tiles_per_item, column = i64(blockIdx.x % tiles_per_item) * blockDim.x + threadIdx.x;
  if (column >= n_columns) return;
  f32 sum = 0;
  for (i64 index = item * n_rows * n_columns + column, k = 0; k < n_rows; k++, index += n_columns)
    sum += a[index] * b[index];
  out[item * n_columns + column] = sum;
}

// One block per row of the 2-D array `a`. The block must be exactly one warp.
__global__ void dot_rows(const f32* a, const f32* b, f32* out, i64 length, i64 b_rows) {
  const i64 a_offset = blockIdx.x * length, b_offset = blockIdx.x % b_rows * length;
  f32 sum = 0;
  for (i64 k = threadIdx.x; k < length; k += 32) sum += a[a_offset + k] * b[b_offset + k];
  sum = reduce_warp_sum(sum);
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

// One block of any size per row. Its threads stride over the values and rank each by counting, so rows must be short.
// NaN sorts last.
__global__ void select_kth_smallest(const f32* rows, f32* out, i32 length, i32 k) {
  const f32* row = rows + i64(blockIdx.x) * length;
  if (threadIdx.x == 0) out[blockIdx.x] = nanf("");
  __syncthreads();
  for (i32 i = threadIdx.x; i < length; i += blockDim.x)
    if (row[i] == row[i] && has_rank(row, 1, length, i, k)) out[blockIdx.x] = row[i];
}

// One block of exactly one warp per row. Each lane holds the maximum of its columns, and rescans them only
// after that value has been selected. NaN is treated as negative infinity.
__global__ void select_top_k(const f32* rows, i64* out, i32 length, i32 count) {
  const f32* row = rows + i64(blockIdx.x) * length;
  const f32 minus_infinity = -1 / fabsf(0.0f);
  f32 lane_best = minus_infinity, selected = -minus_infinity;
  i32 lane_column = -1, selected_column = -1;
  for (i32 rank = 0; rank < count; rank++) {
    if (lane_column == selected_column) {
      lane_best = minus_infinity;
      lane_column = length;
      for (i32 column = threadIdx.x; column < length; column += 32) {
        const f32 value = fmaxf(row[column], minus_infinity);
        if (!is_ranked_before(selected, selected_column, value, column) ||
            !is_ranked_before(value, column, lane_best, lane_column))
          continue;
        lane_best = value;
        lane_column = column;
      }
    }
    selected = lane_best;
    selected_column = lane_column;
    reduce_warp_argmax(selected, selected_column);
    if (threadIdx.x == 0) out[i64(blockIdx.x) * count + rank] = selected_column;
  }
}
