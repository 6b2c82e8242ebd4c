// Sums of a term between all pairs of rows, tiled like a matrix product.
#include "common.cuh"

constexpr i32 TILE_SIZE = 128, BLOCK_SIDE = 16, THREAD_TILE = TILE_SIZE / BLOCK_SIDE, PANEL_DEPTH = 16;

// Rows of T are read as Words, and `accumulate` adds the minima of two Words to a Sum.
template <typename T>
struct MinimumTraits {
  using Word = T;
  using Sum = T;
  __device__ static Sum accumulate(Sum sum, Word a, Word b) { return sum + min(a, b); }
};

// A Word holds four bytes. `accumulate` sums |a - b|, which takes one instruction, and the kernel then converts the
// total by min(a, b) = (a + b - |a - b|) / 2.
template <>
struct MinimumTraits<u8> {
  using Word = u32;
  using Sum = u32;
  __device__ static Sum accumulate(Sum sum, Word a, Word b) {
#ifdef __CUDA_ARCH__
    asm("vabsdiff4.u32.u32.u32.add %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
#else
    return sum + __vsadu4(a, b);
#endif
  }
};

template <>
struct MinimumTraits<u16> {
  using Word = u32;
  using Sum = u32;
  __device__ static Sum accumulate(Sum sum, Word a, Word b) { return __dp2a_lo(__vminu2(a, b), 0x0101u, sum); }
};

// One block of 256 threads per feature block and 128x128 tile of `out`; each thread owns 8x8 elements, 16 apart.
// `block_offsets` and `row_words` count Words, so rows must be aligned to a Word. Integer sums must fit in a Sum.
template <typename T, typename Out>
__global__ void __launch_bounds__(BLOCK_SIDE* BLOCK_SIDE)
    sum_minima(const T* x, const T* y, const i64* block_offsets, Out* out, i64 x_rows, i64 y_rows, i64 row_words) {
  using Word = typename MinimumTraits<T>::Word;
  using Sum = typename MinimumTraits<T>::Sum;
  __shared__ Word panels[2][PANEL_DEPTH][TILE_SIZE + 2];  // padded to avoid bank conflicts on stores
  __shared__ Sum row_sums[2][TILE_SIZE];
  const i64 tile_columns = (y_rows + TILE_SIZE - 1) / TILE_SIZE,
            tile_count = tile_columns * ((x_rows + TILE_SIZE - 1) / TILE_SIZE);
  const i64 block = blockIdx.x / tile_count, top = blockIdx.x % tile_count / tile_columns * TILE_SIZE,
            left = blockIdx.x % tile_columns * TILE_SIZE;
  const i32 tx = threadIdx.x % BLOCK_SIDE, ty = threadIdx.x / BLOCK_SIDE;
  Sum sums[THREAD_TILE][THREAD_TILE] = {}, row_sum = 0;

  for (i64 offset = block_offsets[block], end = block_offsets[block + 1]; offset < end; offset += PANEL_DEPTH) {
    const bool in_block = offset + tx < end;
#pragma unroll
    for (i32 row = ty; row < TILE_SIZE; row += BLOCK_SIDE) {
      const i64 i = top + row, j = left + row;
      panels[0][tx][row] =
          in_block && i < x_rows ? reinterpret_cast<const Word*>(x)[i * row_words + offset + tx] : Word(0);
      panels[1][tx][row] =
          in_block && j < y_rows ? reinterpret_cast<const Word*>(y)[j * row_words + offset + tx] : Word(0);
    }
    __syncthreads();
#pragma unroll 4
    for (i32 k = 0; k < PANEL_DEPTH; k++) {
      Word a[THREAD_TILE], b[THREAD_TILE];
#pragma unroll
      for (i32 i = 0; i < THREAD_TILE; i++)
        a[i] = panels[0][k][ty + i * BLOCK_SIDE], b[i] = panels[1][k][tx + i * BLOCK_SIDE];
#pragma unroll
      for (i32 i = 0; i < THREAD_TILE; i++)
#pragma unroll
        for (i32 j = 0; j < THREAD_TILE; j++) sums[i][j] = MinimumTraits<T>::accumulate(sums[i][j], a[i], b[j]);
      if constexpr (sizeof(T) == 1)
        row_sum = MinimumTraits<T>::accumulate(row_sum, panels[threadIdx.x / TILE_SIZE][k][threadIdx.x % TILE_SIZE], 0);
    }
    __syncthreads();
  }

  row_sums[threadIdx.x / TILE_SIZE][threadIdx.x % TILE_SIZE] = row_sum;
  __syncthreads();
#pragma unroll
  for (i32 i = 0; i < THREAD_TILE; i++)
#pragma unroll
    for (i32 j = 0; j < THREAD_TILE; j++) {
      const i32 row = ty + i * BLOCK_SIDE, column = tx + j * BLOCK_SIDE;
      Sum sum = sums[i][j];
      if constexpr (sizeof(T) == 1) sum = (row_sums[0][row] + row_sums[1][column] - sum) / 2;
      if (top + row < x_rows && left + column < y_rows)
        out[(block * x_rows + top + row) * y_rows + left + column] = sum;
    }
}

// The terms other than the minimum, numbered as in backend/layout.py.
enum Term { CHI2 = 1, CHI2_DISTANCE, SQUARED_DISTANCE };

// One block of 256 threads per feature block and 16x16 tile of `out`, with one thread per element. The kernel is
// limited by divisions rather than loads, so it needs no register tile.
template <typename T>
__global__ void sum_float_terms(const T* x, const T* y, const i64* block_offsets, T* out, i64 x_rows, i64 y_rows,
                                i64 width, i32 term) {
  __shared__ T panels[2][BLOCK_SIDE][BLOCK_SIDE + 1];
  const i64 tile_columns = (y_rows + BLOCK_SIDE - 1) / BLOCK_SIDE,
            tile_count = tile_columns * ((x_rows + BLOCK_SIDE - 1) / BLOCK_SIDE);
  const i64 block = blockIdx.x / tile_count, top = blockIdx.x % tile_count / tile_columns * BLOCK_SIDE,
            left = blockIdx.x % tile_columns * BLOCK_SIDE;
  const i32 tx = threadIdx.x % BLOCK_SIDE, ty = threadIdx.x / BLOCK_SIDE;
  T total = 0;
  for (i64 offset = block_offsets[block], end = block_offsets[block + 1]; offset < end; offset += BLOCK_SIDE) {
    panels[0][ty][tx] = offset + tx < end && top + ty < x_rows ? x[(top + ty) * width + offset + tx] : 0;
    panels[1][ty][tx] = offset + tx < end && left + ty < y_rows ? y[(left + ty) * width + offset + tx] : 0;
    __syncthreads();
    T sum = 0;
    for (i32 k = 0; k < BLOCK_SIDE; k++) {
      const T a = panels[0][ty][k], b = panels[1][tx][k],
              denominator = max(a + b, T(sizeof(T) == 4 ? 1.2e-38 : 2.3e-308));
      sum += term == CHI2            ? a / denominator * (b + b)
             : term == CHI2_DISTANCE ? (a - b) / denominator * (a - b)
                                     : (a - b) * (a - b);
    }
    total += sum;
    __syncthreads();
  }
  if (top + ty < x_rows && left + tx < y_rows) out[(block * x_rows + top + ty) * y_rows + left + tx] = total;
}

constexpr i32 PROBES_PER_PASS = 16, BINS_PER_PASS = 64;

// One thread per image (grid x) and group of PROBES_PER_PASS probes (grid y) sums ab / (a + b), with one read of the
// gallery for the group. All threads of a block have the same probes, so skipping an empty bin does not diverge.
__global__ void sum_harmonic_terms(const f32* probes, const f32* columns, f32* out, i32 n_probes, i64 n_images,
                                   i64 n_bins) {
  __shared__ f32 panel[PROBES_PER_PASS][BINS_PER_PASS];
  const i64 image = get_thread_index(), first_probe = i64(blockIdx.y) * PROBES_PER_PASS;
  f32 sums[PROBES_PER_PASS] = {};
  for (i64 offset = 0; offset < n_bins; offset += BINS_PER_PASS) {
    for (i32 i = threadIdx.x; i < PROBES_PER_PASS * BINS_PER_PASS; i += blockDim.x) {
      const i32 p = i / BINS_PER_PASS, k = i % BINS_PER_PASS;
      panel[p][k] =
          first_probe + p < n_probes && offset + k < n_bins ? probes[(first_probe + p) * n_bins + offset + k] : 0.f;
    }
    __syncthreads();
    for (i32 k = 0; image < n_images && k < BINS_PER_PASS && offset + k < n_bins; k++) {
      const f32 b = columns[(offset + k) * n_images + image];
#pragma unroll
      for (i32 p = 0; p < PROBES_PER_PASS; p++)
        if (panel[p][k] > 0) sums[p] += b / (b + panel[p][k]) * panel[p][k];
    }
    __syncthreads();
  }
#pragma unroll
  for (i32 p = 0; p < PROBES_PER_PASS; p++)
    if (image < n_images && first_probe + p < n_probes) out[(first_probe + p) * n_images + image] = sums[p];
}
