// Local binary patterns on an interpolated circle, bit-identical to those of scikit-image and OpenCV.
// The _rn intrinsics prevent fused multiply-adds, whose rounding would change ties.
#include "common.cuh"

enum Method { DEFAULT, ROR, UNIFORM, NRI_UNIFORM, VAR, OPENCV };

__device__ inline f32 multiply_unfused(f32 a, f32 b) { return __fmul_rn(a, b); }
__device__ inline f64 multiply_unfused(f64 a, f64 b) { return __dmul_rn(a, b); }

// One thread per output pixel, in blocks of any size. Pixels outside the image are 0. `CircularNeighborhood` in
// backend/layout.py describes `corners` and `weights`.
template <typename T, typename Real, typename Out>
__global__ void compute_circular_lbp(const T* images, const i64* corners, const Real* weights, Out* out, i64 out_size,
                                     i32 height, i32 width, i32 border, i32 n_points, i32 method) {
  const i64 index = get_thread_index();
  if (index >= out_size) return;
  const i32 out_height = height - 2 * border, out_width = width - 2 * border;
  const i64 x = index % out_width + border, y = index / out_width % out_height + border;
  const T* image = images + index / out_width / out_height * height * width;
  const auto get_pixel = [=](i64 row, i64 column) {
    return row >= 0 && row < height && column >= 0 && column < width ? Real(image[row * width + column]) : Real(0);
  };
  const Real center = get_pixel(y, x);
  i32 code = 0, set_count = 0, transitions = 0, rotation = 0;
  bool was_set = false;
  f64 sum = 0, squared_sum = 0;
  for (i32 p = 0; p < n_points; p++) {
    const i64 top = y + corners[4 * p], left = x + corners[4 * p + 1];
    const i64 bottom = top + corners[4 * p + 2], right = left + corners[4 * p + 3];
    const Real nw = get_pixel(top, left), ne = get_pixel(top, right), sw = get_pixel(bottom, left),
               se = get_pixel(bottom, right);
    const Real* w = weights + 4 * p;
    bool is_set;
    if (method == OPENCV) {
      const f32 value = multiply_unfused(w[0], nw) + multiply_unfused(w[1], ne) + multiply_unfused(w[2], sw) +
                        multiply_unfused(w[3], se);
      is_set = value > center || fabs(value - center) < 1.1920928955078125e-7;
    } else {
      const Real dy = (y + w[0]) - floor(y + w[0]), dx = (x + w[1]) - floor(x + w[1]);
      const Real upper = multiply_unfused(1 - dx, nw) + multiply_unfused(dx, ne),
                 lower = multiply_unfused(1 - dx, sw) + multiply_unfused(dx, se);
      const Real sample = multiply_unfused(1 - dy, upper) + multiply_unfused(dy, lower);
      sum += sample, squared_sum += multiply_unfused(sample, sample);
      is_set = sample - center >= 0;
    }
    code |= i32(is_set) << min(p, 30), set_count += is_set;
    if (p && is_set != was_set) transitions++, rotation = is_set ? n_points - p : rotation;
    was_set = is_set;
  }
  if (method == ROR)
    for (i32 p = 1, rotated = code; p < n_points; p++)
      code = min(code, rotated = rotated >> 1 | (rotated & 1) << (n_points - 1));
  if (method == UNIFORM) code = transitions <= 2 ? set_count : n_points + 1;
  if (method == NRI_UNIFORM)
    code = transitions > 2 ? n_points * (n_points - 1) + 2 : set_count ? 1 + (set_count - 1) * n_points + rotation : 0;
  if (method == VAR) {
    const f64 variance = (squared_sum - multiply_unfused(sum, sum) / n_points) / n_points;
    out[index] = variance != 0 ? variance : nan("");
  } else {
    out[index] = code;
  }
}
