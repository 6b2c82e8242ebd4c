// Local binary patterns on a square neighborhood, with edges replicated.
#include "common.cuh"

// One thread per pixel; `tiles_per_image` consecutive blocks cover one image. An image's pixel count must fit in a u32.
template <typename T>
__global__ void compute_lbp(const T* images, u8* codes, i32 height, i32 width, i32 radius, i32 tiles_per_image) {
  const u32 pixel = blockIdx.x % tiles_per_image * blockDim.x + threadIdx.x;
  if (pixel >= u32(height) * width) return;
  const i64 image_offset = i64(blockIdx.x / tiles_per_image) * height * width;
  const i32 y = pixel / width, x = pixel % width;
  const i32 west = max(x - radius, 0), east = min(x + radius, width - 1);
  const T* north = images + image_offset + i64(max(y - radius, 0)) * width;
  const T* row = images + image_offset + i64(y) * width;
  const T* south = images + image_offset + i64(min(y + radius, height - 1)) * width;
  const T neighbors[8] = {row[east], north[east], north[x], north[west], row[west], south[west], south[x], south[east]};
  u32 code = 0;
#pragma unroll
  for (i32 bit = 0; bit < 8; bit++) code |= u32(neighbors[bit] >= row[x]) << bit;
  codes[image_offset + pixel] = code;
}
