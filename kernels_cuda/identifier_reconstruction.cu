// The passes before and after a face is projected onto a gallery's components.
// methods/identifier/kernels/__init__.py describes the arguments.
#include "order_statistics.cuh"

constexpr i32 GRID_ROWS = 8, GRID_COLUMNS = 7, BLOCK_COUNT = GRID_ROWS * GRID_COLUMNS, BLOCK_THREADS = 128;

// Sets sums[block] to the sum of term(index) over each feature block's elements. All threads must call it.
template <typename Term>
__device__ void sum_blocks(Term term, i32 block_length, f32* sums) {
  for (i32 block = threadIdx.x / 32; block < BLOCK_COUNT; block += BLOCK_THREADS / 32) {
    f32 sum = 0;
    for (i32 k = threadIdx.x % 32; k < block_length; k += 32) sum += term(block * block_length + k);
    sum = reduce_warp_sum(sum);
    if (threadIdx.x % 32 == 0) sums[block] = sum;
  }
  __syncthreads();
}

// Returns the weighted mean of `values` over the 3x3 neighborhood of `block`, with edges replicated.
__device__ f32 compute_local_mean(const f32* values, i32 block, f32 neighbor_weight) {
  f32 total = 0;
  for (i32 dy = -1; dy <= 1; dy++)
    for (i32 dx = -1; dx <= 1; dx++) {
      const i32 row = clamp(block / GRID_COLUMNS + dy, 0, GRID_ROWS - 1);
      const i32 column = clamp(block % GRID_COLUMNS + dx, 0, GRID_COLUMNS - 1);
      total += (dy ? neighbor_weight : 1 - 2 * neighbor_weight) * (dx ? neighbor_weight : 1 - 2 * neighbor_weight) *
               values[row * GRID_COLUMNS + column];
    }
  return total;
}

// One thread block of exactly BLOCK_THREADS threads per face. A warp sums each feature block, then one thread per
// feature block computes its similarity.
__global__ void __launch_bounds__(BLOCK_THREADS)
    attenuate_blocks(const f32* faces, const f32* centered_mean_face, f32* out, f32* similarities, i32 block_length,
                     f32 neighbor_weight, i32 reference_rank, f32 min_reference, f32 min_gain) {
  __shared__ f32 mean_dots[BLOCK_COUNT], mean_energies[BLOCK_COUNT], face_similarities[BLOCK_COUNT];
  const i64 first_block = i64(blockIdx.x) * BLOCK_COUNT;
  const f32* face = faces + first_block * block_length;
  const i32 block = threadIdx.x;
  sum_blocks([=](i32 index) { return face[index] * centered_mean_face[index]; }, block_length, mean_dots);
  sum_blocks([=](i32 index) { return centered_mean_face[index] * centered_mean_face[index]; }, block_length,
             mean_energies);
  if (block < BLOCK_COUNT) {
    face_similarities[block] = 1 + compute_local_mean(mean_dots, block, neighbor_weight) /
                                       (compute_local_mean(mean_energies, block, neighbor_weight) + 1e-9f);
    similarities[first_block + block] = face_similarities[block];
  }
  const f32 reference = fmaxf(select_by_rank(face_similarities, BLOCK_COUNT, reference_rank), min_reference);
  for (i32 index = threadIdx.x; index < BLOCK_COUNT * block_length; index += BLOCK_THREADS)
    out[first_block * block_length + index] =
        face[index] * clamp(face_similarities[index / block_length] / reference, min_gain, 1.f);
}

// One thread block of exactly BLOCK_THREADS threads per face. A warp sums each feature block, then one thread per
// feature block computes its weight. `features` holds the projections on entry.
__global__ void __launch_bounds__(BLOCK_THREADS)
    reconstruct_blocks(const f32* faces, const f32* similarities, f32* features, f32* residual_energies,
                       f32* block_weights, f32* residual_scales, i32 block_length, f32 neighbor_weight,
                       f32 max_similarity, i32 scale_rank, f32 midpoint, f32 steepness, f32 reconstruction_gain,
                       f32 residual_gain) {
  __shared__ f32 squared_residuals[BLOCK_COUNT], scaled_residuals[BLOCK_COUNT], weights[BLOCK_COUNT];
  const i64 first_block = i64(blockIdx.x) * BLOCK_COUNT;
  const f32* face = faces + first_block * block_length;
  f32* projection = features + first_block * block_length;
  const i32 block = threadIdx.x;
  sum_blocks([=](i32 index) { return (face[index] - projection[index]) * (face[index] - projection[index]); },
             block_length, squared_residuals);
  if (block < BLOCK_COUNT)
    scaled_residuals[block] = compute_local_mean(squared_residuals, block, neighbor_weight) *
                              expf(-clamp(similarities[first_block + block], -1.f, max_similarity));
  const f32 residual_scale = select_by_rank(scaled_residuals, BLOCK_COUNT, scale_rank) + 1e-4f;
  if (block < BLOCK_COUNT) {
    const f32 excess = scaled_residuals[block] / (midpoint * residual_scale) - 1;
    block_weights[first_block + block] = weights[block] = 1 / (1 + expf(fminf(steepness * excess, 60.f)));
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    f32 sum = 1e-2f;
    for (i32 k = 0; k < BLOCK_COUNT; k++) sum += weights[k] * weights[k] * squared_residuals[k];
    residual_energies[blockIdx.x] = sum;
    residual_scales[blockIdx.x] = residual_scale;
  }
  for (i32 index = threadIdx.x; index < BLOCK_COUNT * block_length; index += BLOCK_THREADS)
    projection[index] = reconstruction_gain * projection[index] +
                        residual_gain * weights[index / block_length] * (face[index] - projection[index]);
}
