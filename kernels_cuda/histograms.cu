// Histograms of code images. backend/protocol.py describes the arguments.
// `bins` maps each of the 256 codes to its bin. A cell is (top, left, height, width, box height, box width).
#include "common.cuh"

// One thread per image, output row and bin takes the prefix sum along its row: the first pass of the integral
// histogram. 16-bit codes are bin indices, and `bins` is not read for them.
template <typename Code>
__global__ void count_along_rows(const Code* codes, const u8* bins, i32* out, i64 total_rows, i32 height, i32 width,
                                 i32 n_bins) {
  const i64 row = get_thread_index() / n_bins;
  if (row >= total_rows) return;
  const i32 bin = get_thread_index() % n_bins, y = row % (height + 1);
  const i64 source_offset = (row / (height + 1) * height + y - 1) * width;
  i32* out_row = out + row * (width + 1) * n_bins + bin;
  i32 count = out_row[0] = 0;
  for (i32 x = 0; x < width; x++) {
    if (y > 0) count += (sizeof(Code) == 1 ? bins[codes[source_offset + x]] : codes[source_offset + x]) == bin;
    out_row[i64(x + 1) * n_bins] = count;
  }
}

// One thread per image, column and bin takes the prefix sum along its column, in place: the second pass.
__global__ void sum_along_columns(i32* out, i64 total_columns, i32 n_rows, i64 row_stride) {
  const i64 column = get_thread_index();
  if (column >= total_columns) return;
  i32* entry = out + column / row_stride * n_rows * row_stride + column % row_stride;
  i32 total = 0;
  for (i32 y = 0; y < n_rows; y++) entry[y * row_stride] = total += entry[y * row_stride];
}

// One block per image and cell, for cells whose box is the whole cell. `n_bins` must be at most 256. The atomics are on
// integers, so the result does not depend on their order.
template <typename Count>
__global__ void count_cells(const u8* codes, const u8* bins, const i32* cells, Count* out, i32 n_cells, i32 height,
                            i32 width, i32 n_bins) {
  __shared__ u32 histogram[256];
  const i32* cell = cells + blockIdx.x % n_cells * 6;
  const u8* corner = codes + (i64(blockIdx.x / n_cells) * height + cell[0]) * width + cell[1];
  for (i32 bin = threadIdx.x; bin < n_bins; bin += blockDim.x) histogram[bin] = 0;
  __syncthreads();
  for (u32 i = threadIdx.x; i < u32(cell[2]) * cell[3]; i += blockDim.x)
    atomicAdd(&histogram[bins[corner[i64(i / cell[3]) * width + i % cell[3]]]], 1u);
  __syncthreads();
  for (i32 bin = threadIdx.x; bin < n_bins; bin += blockDim.x) out[i64(blockIdx.x) * n_bins + bin] = histogram[bin];
}

// One thread per image, cell and bin takes the maximum count over the positions of the box, or the sum if `summed`.
template <typename Count>
__global__ void pool_boxes(const i32* integral, const i32* cells, Count* out, i64 out_size, i32 n_cells, i32 height,
                           i32 width, i32 n_bins, i32 summed) {
  const i64 index = get_thread_index();
  if (index >= out_size) return;
  const i32* cell = cells + index / n_bins % n_cells * 6;
  const i64 row_stride = i64(width + 1) * n_bins, bottom_offset = cell[4] * row_stride,
            right_offset = i64(cell[5]) * n_bins;
  const i32* corner = integral + (index / n_bins / n_cells * (height + 1) + cell[0]) * row_stride +
                      i64(cell[1]) * n_bins + index % n_bins;
  i32 pooled = 0;
  for (i32 y = 0; y <= cell[2] - cell[4]; y++)
    for (i32 x = 0; x <= cell[3] - cell[5]; x++) {
      const i32* box = corner + y * row_stride + i64(x) * n_bins;
      const i32 count = (box[bottom_offset + right_offset] - box[bottom_offset]) - (box[right_offset] - box[0]);
      pooled = summed ? pooled + count : max(pooled, count);
    }
  out[index] = pooled;
}

// One block per image and cell accumulates an LBPH histogram as integers in `out`, then converts it to floats. The
// codes are bin indices, and must be less than `n_bins`.
__global__ void compute_grid_histograms(const i32* codes, f32* out, i32 height, i32 width, i32 grid_rows,
                                        i32 grid_columns, i32 n_bins, f32 scale) {
  const i32 cell_height = height / grid_rows, cell_width = width / grid_columns;
  const u32 cell = blockIdx.x % (grid_rows * grid_columns);
  const i64 image_index = blockIdx.x / (grid_rows * grid_columns);
  const i32* corner = codes + (image_index * height + cell / grid_columns * cell_height) * width;
  corner += cell % grid_columns * cell_width;
  u32* counts = reinterpret_cast<u32*>(out) + i64(blockIdx.x) * n_bins;
  for (i32 bin = threadIdx.x; bin < n_bins; bin += blockDim.x) counts[bin] = 0;
  __syncthreads();
  for (u32 i = threadIdx.x; i < u32(cell_height) * cell_width; i += blockDim.x)
    atomicAdd(&counts[corner[i64(i / cell_width) * width + i % cell_width]], 1u);
  __syncthreads();
  for (i32 bin = threadIdx.x; bin < n_bins; bin += blockDim.x) counts[bin] = __float_as_uint(counts[bin] * scale);
}
