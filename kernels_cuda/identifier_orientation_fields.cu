// The field of gradient orientations of a frame. methods/identifier/alignment.py defines it.
#include "order_statistics.cuh"

constexpr i32 HEIGHT = 144, WIDTH = 132, MARGIN = 24, FIELD_STEP = 3, FIELD_HEIGHT = HEIGHT / FIELD_STEP,
              FIELD_WIDTH = WIDTH / FIELD_STEP;
constexpr i32 SAMPLE_STEP = 4, SAMPLE_COLUMNS = (WIDTH - 2 * MARGIN) / SAMPLE_STEP;
constexpr i32 SAMPLE_COUNT = (HEIGHT - 2 * MARGIN) / SAMPLE_STEP * SAMPLE_COLUMNS;
constexpr i32 STRIP_ROWS = 8;         // field rows per iteration
constexpr i32 HALO = FIELD_STEP + 1;  // frame pixels that pooling and the gradient read beyond a strip
constexpr i32 PITCH = WIDTH + 2 * HALO, PLANE_ROWS = STRIP_ROWS * FIELD_STEP + 2 * HALO, BLOCK_THREADS = 256;

// Returns the smoothed logarithm of pixel (y, x), which may be outside the frame: edges are replicated.
__device__ inline f32 get_smoothed_log(const u8* frame, const f32* log_table, const f32* taps, i32 y, i32 x) {
  f32 sum = 0;
  for (i32 j = 0; j < 3; j++) {
    const u8* column = frame + clamp(x + j - 1, 0, WIDTH - 1);
    f32 column_total = 0;
    for (i32 i = 0; i < 3; i++) column_total += taps[i] * log_table[column[clamp(y + i - 1, 0, HEIGHT - 1) * WIDTH]];
    sum += taps[j] * column_total;
  }
  return sum;
}

// One block of exactly BLOCK_THREADS threads per HEIGHT x WIDTH frame. It selects the median squared gradient, then
// computes the field STRIP_ROWS rows at a time. There must be 3 smoothing taps and 9 pooling taps.
__global__ void __launch_bounds__(BLOCK_THREADS)
    compute_orientation_fields(const u8* frames, const f32* smoothing_taps, const f32* pooling_taps, f32* out,
                               f32 magnitude_floor, f32 signed_weight) {
  __shared__ f32 log_table[256], plane[PLANE_ROWS * PITCH], strips[4][STRIP_ROWS * PITCH];
  const u8* frame = frames + i64(blockIdx.x) * HEIGHT * WIDTH;
  out += i64(blockIdx.x) * 4 * FIELD_HEIGHT * FIELD_WIDTH;
  log_table[threadIdx.x] = logf(threadIdx.x + 4.f);
  __syncthreads();
  for (i32 index = threadIdx.x; index < SAMPLE_COUNT; index += BLOCK_THREADS) {
    const i32 y = MARGIN + index / SAMPLE_COLUMNS * SAMPLE_STEP, x = MARGIN + index % SAMPLE_COLUMNS * SAMPLE_STEP;
    const f32 dx = get_smoothed_log(frame, log_table, smoothing_taps, y, x + 1) -
                   get_smoothed_log(frame, log_table, smoothing_taps, y, x - 1);
    const f32 dy = get_smoothed_log(frame, log_table, smoothing_taps, y + 1, x) -
                   get_smoothed_log(frame, log_table, smoothing_taps, y - 1, x);
    plane[index] = dx * dx + dy * dy;
  }
  const f32 median = select_by_rank(plane, SAMPLE_COUNT, SAMPLE_COUNT / 2);
  const f32 floor = magnitude_floor * median + 1e-8f;

  for (i32 top = 0; top < FIELD_HEIGHT; top += STRIP_ROWS) {
    for (i32 index = threadIdx.x; index < PLANE_ROWS * PITCH; index += BLOCK_THREADS)
      plane[index] = get_smoothed_log(frame, log_table, smoothing_taps, top * FIELD_STEP - HALO + index / PITCH,
                                      index % PITCH - HALO);
    __syncthreads();
    for (i32 index = threadIdx.x; index < STRIP_ROWS * PITCH; index += BLOCK_THREADS) {
      if (index % PITCH == 0 || index % PITCH == PITCH - 1) continue;
      f32 sums[4] = {};
      for (i32 k = 0; k < 3 * FIELD_STEP; k++) {
        const f32* pixel = plane + (index / PITCH * FIELD_STEP + 1 + k) * PITCH + index % PITCH;
        const f32 dx = pixel[1] - pixel[-1], dy = pixel[PITCH] - pixel[-PITCH];
        const f32 scale = 1 / sqrtf(dx * dx + dy * dy + floor), x = dx * scale, y = dy * scale;
        sums[0] += pooling_taps[k] * signed_weight * x;
        sums[1] += pooling_taps[k] * signed_weight * y;
        sums[2] += pooling_taps[k] * (x * x - y * y);
        sums[3] += pooling_taps[k] * 2 * x * y;
      }
#pragma unroll
      for (i32 channel = 0; channel < 4; channel++) strips[channel][index] = sums[channel];
    }
    __syncthreads();
    for (i32 index = threadIdx.x; index < 4 * STRIP_ROWS * FIELD_WIDTH; index += BLOCK_THREADS) {
      const i32 channel = index / (STRIP_ROWS * FIELD_WIDTH), row = index / FIELD_WIDTH % STRIP_ROWS,
                column = index % FIELD_WIDTH;
      f32 sum = 0;
      for (i32 k = 0; k < 3 * FIELD_STEP; k++)
        sum += pooling_taps[k] * strips[channel][row * PITCH + column * FIELD_STEP + 1 + k];
      out[(channel * FIELD_HEIGHT + top + row) * FIELD_WIDTH + column] = sum;
    }
  }
}
