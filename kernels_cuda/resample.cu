// Anti-aliased bicubic resampling of boxes, with edges replicated.
#include "tiles.cuh"

constexpr i32 TILE_WIDTH = 32, TILE_HEIGHT = 8, BUFFER_WIDTH = 256;

// The input pixels [begin, end) that contribute to one output pixel along one axis, and their weights.
// Only the positions are computed in float64, which is slow on consumer GPUs.
struct Taps {
  i32 begin, end;
  f32 begin_distance, inverse_support;

  __device__ Taps(f64 start, f64 length, i32 count, i32 i) {
    const f64 step = length / count, support = max(step, 1.0), center = start + (i + 0.5) * step - 0.5;
    begin = floor(center - 2 * support) + 1;
    end = ceil(center + 2 * support);
    begin_distance = begin - center;
    inverse_support = 1 / f32(support);
  }

  __device__ f32 get_weight(i32 j) const {
    const f32 t = fabsf(begin_distance + (j - begin)) * inverse_support;
    return t < 1 ? (1.5f * t - 2.5f) * t * t + 1 : ((2.5f - 0.5f * t) * t - 4) * t + 2;
  }
};

// One block of exactly TILE_WIDTH x TILE_HEIGHT threads per tile, and one thread per output pixel. Each warp filters
// BUFFER_WIDTH input columns at a time vertically into its row buffer, then each thread applies its horizontal taps.
__global__ void resample(const u8* images, const f64* boxes, u8* out, i32 height, i32 width, i32 out_height,
                         i32 out_width) {
  __shared__ f32 row_buffers[TILE_HEIGHT][BUFFER_WIDTH];
  __shared__ i32 tile_begin, tile_end;
  const Tile tile(out_height, out_width, TILE_WIDTH);
  const f64* box = boxes + tile.image_index * 4;
  const i32 x = tile.left + threadIdx.x, y = tile.top + threadIdx.y;
  const Taps x_taps(box[0], box[2], out_width, min(x, out_width - 1)),
      y_taps(box[1], box[3], out_height, min(y, out_height - 1));
  if (threadIdx.y == 0 && threadIdx.x == 0) tile_begin = x_taps.begin;
  if (threadIdx.y == 0 && threadIdx.x == TILE_WIDTH - 1) tile_end = x_taps.end;
  __syncthreads();

  f32 sum = 0, weight_sum = 0;
  for (i32 start = tile_begin; start < tile_end; start += BUFFER_WIDTH) {
    for (i32 i = threadIdx.x; i < min(BUFFER_WIDTH, tile_end - start); i += TILE_WIDTH) {
      const u8* column = images + tile.image_index * height * width + clamp(start + i, 0, width - 1);
      f32 column_sum = 0, column_weight_sum = 0;
      for (i32 j = y_taps.begin; j < y_taps.end; j++) {
        column_sum += y_taps.get_weight(j) * column[i64(clamp(j, 0, height - 1)) * width];
        column_weight_sum += y_taps.get_weight(j);
      }
      row_buffers[threadIdx.y][i] = column_sum / column_weight_sum;
    }
    __syncthreads();
    for (i32 j = max(x_taps.begin, start); j < min(x_taps.end, start + BUFFER_WIDTH); j++) {
      sum += x_taps.get_weight(j) * row_buffers[threadIdx.y][j - start];
      weight_sum += x_taps.get_weight(j);
    }
    __syncthreads();
  }
  if (x < out_width && y < out_height)
    out[(tile.image_index * out_height + y) * out_width + x] = clamp(sum / weight_sum + 0.5f, 0.f, 255.f);
}
