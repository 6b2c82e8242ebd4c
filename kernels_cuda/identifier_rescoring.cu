// Exact dot products with a shortlist's int8 templates. methods/identifier/kernels/__init__.py describes the arguments.
#include "common.cuh"

// One block per probe, whose warps stride over the candidates. The block size must be a multiple of 32, and dynamic
// shared memory must hold `n_candidates` floats.
__global__ void rescore_candidates(f32* dot_products, const i64* candidates, const i8* templates, const f32* scales,
                                   const f32* vectors, i32 n_classes, i32 n_candidates, i32 length) {
  extern __shared__ __align__(16) unsigned char dyn_smem[];
  f32* exact_dots = reinterpret_cast<f32*>(dyn_smem);
  f32* probe_dots = dot_products + i64(blockIdx.x) * n_classes;
  const i64* probe_candidates = candidates + i64(blockIdx.x) * n_candidates;
  const f32* vector = vectors + i64(blockIdx.x) * length;
  const f32 last_approximate = probe_dots[probe_candidates[n_candidates - 1]];
  for (i32 rank = threadIdx.x / 32; rank < n_candidates; rank += blockDim.x / 32) {
    const i8* class_template = templates + probe_candidates[rank] * length;
    f32 sum = 0;
    for (i32 k = threadIdx.x % 32; k < length; k += 32) sum += class_template[k] * vector[k];
    sum = reduce_warp_sum(sum);
    if (threadIdx.x % 32 == 0) exact_dots[rank] = sum * scales[probe_candidates[rank]];
  }
  __syncthreads();
  f32 minimum = last_approximate;
  for (i32 rank = 0; rank < n_candidates; rank++) minimum = fminf(minimum, exact_dots[rank]);
  for (i32 column = threadIdx.x; column < n_classes; column += blockDim.x)
    probe_dots[column] -= last_approximate - minimum;
  __syncthreads();
  for (i32 rank = threadIdx.x; rank < n_candidates; rank += blockDim.x)
    probe_dots[probe_candidates[rank]] = exact_dots[rank];
}
