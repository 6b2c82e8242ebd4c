// Bilinear warps and the Gauss-Newton step. backend/protocol.py describes the arguments.
// A stride is the distance between consecutive images' values. It is 0 if all images share one value or have none.
#include "gauss_newton.cuh"

// One thread per output pixel; `tiles_per_image` consecutive blocks cover one output image. An input image must have at
// least 2x2 pixels.
template <typename T>
__global__ void warp(const T* images, i32 channels, i32 height, i32 width, const f32* bounds, i32 bounds_stride,
                     i32 rotate_vectors, const f32* transforms, i32 transform_stride, const i64* source_indices,
                     i32 has_source_indices, i32 zero_border, f32* out, i32 out_height, i32 out_width,
                     i32 tiles_per_image, f32* coverage, i32 has_coverage) {
  const i64 i = blockIdx.x / tiles_per_image, pixel_count = i64(out_height) * out_width,
            source_index = has_source_indices ? source_indices[i] : i;
  const i64 pixel = i64(blockIdx.x % tiles_per_image) * blockDim.x + threadIdx.x;
  if (pixel >= pixel_count) return;
  const f32 pixel_coverage =
      warp_pixel(images + source_index * channels * height * width, bounds + source_index * bounds_stride,
                 transforms + i * transform_stride, channels, height, width, pixel, out_width, pixel_count, zero_border,
                 rotate_vectors, out + i * channels * pixel_count);
  if (has_coverage) coverage[i * pixel_count + pixel] = pixel_coverage;
}

// One thread per output value. Channels are on the last axis, so reads are coalesced. An input image must have at least
// 2x2 pixels.
template <typename T>
__global__ void warp_channels(const T* images, i32 height, i32 width, i32 channels, const f32* bounds,
                              const f32* transforms, i32 transform_stride, i32 zero_border, f32* out, i64 out_size,
                              i32 out_height, i32 out_width) {
  const i64 index = get_thread_index(), pixel = index / channels, i = pixel / out_width / out_height;
  if (index >= out_size) return;
  const auto [column, row, dx, dy, coverage] = locate_sample(bounds, transforms + i * transform_stride, height, width,
                                                             pixel % out_width, pixel / out_width % out_height);
  const T* top_left = images + ((i * height + row) * width + column) * channels + index % channels;
  out[index] = interpolate_bilinear(top_left, channels, i64(width) * channels, dx, dy) * (zero_border ? coverage : 1.f);
}

// One block per image. The block must have exactly WARPS_PER_BLOCK warps.
template <typename T>
__global__ void __launch_bounds__(32 * WARPS_PER_BLOCK, 3)
    run_gauss_newton(const T* images, i32 channels, i32 height, i32 width, const f32* bounds, i32 bounds_stride,
                     f32* transforms, f32* warped, f32* coverage, i8* status, i32* n_iter, i32 out_height,
                     i32 out_width, const f32* targets, i64 target_stride, const f32* weights, i64 weight_stride,
                     f64 max_displacement, f32 tol, i32 max_steps) {
  const i64 i = blockIdx.x, pixel_count = i64(out_height) * out_width;
  const ImageState state{transforms + 6 * i, warped + i * channels * pixel_count, coverage + i * pixel_count,
                         status + i, n_iter + i, channels, out_height, out_width};
  const f32* image_weights = weight_stride ? weights + i * weight_stride : nullptr;
  bool is_active = status[i] == MAX_ITER;  // read before the first barrier, and written after it
  for (i32 step = 0; step < max_steps && is_active; step++)
    is_active = step_and_warp(images + i * channels * height * width, height, width, bounds + i * bounds_stride, false,
                              state, targets + i * target_stride, image_weights, max_displacement, tol);
}
