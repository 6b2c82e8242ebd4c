// Identifier's block features of a crop. methods/identifier/features.py defines them.
#include "common.cuh"

constexpr i32 GRID_COLUMNS = 7, BLOCK_SIZE = 12, CELL_SIZE = 6, HEIGHT = 96, WIDTH = GRID_COLUMNS * BLOCK_SIZE;
constexpr i32 EDGE_CHANNELS = 16, CURVATURE_CHANNELS = 8, PATTERN_BINS = 59,
              FEATURES_PER_BLOCK = 4 * (EDGE_CHANNELS + CURVATURE_CHANNELS) + PATTERN_BINS;
// Pooling reads POOLING_HALO pixels beyond a feature block, which is PATTERN_RADIUS pixels from its center.
constexpr i32 POOLING_HALO = 3, PATTERN_RADIUS = 9;
// Patterns and derivatives read STENCIL_RADIUS pixels around a pixel. With the preceding blur, they read PADDING.
constexpr i32 STENCIL_RADIUS = 2, PADDING = 6;
constexpr i32 PITCH = WIDTH + 2 * PADDING, POOLED_ROWS = BLOCK_SIZE + 2 * POOLING_HALO,
              BLURRED_ROWS = POOLED_ROWS + 2 * STENCIL_RADIUS;
constexpr i32 BLOCK_THREADS = 256;

// Blurs the (POOLED_ROWS + 2 * PADDING, PITCH) `plane` into the (BLURRED_ROWS, PITCH) `out`, whose outer
// PADDING - STENCIL_RADIUS columns are not written. All threads of the block must call it.
__device__ inline void blur_plane(const f32* plane, const f32* taps, i32 tap_count, f32* scratch, f32* out) {
  for (i32 index = threadIdx.x; index < BLURRED_ROWS * PITCH; index += BLOCK_THREADS) {
    f32 sum = 0;
    for (i32 k = 0; k < tap_count; k++)
      sum += taps[k] * plane[index + (PADDING - STENCIL_RADIUS + k - tap_count / 2) * PITCH];
    scratch[index] = sum;
  }
  __syncthreads();
  for (i32 index = threadIdx.x; index < BLURRED_ROWS * PITCH; index += BLOCK_THREADS) {
    if (index % PITCH < PADDING - STENCIL_RADIUS || index % PITCH >= PITCH - PADDING + STENCIL_RADIUS) continue;
    f32 sum = 0;
    for (i32 k = 0; k < tap_count; k++) sum += taps[k] * scratch[index + k - tap_count / 2];
    out[index] = sum;
  }
  __syncthreads();
}

__device__ inline f32 get_tent_weight(f32 offset, f32 radius) { return fmaxf(1 - fabsf(offset) / radius, 0); }

// Decomposes a pixel's gradient into two of the eight directions, and adds them to the edge histogram `sums`.
__device__ inline void add_edges(const f32* band_pass, f32 saturation, f32 weight, f32* sums) {
  const f32 dx = band_pass[1] - band_pass[-1], dy = band_pass[PITCH] - band_pass[-PITCH];
  const f32 scale = weight / (sqrtf(dx * dx + dy * dy) + saturation);
  const f32 abs_dx = fabsf(dx), abs_dy = fabsf(dy);
  const i32 sign_offset = band_pass[0] >= 1e-5f ? 0 : 8;
  const i32 axis = abs_dx > abs_dy ? (dx > 0 ? 0 : 4) : (dy > 0 ? 2 : 6);
  const i32 diagonal = dy > 0 ? (dx > 0 ? 1 : 3) : (dx > 0 ? 7 : 5);
  sums[sign_offset + axis] += scale * fabsf(abs_dx - abs_dy);
  sums[sign_offset + diagonal] += scale * 1.41421356f * fminf(abs_dx, abs_dy);
}

__device__ inline void add_curvatures(const f32* smoothed, f32 saturation, f32 weight, f32* sums) {
  const f32 xx = smoothed[1] + smoothed[-1] - 2 * smoothed[0],
            yy = smoothed[PITCH] + smoothed[-PITCH] - 2 * smoothed[0];
  const f32 xy = ((smoothed[PITCH + 1] + smoothed[-PITCH - 1]) - (smoothed[PITCH - 1] + smoothed[1 - PITCH])) / 4;
  const f32 magnitude = sqrtf(xx * xx + yy * yy + 2 * xy * xy + 1e-8f),
            scale = weight / (magnitude * (magnitude + saturation));
  const f32 curvatures[4] = {xx, (xx + yy) / 2 + xy, yy, (xx + yy) / 2 - xy};
#pragma unroll
  for (i32 k = 0; k < 4; k++) sums[2 * k + (curvatures[k] < 0)] += scale * curvatures[k] * curvatures[k];
}

// One thread block of exactly BLOCK_THREADS threads per row of a crop's feature blocks. Each filter has at most 9 taps.
// Every sum is computed by one thread, in a fixed order.
__global__ void __launch_bounds__(BLOCK_THREADS)
    extract_block_features(const f32* crops, const f32* smoothing_taps, const f32* narrow_taps, const f32* wide_taps,
                           const u8* pattern_bins, f32* out, i32 n_smoothing_taps, i32 n_narrow_taps, i32 n_wide_taps,
                           f32 edge_saturation, f32 curvature_saturation) {
  constexpr i32 CHANNELS = EDGE_CHANNELS + CURVATURE_CHANNELS, THREADS_PER_CELL = 4,
                SUM_STRIDE = CHANNELS + 1;  // odd, to avoid bank conflicts
  constexpr i32 POOLING_THREADS = 4 * GRID_COLUMNS * THREADS_PER_CELL;
  __shared__ f32 plane[(POOLED_ROWS + 2 * PADDING) * PITCH], scratch[BLURRED_ROWS * PITCH],
      smoothed[BLURRED_ROWS * PITCH], band_pass[BLURRED_ROWS * PITCH];
  __shared__ f32 histograms[GRID_COLUMNS * FEATURES_PER_BLOCK], normalizers[GRID_COLUMNS * 3];
  __shared__ u8 codes[POOLED_ROWS * WIDTH];
  const i32 top = blockIdx.x % (HEIGHT / BLOCK_SIZE) * BLOCK_SIZE - POOLING_HALO;
  const f32* crop = crops + i64(blockIdx.x / (HEIGHT / BLOCK_SIZE)) * HEIGHT * WIDTH;

  for (i32 index = threadIdx.x; index < (POOLED_ROWS + 2 * PADDING) * PITCH; index += BLOCK_THREADS)
    plane[index] = crop[clamp(top - PADDING + index / PITCH, 0, HEIGHT - 1) * WIDTH +
                        clamp(index % PITCH - PADDING, 0, WIDTH - 1)];
  __syncthreads();
  blur_plane(plane, smoothing_taps, n_smoothing_taps, scratch, smoothed);
  for (i32 index = threadIdx.x; index < POOLED_ROWS * WIDTH; index += BLOCK_THREADS) {
    const f32* center = smoothed + (index / WIDTH + STENCIL_RADIUS) * PITCH + index % WIDTH + PADDING;
    constexpr i32 DY = STENCIL_RADIUS * PITCH;
    const i32 neighbor_offsets[8] = {STENCIL_RADIUS,  STENCIL_RADIUS - DY, -DY, -STENCIL_RADIUS - DY,
                                     -STENCIL_RADIUS, DY - STENCIL_RADIUS, DY,  DY + STENCIL_RADIUS};
    u32 code = 0;
#pragma unroll
    for (i32 bit = 0; bit < 8; bit++) code |= u32(center[neighbor_offsets[bit]] >= center[0] - 1e-3f) << bit;
    codes[index] = pattern_bins[code];
  }
  for (i32 index = threadIdx.x; index < (POOLED_ROWS + 2 * PADDING) * PITCH; index += BLOCK_THREADS)
    plane[index] = logf(plane[index] + 1);
  for (i32 index = threadIdx.x; index < GRID_COLUMNS * FEATURES_PER_BLOCK; index += BLOCK_THREADS)
    histograms[index] = 0;
  __syncthreads();
  blur_plane(plane, narrow_taps, n_narrow_taps, scratch, smoothed);
  blur_plane(plane, wide_taps, n_wide_taps, scratch, band_pass);
  for (i32 index = threadIdx.x; index < BLURRED_ROWS * PITCH; index += BLOCK_THREADS)
    if (index % PITCH >= PADDING - STENCIL_RADIUS && index % PITCH < PITCH - PADDING + STENCIL_RADIUS)
      band_pass[index] = smoothed[index] - band_pass[index];
  __syncthreads();

  // THREADS_PER_CELL threads stride over a cell's rows, and reuse `plane` for their partial sums. The first
  // GRID_COLUMNS threads of the last warp each compute the pattern histogram of one feature block.
  if (threadIdx.x < POOLING_THREADS) {
    const i32 cell = threadIdx.x / THREADS_PER_CELL, left = cell / 4 * BLOCK_SIZE + cell % 2 * CELL_SIZE - POOLING_HALO;
    f32* sums = plane + threadIdx.x * SUM_STRIDE;
    for (i32 k = 0; k < CHANNELS; k++) sums[k] = 0;
    for (i32 window_row = threadIdx.x % THREADS_PER_CELL; window_row < 2 * CELL_SIZE; window_row += THREADS_PER_CELL) {
      const i32 y = cell % 4 / 2 * CELL_SIZE + window_row;
      if (top + y < 0 || top + y >= HEIGHT) continue;
      for (i32 x = max(left, 0); x < min(left + 2 * CELL_SIZE, WIDTH); x++) {
        const f32 weight = get_tent_weight(window_row + 0.5f - CELL_SIZE, CELL_SIZE) *
                           get_tent_weight(x - left + 0.5f - CELL_SIZE, CELL_SIZE);
        add_edges(band_pass + (y + STENCIL_RADIUS) * PITCH + x + PADDING, edge_saturation, weight, sums);
        add_curvatures(smoothed + (y + STENCIL_RADIUS) * PITCH + x + PADDING, curvature_saturation, weight,
                       sums + EDGE_CHANNELS);
      }
    }
  } else if (const i32 column = i32(threadIdx.x) - (BLOCK_THREADS - 32); column >= 0 && column < GRID_COLUMNS) {
    const i32 left = column * BLOCK_SIZE - POOLING_HALO;
    for (i32 y = max(-top, 0); y < min(POOLED_ROWS, HEIGHT - top); y++)
      for (i32 x = max(left, 0); x < min(left + POOLED_ROWS, WIDTH); x++)
        histograms[column * FEATURES_PER_BLOCK + 4 * CHANNELS + codes[y * WIDTH + x]] +=
            get_tent_weight(y + 0.5f - PATTERN_RADIUS, PATTERN_RADIUS) *
            get_tent_weight(x - left + 0.5f - PATTERN_RADIUS, PATTERN_RADIUS);
  }
  __syncthreads();
  for (i32 index = threadIdx.x; index < 4 * GRID_COLUMNS * CHANNELS; index += BLOCK_THREADS) {
    const i32 cell = index / CHANNELS, k = index % CHANNELS;
    f32 sum = 0;
    for (i32 thread = 0; thread < THREADS_PER_CELL; thread++)
      sum += plane[(cell * THREADS_PER_CELL + thread) * SUM_STRIDE + k];
    histograms[cell / 4 * FEATURES_PER_BLOCK +
               (k < EDGE_CHANNELS ? cell % 4 * EDGE_CHANNELS + k
                                  : 3 * EDGE_CHANNELS + cell % 4 * CURVATURE_CHANNELS + k)] = sum;
  }
  __syncthreads();
  if (threadIdx.x < GRID_COLUMNS * 3) {
    const i32 histogram = threadIdx.x % 3;
    const i32 offset = histogram == 0 ? 0 : histogram == 1 ? 4 * EDGE_CHANNELS : 4 * CHANNELS;
    const i32 count = histogram == 0 ? 4 * EDGE_CHANNELS : histogram == 1 ? 4 * CURVATURE_CHANNELS : PATTERN_BINS;
    f32 sum = 0;
    for (i32 k = 0; k < count; k++) sum += histograms[threadIdx.x / 3 * FEATURES_PER_BLOCK + offset + k];
    normalizers[threadIdx.x] = 3 * (sum + 0.1f);
  }
  __syncthreads();
  for (i32 index = threadIdx.x; index < GRID_COLUMNS * FEATURES_PER_BLOCK; index += BLOCK_THREADS) {
    const i32 histogram =
        (index % FEATURES_PER_BLOCK >= 4 * EDGE_CHANNELS) + (index % FEATURES_PER_BLOCK >= 4 * CHANNELS);
    out[i64(blockIdx.x) * GRID_COLUMNS * FEATURES_PER_BLOCK + index] =
        sqrtf(histograms[index] / normalizers[index / FEATURES_PER_BLOCK * 3 + histogram]);
  }
}
