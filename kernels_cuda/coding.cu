// Passes over the solver's large arrays. backend/protocol.py describes the arguments.
// Probes are on the last axis, so memory accesses are coalesced.
#include "columns.cuh"

// One thread block, laid out as in columns.cuh, per LANES probes (grid x) and feature block (grid y).
__global__ void dot_block_columns(const f32* vectors, const f32* a, const f32* b, f32* out, i64 n_images,
                                  i64 n_probes) {
  const StridedRange range(n_images, n_probes);
  const f32 a_dot = compute_column_dot(vectors, a + blockIdx.y * range.end, range);
  const f32 b_dot = compute_column_dot(vectors, b + blockIdx.y * range.end, range);
  if (threadIdx.y != 0) return;
  out[blockIdx.y * n_probes + get_thread_index()] = a_dot;
  out[(gridDim.y + blockIdx.y) * n_probes + get_thread_index()] = b_dot;
}

// Indices for the elementwise kernels, whose thread blocks cover blockDim.y rows (grid x) of LANES probes (grid y).
__device__ inline i64 get_row_index() { return i64(blockIdx.x) * blockDim.y + threadIdx.y; }
__device__ inline i64 get_probe_index() { return i64(blockIdx.y) * LANES + threadIdx.x; }

// One thread per image and probe. blockDim.x must be LANES, and must divide `n_probes`.
__global__ void sum_weighted_blocks(const f32* blocks, const f32* weights, f32* out, i32 n_blocks, i64 n_images,
                                    i64 n_probes) {
  if (get_row_index() >= n_images) return;
  const i64 probe = get_probe_index(), index = get_row_index() * n_probes + probe;
  f32 sum = 0;
  for (i64 b = 0; b < n_blocks; b++) sum += weights[b * n_probes + probe] * blocks[b * n_images * n_probes + index];
  out[index] = sum;
}

// One thread per image and probe. blockDim.x must be LANES, and must divide `n_probes`.
__global__ void step_and_sum_blocks(const f32* blocks, f32* deltas, const f32* step, const f32* weights,
                                    const f32* scales, f32* out, i32 n_blocks, i64 n_images, i64 n_probes) {
  if (get_row_index() >= n_images) return;
  const i64 probe = get_probe_index(), index = get_row_index() * n_probes + probe;
  f32 sum = 0;
  for (i64 b = 0; b < n_blocks; b++) {
    const f32 value = blocks[b * n_images * n_probes + index] - step[probe] * deltas[b * n_images * n_probes + index];
    deltas[b * n_images * n_probes + index] = value;
    sum += weights[b * n_probes + probe] * scales[b] * value;
  }
  out[index] = sum;
}

// One thread per output element. blockDim.x must be LANES, and must divide `n_probes`.
__global__ void take_columns(const f32* source, const i32* columns, f32* out, i64 n_rows, i64 source_width,
                             i64 n_probes) {
  if (get_row_index() >= n_rows) return;
  const i32 column = columns[get_probe_index()];
  out[get_row_index() * n_probes + get_probe_index()] =
      column < 0 ? 0.f : source[get_row_index() * source_width + column];
}

// One thread per class and probe, in blocks of any size, sums the class's rows.
__global__ void sum_by_class(const f32* values, const i64* class_offsets, f32* out, i64 out_size, i64 n_probes) {
  const i64 index = get_thread_index(), class_index = index / n_probes;
  if (index >= out_size) return;
  f32 sum = 0;
  for (i64 i = class_offsets[class_index]; i < class_offsets[class_index + 1]; i++)
    sum += values[i * n_probes + index % n_probes];
  out[index] = sum;
}

// One thread per class and probe, in blocks of any size, sums weights[b] alpha' K_b alpha over the feature blocks b,
// for the class's images. It reads only the lower triangle of each K_b.
__global__ void compute_class_energies(const f32* grams, const i64* class_offsets, const i64* gram_offsets,
                                       const f32* alpha, const f32* weights, f32* out, i32 n_blocks, i64 out_size,
                                       i64 n_probes) {
  const i64 index = get_thread_index(), class_index = index / n_probes, probe = index % n_probes;
  if (index >= out_size) return;
  const i64 class_size = gram_offsets[class_index + 1] > gram_offsets[class_index]
                             ? class_offsets[class_index + 1] - class_offsets[class_index]
                             : 0;
  const f32* class_alpha = alpha + class_offsets[class_index] * n_probes + probe;
  const f32* row = grams + gram_offsets[class_index] * n_blocks;
  f32 total = 0;
  for (i64 b = 0; b < n_blocks; b++) {
    f32 energy = 0;
    for (i64 i = 0; i < class_size; i++, row += class_size) {
      f32 row_sum = 0.5f * row[i] * class_alpha[i * n_probes];
      for (i64 j = 0; j < i; j++) row_sum += row[j] * class_alpha[j * n_probes];
      energy += class_alpha[i * n_probes] * row_sum;
    }
    total += weights[b * n_probes + probe] * energy;
  }
  out[index] = 2 * total;
}
