/* to[column][row] = from[row][column], through registers and without shared memory. */
#include "kernels/cuda/hopper/transpose.cuh"

#include "kernels/cuda/hopper/ptx.cuh"

#include <utility>

/* A thread transposes a SIDE x SIDE tile in registers. A warp has 8 tiles down and 4 across, and so writes
 * whole cache lines. A block has 4 by 2 warps. */
enum { SIDE = 4, BLOCK_ROWS = 4 * 8 * SIDE, BLOCK_COLUMNS = 2 * 4 * SIDE };
static_assert(BLOCK_ROWS * BLOCK_COLUMNS == BLOCK_THREADS * SIDE * SIDE);

static __global__ void __launch_bounds__(BLOCK_THREADS)
    transpose_kernel(Matrix from, int rows, int columns, Matrix to) {
  const unsigned across = divide_up<unsigned>(columns, BLOCK_COLUMNS);
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int row = blockIdx.x / across * BLOCK_ROWS + (warp / 2 * 8 + lane % 8) * SIDE;
  const int column = blockIdx.x % across * BLOCK_COLUMNS + (warp % 2 * 4 + lane / 8) * SIDE;
  await_previous_kernel();
  if (row >= rows || column >= columns) return;

  auto quad = [](const Matrix &matrix, int r, int c) {
    return static_cast<float4 *>(matrix.values.data) + (size_t(r) * matrix.pitch + c) / SIDE;
  };
  float4 v[SIDE] = {};
#pragma unroll
  for (int i = 0; i < SIDE; i++)
    if (row + i < rows) v[i] = *quad(from, row + i, column);
  *quad(to, column, row) = {v[0].x, v[1].x, v[2].x, v[3].x};
  *quad(to, column + 1, row) = {v[0].y, v[1].y, v[2].y, v[3].y};
  *quad(to, column + 2, row) = {v[0].z, v[1].z, v[2].z, v[3].z};
  *quad(to, column + 3, row) = {v[0].w, v[1].w, v[2].w, v[3].w};
}

static int pitch_of_copy(int rows) { return round_up(rows, line_values(DT_F32)); }

size_t transposed_bytes(int rows, int columns) {
  return size_t(columns) * pitch_of_copy(rows) * sizeof(float);
}

dt_status store_transposed(const Stream &stream, Matrix &matrix, int rows, int columns) {
  const Matrix from = matrix;
  if (from.transposed) std::swap(rows, columns);
  matrix = {{stream.workspace, DT_F32}, pitch_of_copy(rows), !from.transposed};
  const unsigned blocks = divide_up<unsigned>(rows, BLOCK_ROWS) * divide_up<unsigned>(columns, BLOCK_COLUMNS);
  return launch(stream, {blocks, BLOCK_THREADS}, transpose_kernel, from, rows, columns, matrix);
}
