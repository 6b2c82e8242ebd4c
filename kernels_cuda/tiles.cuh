// The mapping from a thread block to a tile of one output image. Blocks are ordered by image, tile row and tile column.
#pragma once
#include "common.cuh"

struct Tile {
  i64 image_index;
  i32 top, left;

  // A tile has blockDim.y rows and `tile_width` columns.
  __device__ Tile(i32 out_height, i32 out_width, i32 tile_width) {
    const u32 tile_columns = (out_width + tile_width - 1) / tile_width,
              tile_rows = (out_height + blockDim.y - 1) / blockDim.y;
    image_index = blockIdx.x / (tile_columns * tile_rows);
    top = blockIdx.x / tile_columns % tile_rows * blockDim.y;
    left = blockIdx.x % tile_columns * tile_width;
  }
};
