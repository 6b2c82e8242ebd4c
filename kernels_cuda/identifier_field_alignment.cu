// Weighted Gauss-Newton steps on orientation fields. methods/identifier/kernels/__init__.py describes the arguments.
#include "gauss_newton.cuh"
#include "order_statistics.cuh"

constexpr i32 HEIGHT = 32, WIDTH = 28, PIXEL_COUNT = HEIGHT * WIDTH, SAMPLE_COUNT = PIXEL_COUNT / 4, TAP_RADIUS = 5;

// Computes `weights` from the local cosine between the warped field and `target`. All threads must call it.
__device__ void compute_pixel_weights(ImageState state, const f32* target, const f32* row_weights, const f32* taps,
                                      i32 reference_rank, f32 min_reference, f32* weights) {
  __shared__ f32 planes[3][PIXEL_COUNT], column_sums[3][PIXEL_COUNT], samples[SAMPLE_COUNT];
  for (i32 pixel = threadIdx.x; pixel < PIXEL_COUNT; pixel += blockDim.x) {
    f32 dot = 0, warped_energy = 0, target_energy = 0;
    for (i32 index = pixel; index < 4 * PIXEL_COUNT; index += PIXEL_COUNT) {
      dot += state.warped[index] * target[index];
      warped_energy += state.warped[index] * state.warped[index];
      target_energy += target[index] * target[index];
    }
    planes[0][pixel] = dot * state.coverage[pixel];
    planes[1][pixel] = warped_energy * state.coverage[pixel];
    planes[2][pixel] = target_energy * state.coverage[pixel];
  }
  __syncthreads();
  for (i32 index = threadIdx.x; index < 3 * PIXEL_COUNT; index += blockDim.x) {
    const i32 plane = index / PIXEL_COUNT, y = index % PIXEL_COUNT / WIDTH, x = index % WIDTH;
    f32 sum = 0;
    for (i32 k = -TAP_RADIUS; k <= TAP_RADIUS; k++)
      sum += taps[k + TAP_RADIUS] * planes[plane][clamp(y + k, 0, HEIGHT - 1) * WIDTH + x];
    column_sums[plane][index % PIXEL_COUNT] = sum;
  }
  __syncthreads();
  for (i32 pixel = threadIdx.x; pixel < PIXEL_COUNT; pixel += blockDim.x) {
    const i32 y = pixel / WIDTH, x = pixel % WIDTH;
    f32 dot = 0, warped_energy = 0, target_energy = 0;
    for (i32 k = -TAP_RADIUS; k <= TAP_RADIUS; k++) {
      const i32 index = y * WIDTH + clamp(x + k, 0, WIDTH - 1);
      dot += taps[k + TAP_RADIUS] * column_sums[0][index];
      warped_energy += taps[k + TAP_RADIUS] * column_sums[1][index];
      target_energy += taps[k + TAP_RADIUS] * column_sums[2][index];
    }
    weights[pixel] = fmaxf(dot / sqrtf(warped_energy * target_energy + 1e-8f), 0.f);
    if (y % 2 == 0 && x % 2 == 0) samples[y / 2 * (WIDTH / 2) + x / 2] = weights[pixel];
  }
  const f32 reference = select_by_rank(samples, SAMPLE_COUNT, reference_rank);
  for (i32 pixel = threadIdx.x; pixel < PIXEL_COUNT; pixel += blockDim.x) {
    const f32 relative_cosine = fminf(weights[pixel] / fmaxf(reference, min_reference), 1.f);
    weights[pixel] = relative_cosine * relative_cosine * row_weights[pixel / WIDTH];
  }
  __syncthreads();
}

// One block of exactly WARPS_PER_BLOCK warps per field. Targets are (4, HEIGHT, WIDTH), and `taps` has 11 elements.
__global__ void __launch_bounds__(32 * WARPS_PER_BLOCK, 3)
    align_fields(const f32* fields, i32 height, i32 width, const f32* bounds, i32 bounds_stride, f32* transforms,
                 f32* warped, f32* coverage, i8* status, i32* n_iter, const f32* targets, const f32* row_weights,
                 i32 row_weight_stride, const f32* taps, i32 reference_rank, f32 min_reference, i32 step_count,
                 f32* out) {
  __shared__ f32 weights[PIXEL_COUNT];
  const i64 i = blockIdx.x;
  const ImageState state{transforms + 6 * i, warped + i * 4 * PIXEL_COUNT, coverage + i * PIXEL_COUNT,
                         status + i, n_iter + i, 4, HEIGHT, WIDTH};
  const f32* target = targets + i * 4 * PIXEL_COUNT;
  bool is_active = status[i] == MAX_ITER;  // read before the first barrier, and written after it
  for (i32 step = 0; step < step_count; step++) {
    compute_pixel_weights(state, target, row_weights + i * row_weight_stride, taps, reference_rank, min_reference,
                          weights);
    if (!is_active) break;
    is_active = step_and_warp(fields + i * 4 * height * width, height, width, bounds + i * bounds_stride, true, state,
                              target, weights, 1.0, 0.f);
  }
  for (i32 index = threadIdx.x; index < 4 * PIXEL_COUNT; index += blockDim.x)
    out[i * 4 * PIXEL_COUNT + index] =
        (state.warped[index] - target[index]) * (state.coverage[index % PIXEL_COUNT] * weights[index % PIXEL_COUNT]) +
        target[index];
}
