// out[b] = K_b @ vectors for the intersection kernel on counts. `CountTables` in backend/layout.py has the layout.
#include "common.cuh"

constexpr i32 BINS_PER_GROUP = 16;

// Returns the sum of `value` over this probe's BINS_PER_GROUP threads, with its column of `table` as scratch. All
// threads of the block must call it.
__device__ f32 reduce_probe_sum(f32 value, f32* table) {
  table[threadIdx.y * blockDim.x] = value;
  __syncthreads();
  f32 sum = 0;
  for (i32 k = 0; k < BINS_PER_GROUP; k++) sum += table[k * blockDim.x];
  __syncthreads();
  return sum;
}

// One thread block per blockDim.x probes (grid x) and feature block (grid y). blockDim.y must be BINS_PER_GROUP, and
// blockDim.x must divide `n_probes`. Thread (p, k) builds the table of bin k for probe p, then does the lookups for
// every BINS_PER_GROUP-th image. Dynamic shared memory must hold max_slots x blockDim.x floats; a group has at least
// BINS_PER_GROUP slots.
__global__ void multiply_tables(const u16* slots, const i32* quads, const u16* quad_slots, const i64* quad_offsets,
                                const i32* slot_offsets, const f32* min_counts, const i32* group_offsets,
                                const f32* vectors, const f32* correlations, f32* out, f32* dots, i32 n_images,
                                i64 n_probes) {
  extern __shared__ __align__(16) unsigned char dyn_smem[];
  f32* table = reinterpret_cast<f32*>(dyn_smem) + threadIdx.x;
  const i32 k = threadIdx.y, lanes = blockDim.x;
  const i32 first_group = group_offsets[blockIdx.y], last_group = group_offsets[blockIdx.y + 1] - 1;
  const i64 probe = get_thread_index(), block_offset = i64(blockIdx.y) * n_images * n_probes + probe;

  f32 vector_sum = 0;
  for (i64 image = k; image < n_images; image += BINS_PER_GROUP) vector_sum += vectors[image * n_probes + probe];
  vector_sum = reduce_probe_sum(vector_sum, table);

  f32 cross = 0, energy = 0;
  for (i64 group = first_group; group <= last_group; group++) {
    const i64 bin = group * BINS_PER_GROUP + k;
    f32 running_sum = 0;
    for (i64 quad = quad_offsets[bin]; quad < quad_offsets[bin + 1]; quad++) {
      f32 value[4];
#pragma unroll
      for (i32 j = 0; j < 4; j++) {
        const i32 image = quads[quad * 4 + j];
        value[j] = image < n_images ? vectors[image * n_probes + probe] : 0.f;
      }
      table[quad_slots[quad] * lanes] = running_sum += (value[0] + value[1]) + (value[2] + value[3]);
    }
    const i32 first_slot = slot_offsets[group * (BINS_PER_GROUP + 1) + k],
              end_slot = slot_offsets[group * (BINS_PER_GROUP + 1) + k + 1];
    table[first_slot * lanes] = running_sum = vector_sum * min_counts[bin];
    for (i32 slot = first_slot + 1; slot < end_slot; slot++) table[slot * lanes] = running_sum += table[slot * lanes];
    __syncthreads();

    for (i64 image = k; image < n_images; image += BINS_PER_GROUP) {
      const i64 index = block_offset + image * n_probes;
      f32 total = group == first_group ? 0.f : out[index];
#pragma unroll
      for (i32 j = 0; j < BINS_PER_GROUP; j++)
        total += table[slots[(group * n_images + image) * BINS_PER_GROUP + j] * lanes];
      out[index] = total;
      if (group != last_group) continue;
      cross += vectors[image * n_probes + probe] * correlations[index];
      energy += vectors[image * n_probes + probe] * total;
    }
    __syncthreads();
  }

  cross = reduce_probe_sum(cross, table);
  energy = reduce_probe_sum(energy, table);
  if (k != 0) return;
  dots[blockIdx.y * n_probes + probe] = cross;
  dots[(gridDim.y + blockIdx.y) * n_probes + probe] = energy;
}
