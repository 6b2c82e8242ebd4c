// The stages of a solver step. backend/protocol.py describes each stage, and backend/layout.py the arrays.
#include "columns.cuh"
#include "order_statistics.cuh"

constexpr f32 EPSILON = 1e-30f;  // prevents 0 / 0 for a probe whose residual is zero

template <typename T>
__device__ T compute_logistic_weight(T residual, T delta) {
  const T exponent = 8 * (residual / delta - 1);
  return 1 / (1 + exp(exponent > 60 ? T(60) : exponent));
}

// One block of any size per row of the (P, B) residuals. Its threads stride over the row and rank values by counting.
template <typename T>
__global__ void compute_block_weights(const T* squared_residuals, T* out, i32 n_blocks, i32 rank, f64 floor) {
  __shared__ T delta;
  const T* row = squared_residuals + i64(blockIdx.x) * n_blocks;
  if (threadIdx.x == 0) delta = floor;
  __syncthreads();
  for (i32 b = threadIdx.x; b < n_blocks; b += blockDim.x)
    if (row[b] > T(floor) && has_rank(row, 1, n_blocks, b, rank)) delta = row[b];
  __syncthreads();
  for (i32 b = threadIdx.x; b < n_blocks; b += blockDim.x)
    out[i64(blockIdx.x) * n_blocks + b] = compute_logistic_weight(row[b], delta);
}

// One thread per element, in blocks of any size.
__global__ void update_gradient(const f32* weighted_correlation, const f32* alpha, f32* gradient,
                                f32* previous_gradient, i64 size, f32 ridge) {
  const i64 index = get_thread_index();
  if (index >= size) return;
  previous_gradient[index] = gradient[index];
  gradient[index] = weighted_correlation[index] - ridge * alpha[index];
}

// One block per LANES probes, with the layout and limits of columns.cuh.
__global__ void update_direction(const f32* descent, const f32* gradient, const f32* previous_gradient, f32* direction,
                                 f32* slopes, i64 n_images, i64 n_probes, i32 restart) {
  const StridedRange range(n_images, n_probes);
  const f32 previous_slope = slopes[get_thread_index()];  // read before the barriers, and written after them
  const f32 slope = compute_column_dot(descent, gradient, range);
  const f32 previous_dot = compute_column_dot(descent, previous_gradient, range);
  const f32 beta = restart ? 0.f : fmaxf((slope - previous_dot) / (previous_slope + EPSILON), 0.f);
  for (i64 index = range.begin; index < range.end; index += range.stride)
    direction[index] = descent[index] + beta * direction[index];
  if (threadIdx.y == 0) slopes[get_thread_index()] = slope;
}

// Replaces this probe's column of residuals by their weights. All threads of the block must call it.
__device__ void reweight_column(f32* column, i64 n_probes, i32 n_blocks, i32 rank, f32 floor) {
  __shared__ f32 deltas[LANES];
  if (threadIdx.y == 0) deltas[threadIdx.x] = floor;
  __syncthreads();
  for (i32 b = threadIdx.y; b < n_blocks; b += THREADS_PER_PROBE)
    if (column[b * n_probes] > floor && has_rank(column, n_probes, n_blocks, b, rank))
      deltas[threadIdx.x] = column[b * n_probes];
  __syncthreads();
  for (i32 b = threadIdx.y; b < n_blocks; b += THREADS_PER_PROBE)
    column[b * n_probes] = compute_logistic_weight(column[b * n_probes], deltas[threadIdx.x]);
  __syncthreads();
}

// One block per LANES probes, with the layout and limits of columns.cuh. Stopped probes are updated too, which has no
// effect on their stored results.
__global__ void run_line_search(const f32* line_terms, const f32* scales, const f32* direction, f32* alpha,
                                f32* residuals, f32* weights, f32* extrapolated_weights, f32* steps, f32* changes,
                                i64 n_images, i32 n_blocks, i64 n_probes, f32 ridge, i32 search_count, i32 reweight,
                                i32 rank, f32 floor, f32 momentum) {
  const StridedRange range(n_images, n_probes);
  const i64 probe = get_thread_index();
  const f32 direction_energy = compute_column_dot(direction, direction, range);
  const f32 alpha_dot = compute_column_dot(direction, alpha, range);
  const auto get_cross_term = [=](i32 b) { return scales[b] * line_terms[b * n_probes + probe]; };
  const auto get_energy_term = [=](i32 b) { return scales[b] * line_terms[(n_blocks + b) * n_probes + probe]; };
  const auto get_stepped_residual = [=](i32 b, f32 t) {
    return residuals[b * n_probes + probe] + t * (t * get_energy_term(b) - 2 * get_cross_term(b));
  };

  f32 step = 0, curvature = 0;
  for (i32 search = 0; search < search_count; search++) {
    f32 descent_slope = 0;
    curvature = 0;
    for (i32 b = threadIdx.y; b < n_blocks; b += THREADS_PER_PROBE) {
      curvature += extrapolated_weights[b * n_probes + probe] * get_energy_term(b);
      descent_slope += extrapolated_weights[b * n_probes + probe] * get_cross_term(b);
    }
    curvature = reduce_column_sum(curvature) + ridge * direction_energy + EPSILON;
    step = (reduce_column_sum(descent_slope) - ridge * alpha_dot) / curvature;
    if (!reweight) continue;
    for (i32 b = threadIdx.y; b < n_blocks; b += THREADS_PER_PROBE)
      extrapolated_weights[b * n_probes + probe] = get_stepped_residual(b, step);
    reweight_column(extrapolated_weights + probe, n_probes, n_blocks, rank, floor);
  }

  f32 delta_energy = 0, weight_energy = 0, objective = 0;
  for (i32 b = threadIdx.y; b < n_blocks; b += THREADS_PER_PROBE) {
    const i64 index = b * n_probes + probe;
    const f32 weight_delta = extrapolated_weights[index] - weights[index];
    delta_energy += weight_delta * weight_delta;
    weight_energy += weights[index] * weights[index];
    residuals[index] = get_stepped_residual(b, step);
    objective += extrapolated_weights[index] * residuals[index];
    weights[index] = extrapolated_weights[index];
    extrapolated_weights[index] = clamp(extrapolated_weights[index] + momentum * weight_delta, 0.f, 1.f);
  }
  delta_energy = reduce_column_sum(delta_energy);
  weight_energy = reduce_column_sum(weight_energy);
  objective = reduce_column_sum(objective) + floor;
  for (i64 index = range.begin; index < range.end; index += range.stride) alpha[index] += step * direction[index];
  if (threadIdx.y != 0) return;
  steps[probe] = step;
  changes[probe] = fmaxf(delta_energy / weight_energy, step * step * curvature / objective);
}

// One block per LANES probes, with the layout and limits of columns.cuh.
__global__ void apply_soft_threshold(f32* alpha, f32* center, f32* sparse, f32* changes, i64 n_images, i64 n_probes,
                                     f32 threshold, f32 relaxation) {
  const StridedRange range(n_images, n_probes);
  f32 difference_energy = 0, coefficient_energy = 0;
  for (i64 index = range.begin; index < range.end; index += range.stride) {
    const f32 coefficient = alpha[index] + center[index];
    const f32 difference = coefficient - sparse[index];
    const f32 relaxed = sparse[index] + relaxation * difference + (sparse[index] - center[index]);
    const f32 dual = clamp(relaxed, -threshold, threshold);
    sparse[index] = relaxed - dual;
    center[index] = sparse[index] - dual;
    alpha[index] = coefficient - center[index];
    difference_energy += difference * difference;
    coefficient_energy += coefficient * coefficient;
  }
  difference_energy = reduce_column_sum(difference_energy);
  coefficient_energy = reduce_column_sum(coefficient_energy);
  if (threadIdx.y == 0)
    changes[get_thread_index()] = fmaxf(changes[get_thread_index()], difference_energy / (coefficient_energy + 1e-6f));
}

// The two largest class sums inserted so far. Both start at zero.
struct TopTwo {
  f32 best, runner_up;
  __device__ void insert(f32 class_sum) {
    runner_up = fmaxf(runner_up, fminf(best, class_sum));
    best = fmaxf(best, class_sum);
  }
};

// Returns this probe's margin, as `StoppingParams` defines it. All threads of the block must call it.
__device__ f32 compute_column_margin(const f32* column, i64 n_probes, const i64* class_offsets, i64 n_classes) {
  __shared__ TopTwo partial_tops[THREADS_PER_PROBE][LANES];
  TopTwo thread_top = {0, 0};
  for (i64 class_index = threadIdx.y; class_index < n_classes; class_index += THREADS_PER_PROBE) {
    f32 class_sum = 0;
    for (i64 i = class_offsets[class_index]; i < class_offsets[class_index + 1]; i++) class_sum += column[i * n_probes];
    thread_top.insert(class_sum);
  }
  partial_tops[threadIdx.y][threadIdx.x] = thread_top;
  __syncthreads();
  TopTwo column_top = {0, 0};
  for (i32 row = 0; row < THREADS_PER_PROBE; row++) {
    column_top.insert(partial_tops[row][threadIdx.x].best);
    column_top.insert(partial_tops[row][threadIdx.x].runner_up);
  }
  return (column_top.best - column_top.runner_up) / (column_top.best + EPSILON);
}

// One block per LANES probes, with the layout and limits of columns.cuh.
__global__ void store_converged(const f32* output, const f32* changes, const i64* class_offsets, f32* probe_index,
                                f32* stored_columns, i32* stored_n_iter, u8* stored_converged, i64 n_rows, i64 n_probes,
                                i64 batch_size, i64 n_classes, f32 tol, f32 close_margin, f32 min_slack, i32 is_last,
                                i32 n_iter) {
  const i64 probe = get_thread_index();
  const i64 batch_index = i64(probe_index[probe]) - 1;  // read before the barrier, and written after it
  const f32 relative_margin = compute_column_margin(output + probe, n_probes, class_offsets, n_classes) / close_margin;
  const bool has_converged = changes[probe] < tol * fmaxf(relative_margin * relative_margin, min_slack);
  if (batch_index < 0 || !(has_converged || is_last)) return;
  for (i64 row = threadIdx.y; row < n_rows; row += THREADS_PER_PROBE)
    stored_columns[row * batch_size + batch_index] = output[row * n_probes + probe];
  if (threadIdx.y != 0) return;
  stored_n_iter[batch_index] = n_iter;
  stored_converged[batch_index] = has_converged;
  probe_index[probe] = 0;
}

// A single block of at most 256 threads, each with a contiguous range of probes. `columns` must have n_probes + 1
// elements: the last receives the number of active probes.
__global__ void find_active_columns(const f32* probe_index, i32* columns, i32 n_probes) {
  __shared__ i32 counts[256];
  const i32 probes_per_thread = (n_probes + blockDim.x - 1) / blockDim.x;
  const i32 begin = min(i32(threadIdx.x) * probes_per_thread, n_probes), end = min(begin + probes_per_thread, n_probes);
  i32 count = 0;
  for (i32 probe = begin; probe < end; probe++) count += probe_index[probe] != 0;
  counts[threadIdx.x] = count;
  __syncthreads();
  i32 out_index = 0, total = 0;
  for (u32 thread = 0; thread < blockDim.x; thread++) {
    out_index += thread < threadIdx.x ? counts[thread] : 0;
    total += counts[thread];
  }
  for (i32 probe = begin; probe < end; probe++) {
    if (probe_index[probe] != 0) columns[out_index++] = probe;
    if (probe >= total) columns[probe] = -1;
  }
  if (threadIdx.x == 0) columns[n_probes] = total;
}
