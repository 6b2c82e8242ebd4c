// A separable filter, with edges replicated. The taps are centered on each `step` x `step` cell of the input.
#include "tiles.cuh"

// One block per tile, with one warp per output row. The warp filters vertically into its row buffer, then horizontally.
// Dynamic shared memory must hold blockDim.y buffers of (tile_width - 1) * step + n_horizontal_taps floats.
template <typename T>
__global__ void filter_separable(const T* planes, const f32* vertical_taps, const f32* horizontal_taps, f32* out,
                                 i32 height, i32 width, i32 n_vertical_taps, i32 n_horizontal_taps, i32 step,
                                 i32 tile_width) {
  extern __shared__ __align__(16) unsigned char dyn_smem[];
  const i32 out_height = height / step, out_width = width / step;
  const Tile tile(out_height, out_width, tile_width);
  const i32 y = tile.top + threadIdx.y, output_count = min(tile_width, out_width - tile.left);
  const i32 top = y * step - (n_vertical_taps - step) / 2, left = tile.left * step - (n_horizontal_taps - step) / 2;
  f32* row_buffer = reinterpret_cast<f32*>(dyn_smem) + threadIdx.y * ((tile_width - 1) * step + n_horizontal_taps);

  for (i32 i = threadIdx.x; y < out_height && i < (output_count - 1) * step + n_horizontal_taps; i += blockDim.x) {
    const T* column = planes + tile.image_index * height * width + clamp(left + i, 0, width - 1);
    f32 sum = 0;
    for (i32 k = 0; k < n_vertical_taps; k++)
      sum += vertical_taps[k] * column[i64(clamp(top + k, 0, height - 1)) * width];
    row_buffer[i] = sum;
  }
  __syncthreads();
  for (i32 x = threadIdx.x; y < out_height && x < output_count; x += blockDim.x) {
    f32 sum = 0;
    for (i32 k = 0; k < n_horizontal_taps; k++) sum += horizontal_taps[k] * row_buffer[x * step + k];
    out[(tile.image_index * out_height + y) * out_width + tile.left + x] = sum;
  }
}
