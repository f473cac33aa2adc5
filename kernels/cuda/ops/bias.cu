/* A deterministic two-pass column reduction, without atomics. Few rows take one launch. Many are cut into
 * bands, whose partial sums a second launch of the same kernel reduces. */
#include "kernels/cuda/ops/bias.cuh"

#include "kernels/cuda/core/reduce.cuh"

#include <algorithm>

enum { BAND_ROWS = 256, MAX_BANDS = 256, STRIP_VECS = 8 };

static size_t lines_of(const Tensor &dy) { return size_t(dy.rows) * dy.pixels; }

static size_t bands_of(const Tensor &dy) {
  return std::min<size_t>(divide_up<size_t>(lines_of(dy), BAND_ROWS), MAX_BANDS);
}

size_t bias_scratch_floats(const Tensor &dy) { return bands_of(dy) * dy.channel_pitch; }

/* Block (x, y) sums strip x of band y: into row y of `band_sums`, or into the epilogue where that has no
 * data. */
static __global__ void __launch_bounds__(BLOCK_THREADS)
    bias_gradient_kernel(Array values, size_t rows, int pitch, int vecs, Array band_sums,
                         UpdateEpilogue epilogue) {
  __shared__ Vec8 scratch[BLOCK_THREADS];
  await_previous_kernel();
  const size_t first_row = rows * blockIdx.y / gridDim.y, end_row = rows * (blockIdx.y + 1) / gridDim.y;
  const int first = blockIdx.x * vecs * VEC, column = first + threadIdx.x * VEC;
  const Vec8 sum =
      column_sums(values.from(first_row * pitch), end_row - first_row, pitch, first, vecs, scratch);
  if (int(threadIdx.x) >= vecs || column >= pitch) return;
  if (band_sums.data)
    band_sums.store(size_t(blockIdx.y) * pitch + column, sum);
  else
    epilogue.store(epilogue.biases + column, sum);
}

dt_status bias_gradient(const Stream &stream, const Tensor &dy, float *scratch,
                        const UpdateEpilogue &epilogue) {
  const int pitch = dy.channel_pitch;
  const int vecs = strip_vecs(pitch, STRIP_VECS);
  const unsigned strips = divide_up(pitch, vecs * VEC), bands = unsigned(bands_of(dy));

  Array values = dy;
  size_t rows = lines_of(dy);
  if (bands > 1) {
    const Array band_sums = {scratch, DT_F32};
    DT_TRY(launch(stream, {{strips, bands}, BLOCK_THREADS}, bias_gradient_kernel, values, rows, pitch, vecs,
                  band_sums, epilogue));
    values = band_sums;
    rows = bands;
  }
  return launch(stream, {strips, BLOCK_THREADS}, bias_gradient_kernel, values, rows, pitch, vecs, Array{},
                epilogue);
}
