// The comparison of a probe with one class, by region. methods/identifier/kernels/__init__.py describes the arguments.
#include "common.cuh"

// One thread block per probe, with exactly one warp per region. Dynamic shared memory must hold `rank` floats per
// region. The launcher binds the fields of RegionTables by name.
__global__ void compare_regions(const f32* faces, const f32* block_weights, const i64* rows, const i64* class_indices,
                                const f32* block_correlations, const f32* membership, const f32* inverses,
                                const f32* centered_mean_face, const f32* mean_face_energies, const f32* coefficients,
                                const i8* residuals, const f32* residual_quantization_scales,
                                const f32* region_coefficients, const f32* region_residual_norms, f32* cosines,
                                f32* similarities, f32* mean_weights, i32 n_blocks, i32 block_length, i32 rank) {
  extern __shared__ __align__(16) unsigned char dyn_smem[];
  const i32 n_regions = blockDim.x / 32, region = threadIdx.x / 32, lane = threadIdx.x % 32;
  const i64 probe = rows[blockIdx.x], class_index = class_indices[probe];
  const f32* face = faces + probe * n_blocks * block_length;
  const i8* class_residual = residuals + class_index * n_blocks * block_length;
  f32* correlations = reinterpret_cast<f32*>(dyn_smem) + region * rank;

  f32 energy = 0, mean_face_dot = 0, class_dot = 0, explained_dot = 0, weight_sum = 0, member_count = 0;
  for (i32 k = lane; k < rank; k += 32) correlations[k] = 0;
  for (i32 block = 0; block < n_blocks; block++) {
    if (membership[block * n_regions + region] == 0) continue;
    member_count++;
    weight_sum += block_weights[probe * n_blocks + block];
    for (i32 index = block * block_length + lane; index < (block + 1) * block_length; index += 32) {
      energy += face[index] * face[index];
      mean_face_dot += face[index] * centered_mean_face[index];
      class_dot += face[index] * class_residual[index];
    }
    for (i32 k = lane; k < rank; k += 32)
      correlations[k] += block_correlations[(i64(block) * gridDim.x + blockIdx.x) * rank + k];
  }
  class_dot *= residual_quantization_scales[class_index];
  __syncthreads();

  for (i32 k = lane; k < rank; k += 32) {
    f32 coefficient = 0;
    for (i32 j = 0; j < rank; j++) coefficient += correlations[j] * inverses[(region * rank + j) * rank + k];
    const f32 class_coefficient = region_coefficients[(class_index * n_regions + region) * rank + k];
    class_dot -= correlations[k] * class_coefficient;
    explained_dot += coefficient * (class_coefficient + coefficients[class_index * rank + k]);
    energy -= (correlations[k] + coefficient) * coefficient;
  }
  const f32 class_norm = region_residual_norms[class_index * n_regions + region];
  const f32 residual_dot = reduce_warp_sum(class_dot - explained_dot) / class_norm;
  const f32 orthogonal_energy = fmaxf(reduce_warp_sum(energy) - residual_dot * residual_dot, 1e-12f);
  class_dot = reduce_warp_sum(class_dot) / class_norm;
  mean_face_dot = reduce_warp_sum(mean_face_dot);
  if (lane == 0) {
    cosines[probe * n_regions + region] = class_dot / sqrtf(orthogonal_energy + class_dot * class_dot);
    similarities[probe * n_regions + region] = 1 + mean_face_dot / mean_face_energies[region];
    mean_weights[probe * n_regions + region] = weight_sum / member_count;
  }
}
