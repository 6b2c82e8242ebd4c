// Fusing the scores of a probe's crops. methods/identifier/kernels/__init__.py describes the arguments.
#include "order_statistics.cuh"

// One block of exactly one warp per crop. The lanes stride over the classes.
__global__ void normalize_dot_products(f32* dot_products, const f32* residual_energies, i64* best_classes,
                                       f32* best_cosines, i32 class_count) {
  f32* row = dot_products + i64(blockIdx.x) * class_count;
  const f32 energy = residual_energies[blockIdx.x];
  f32 best = -3e38f;
  i32 best_class = 0;
  for (i32 index = threadIdx.x; index < class_count; index += 32) {
    const f32 value = row[index];
    if (value > best) best = value, best_class = index;
    row[index] = value / sqrtf(value * value + energy);
  }
  reduce_warp_argmax(best, best_class);
  if (threadIdx.x == best_class % 32) {  // the lane that wrote this cosine
    best_classes[blockIdx.x] = best_class;
    best_cosines[blockIdx.x] = fmaxf(row[best_class], 1e-6f);
  }
}

// Moves `mean` toward `values` by `fraction`, and returns its margin in every lane of the calling warp.
// With a fraction of 1, `mean` is not read.
__device__ inline f32 update_mean(f32* mean, const f32* values, f32 fraction, i32 length) {
  f32 best = 0, runner_up = 0;
  for (i32 index = threadIdx.x; index < length; index += 32) {
    mean[index] = (fraction < 1 ? (1 - fraction) * mean[index] : 0) + fraction * values[index];
    runner_up = fmaxf(runner_up, fminf(best, mean[index]));
    best = fmaxf(best, mean[index]);
  }
  for (i32 lane_mask = 16; lane_mask; lane_mask /= 2) {
    const f32 other_best = __shfl_xor_sync(~0u, best, lane_mask),
              other_runner_up = __shfl_xor_sync(~0u, runner_up, lane_mask);
    runner_up = fmaxf(fmaxf(runner_up, other_runner_up), fminf(best, other_best));
    best = fmaxf(best, other_best);
  }
  return best - runner_up;
}

// One block of exactly one warp per probe adds that probe's crops in order. `rows` must be distinct. The
// launcher binds the parameters by name: those of FusionState, and with the prefix new_, those of WeightedCrops.
__global__ void accumulate_crops(i32* crop_counts, f32* cosines, f32* block_weights, f32* margins,
                                 f32* total_log_weights, f32* best_log_weights, f32* alignment_factors,
                                 u8* is_unaligned, f32* features, f32* transforms, const i64* rows,
                                 const f32* new_log_weights, const f32* new_cosines, const f32* new_block_weights,
                                 const f32* new_alignment_factors, const f32* new_features, const f32* new_transforms,
                                 i32 is_aligned, i64 crop_count, i32 class_count, i32 block_count, i32 feature_count) {
  const i64 probe = rows[blockIdx.x];
  for (i64 crop = blockIdx.x; crop < crop_count; crop += gridDim.x) {
    const bool is_first = crop_counts[probe] == 0;
    const f32 log_weight = new_log_weights[crop], previous_total = is_first ? 0 : total_log_weights[probe];
    const bool is_best = is_first || log_weight > best_log_weights[probe];
    const f32 total =
        is_first ? log_weight : fmaxf(log_weight, previous_total) + log1pf(expf(-fabsf(log_weight - previous_total)));
    const f32 fraction = expf(log_weight - total);

    const f32 margin =
        update_mean(cosines + probe * class_count, new_cosines + crop * class_count, fraction, class_count);
    update_mean(block_weights + probe * block_count, new_block_weights + crop * block_count, fraction, block_count);
    if (is_best) {
      for (i32 index = threadIdx.x; index < feature_count; index += 32)
        features[probe * feature_count + index] = new_features[crop * feature_count + index];
      if (threadIdx.x < 6) transforms[probe * 6 + threadIdx.x] = new_transforms[crop * 6 + threadIdx.x];
    }
    __syncthreads();  // every lane has read the scalars that lane 0 now overwrites
    if (threadIdx.x == 0) {
      crop_counts[probe]++;
      margins[probe] = margin;
      total_log_weights[probe] = total;
      if (is_best) {
        best_log_weights[probe] = log_weight;
        alignment_factors[probe] = is_aligned ? new_alignment_factors[crop] : 1;
        is_unaligned[probe] = !is_aligned;
      }
    }
    __syncthreads();
  }
}
