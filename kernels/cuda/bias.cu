/* Few rows are summed by one kernel. Many are cut into bands, whose sums the same kernel then sums. */
#include "kernels/cuda/bias.cuh"

#include <algorithm>

enum { BAND_ROWS = 256, MOST_BANDS = 256, STRIP_OCTETS = 8 };

static size_t lines_of(const Tensor &errors) { return size_t(errors.rows) * errors.pixels; }

static size_t bands_of(const Tensor &errors) {
  return std::min<size_t>(divide_up<size_t>(lines_of(errors), BAND_ROWS), MOST_BANDS);
}

size_t bias_scratch_floats(const Tensor &errors) { return bands_of(errors) * errors.channel_pitch; }

/* Block (x, y) sums strip x of band y: into row y of `band_sums`, or into the sink where that has no data. */
static __global__ void __launch_bounds__(BLOCK_THREADS)
    sum_band(Array values, size_t rows, int pitch, int octets, Array band_sums, GradientSink sink) {
  __shared__ Octet scratch[BLOCK_THREADS];
  await_previous_kernel();
  const size_t first_row = rows * blockIdx.y / gridDim.y, end_row = rows * (blockIdx.y + 1) / gridDim.y;
  const int first = blockIdx.x * octets * OCTET, column = first + threadIdx.x * OCTET;
  const Octet sum =
      sum_down_rows(values.from(first_row * pitch), end_row - first_row, pitch, first, octets, scratch);
  if (int(threadIdx.x) >= octets || column >= pitch) return;
  if (band_sums.data)
    band_sums.store(size_t(blockIdx.y) * pitch + column, sum);
  else
    sink.put(sink.biases + column, sum);
}

dt_status bias_gradient(const Lane &lane, const Tensor &errors, float *scratch, const GradientSink &sink) {
  const int pitch = errors.channel_pitch;
  int octets = STRIP_OCTETS;
  while (octets / 2 * OCTET >= pitch) octets /= 2;
  const unsigned strips = divide_up(pitch, octets * OCTET), bands = unsigned(bands_of(errors));

  Array values = errors;
  size_t rows = lines_of(errors);
  if (bands > 1) {
    const Array band_sums = {scratch, DT_F32};
    DT_TRY(launch(lane, {{strips, bands}, BLOCK_THREADS}, sum_band, values, rows, pitch, octets, band_sums,
                  sink));
    values = band_sums;
    rows = bands;
  }
  return launch(lane, {strips, BLOCK_THREADS}, sum_band, values, rows, pitch, octets, Array{}, sink);
}
