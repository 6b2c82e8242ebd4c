// Device functions for bilinear warps and Gauss-Newton steps.
#pragma once
#include "common.cuh"

// The source position of an output pixel: the top left input pixel, the fractional offsets from it, and the coverage.
struct SamplePosition {
  i32 column, row;
  f32 dx, dy, coverage;
};

__device__ inline SamplePosition locate_sample(const f32* bounds, const f32* transform, i32 height, i32 width, f32 u,
                                               f32 v) {
  f32 x = u * transform[0] + (v * transform[1] + transform[2]),
      y = u * transform[3] + (v * transform[4] + transform[5]);
  // Each clamp applies fmaxf first, so that NaN becomes the lower limit.
  const f32 coverage = fminf(fmaxf(fminf(x - (bounds[0] - 1), (bounds[2] + 1) - x), 0.f), 1.f) *
                       fminf(fmaxf(fminf(y - (bounds[1] - 1), (bounds[3] + 1) - y), 0.f), 1.f);
  x = fminf(fmaxf(x, 0.f), width - 1), y = fminf(fmaxf(y, 0.f), height - 1);
  const i32 column = min(i32(x), width - 2), row = min(i32(y), height - 2);
  return {column, row, x - column, y - row, coverage};
}

// Returns the bilinear interpolation of the 2x2 pixels at `corner`, which are `x_stride` and `y_stride` elements apart.
template <typename T>
__device__ inline f32 interpolate_bilinear(const T* corner, i64 x_stride, i64 y_stride, f32 dx, f32 dy) {
  const f32 top = (f32(corner[x_stride]) - corner[0]) * dx + corner[0];
  const f32 bottom = (f32(corner[y_stride + x_stride]) - corner[y_stride]) * dx + corner[y_stride];
  return (bottom - top) * dy + top;
}

// Writes output pixel `pixel` of every channel of one warped image, and returns its coverage.
template <typename T>
__device__ f32 warp_pixel(const T* image, const f32* bounds, const f32* transform, i32 channels, i32 height, i32 width,
                          i32 pixel, i32 out_width, i64 pixel_count, bool zero_border, bool rotate_vectors, f32* out) {
  const auto [column, row, dx, dy, coverage] =
      locate_sample(bounds, transform, height, width, pixel % out_width, pixel / out_width);
  const f32 norm =
      rotate_vectors ? fmaxf(hypotf(transform[0] + transform[4], transform[3] - transform[1]), 1e-30f) : 1.f;
  const f32 c = (transform[0] + transform[4]) / norm, s = (transform[3] - transform[1]) / norm;
  f32 previous = 0;
  for (i64 channel = 0; channel < channels; channel++) {
    const T* corner = image + (channel * height + row) * width + column;
    f32 value = interpolate_bilinear(corner, 1, width, dx, dy);
    if (zero_border) value *= coverage;
    if (rotate_vectors && channel % 2) {
      const f32 cosine = channel == 1 ? c : c * c - s * s, sine = channel == 1 ? s : 2 * c * s;
      out[(channel - 1) * pixel_count + pixel] = previous * cosine + value * sine;
      value = value * cosine - previous * sine;
    }
    out[channel * pixel_count + pixel] = previous = value;
  }
  return coverage;
}

enum Status { CONVERGED, MAX_ITER, SINGULAR };  // numbered as in backend/layout.py
constexpr i32 TERM_COUNT = 7, SUM_COUNT = TERM_COUNT * (TERM_COUNT + 1) / 2, WARPS_PER_BLOCK = 4;

// Returns the index of element (i, j), j <= i, in a packed lower triangle.
__device__ inline i32 get_tril_index(i32 i, i32 j) { return i * (i + 1) / 2 + j; }

// Solves the normal equations in the packed lower triangle `sums` by Cholesky factorization, in place. The last row
// receives the six coefficients. Returns false if the matrix is singular.
__device__ bool solve_cholesky(f64* sums) {
  for (i32 j = 0; j < 6; j++) {
    const f64 diagonal = sums[get_tril_index(j, j)];
    for (i32 i = j; i < TERM_COUNT; i++) {
      f64 value = sums[get_tril_index(i, j)];
      for (i32 k = 0; k < j; k++) value -= sums[get_tril_index(i, k)] * sums[get_tril_index(j, k)];
      if (i == j && !(value > 1e-5 * diagonal)) return false;
      sums[get_tril_index(i, j)] = i == j ? sqrt(value) : value / sums[get_tril_index(j, j)];
    }
  }
  for (i32 j = 5; j >= 0; j--) {
    for (i32 k = j + 1; k < 6; k++)
      sums[get_tril_index(6, j)] -= sums[get_tril_index(k, j)] * sums[get_tril_index(6, k)];
    sums[get_tril_index(6, j)] /= sums[get_tril_index(j, j)];
  }
  return true;
}

// Solves the normal equations in `sums`, and composes `transform` with the step. Returns the step's displacement in
// pixels before it is limited to `max_displacement`, or NaN if there is no valid step.
__device__ f32 apply_step(f64* sums, f32* transform, i32 out_height, i32 out_width, f64 max_displacement) {
  const f64 energy = sums[get_tril_index(6, 6)],
            centered_energy =
                sums[get_tril_index(1, 1)] - sums[get_tril_index(1, 0)] * sums[get_tril_index(1, 0)] / sums[0];
  const f64* solution = sums + get_tril_index(6, 0);
  if (!(solve_cholesky(sums) && solution[1] > 0 && solution[1] * solution[1] * centered_energy > 1e-7 * energy))
    return nanf("");
  const f64 displacement = (hypot(solution[2], solution[3]) + hypot(solution[4], solution[5])) / solution[1];
  const f64 factor = -min(max_displacement / max(displacement, 1e-30), 1.0) / solution[1],
            coordinate_scale = 2 / hypot(f64(out_height), f64(out_width));
  const f64 a = 1 + factor * coordinate_scale * solution[4], b = factor * coordinate_scale * solution[5],
            cx = (out_width - 1) / 2.0, cy = (out_height - 1) / 2.0;
  const f64 tx = factor * solution[2] + cx - a * cx + b * cy, ty = factor * solution[3] + cy - b * cx - a * cy;
  for (f32* row = transform; row < transform + 6; row += 3) {
    const f64 p = row[0], q = row[1];
    row[0] = p * a + q * b, row[1] = q * a - p * b, row[2] += p * tx + q * ty;
  }
  return displacement;
}

// Stores each warp's partial sums of the normal equations in `warp_sums`. All threads of the block must call it.
__device__ void sum_normal_equations(const f32* warped, const f32* target, const f32* coverage, const f32* weights,
                                     i32 channels, i32 out_height, i32 out_width, f32 (*warp_sums)[SUM_COUNT]) {
  const i64 pixel_count = i64(out_height) * out_width;
  const f32 coordinate_scale = 2 / hypotf(out_height, out_width);
  f32 thread_sums[SUM_COUNT] = {};
  for (i32 pixel = threadIdx.x; pixel < pixel_count; pixel += blockDim.x) {
    const i32 u = pixel % out_width, v = pixel / out_width;
    if (u == 0 || v == 0 || u == out_width - 1 || v == out_height - 1) continue;
    const f32 weight = coverage[pixel] * (weights ? weights[pixel] : 1.f);
    const f32 x = (u - (out_width - 1) / 2.f) * coordinate_scale, y = (v - (out_height - 1) / 2.f) * coordinate_scale;
    for (i64 channel = 0; channel < channels; channel++) {
      const f32* target_pixel = target + channel * pixel_count + pixel;
      const f32 gx = (target_pixel[1] - target_pixel[-1]) / 2,
                gy = (target_pixel[out_width] - target_pixel[-out_width]) / 2;
      const f32 terms[TERM_COUNT] = {
          1, target_pixel[0], gx, gy, gx * x + gy * y, gy * x - gx * y, warped[channel * pixel_count + pixel]};
#pragma unroll
      for (i32 a = 0; a < TERM_COUNT; a++)
#pragma unroll
        for (i32 b = 0; b <= a; b++) thread_sums[get_tril_index(a, b)] += weight * terms[a] * terms[b];
    }
  }
#pragma unroll
  for (i32 k = 0; k < SUM_COUNT; k++) {
    thread_sums[k] = reduce_warp_sum(thread_sums[k]);
    if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32][k] = thread_sums[k];
  }
}

// One image's rows of an `AlignmentState`.
struct ImageState {
  f32 *transform, *warped, *coverage;
  i8* status;
  i32* n_iter;
  i32 channels, out_height, out_width;
};

// Takes one step: all threads sum the normal equations, thread 0 solves them, and all threads warp the image again.
// Returns whether the image needs another step. All threads of a block of WARPS_PER_BLOCK warps must call it.
template <typename T>
__device__ bool step_and_warp(const T* image, i32 height, i32 width, const f32* bounds, bool rotate_vectors,
                              ImageState state, const f32* target, const f32* weights, f64 max_displacement, f32 tol) {
  __shared__ f32 warp_sums[WARPS_PER_BLOCK][SUM_COUNT], shared_transform[6], displacement;
  __shared__ f64 sums[SUM_COUNT];
  sum_normal_equations(state.warped, target, state.coverage, weights, state.channels, state.out_height, state.out_width,
                       warp_sums);
  __syncthreads();

  if (threadIdx.x == 0) {
    for (i32 k = 0; k < SUM_COUNT; k++) {
      sums[k] = 0;
      for (i32 warp_index = 0; warp_index < WARPS_PER_BLOCK; warp_index++) sums[k] += warp_sums[warp_index][k];
    }
    displacement = apply_step(sums, state.transform, state.out_height, state.out_width, max_displacement);
    for (i32 k = 0; k < 6; k++) shared_transform[k] = state.transform[k];
    ++*state.n_iter;
    *state.status = displacement >= tol ? MAX_ITER : displacement < tol ? CONVERGED : SINGULAR;
  }
  __syncthreads();

  if (!(displacement >= tol)) return false;
  const i64 pixel_count = i64(state.out_height) * state.out_width;
  for (i32 pixel = threadIdx.x; pixel < pixel_count; pixel += blockDim.x)
    state.coverage[pixel] = warp_pixel(image, bounds, shared_transform, state.channels, height, width, pixel,
                                       state.out_width, pixel_count, false, rotate_vectors, state.warped);
  __syncthreads();
  return true;
}
