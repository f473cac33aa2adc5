/* Mixes speech and noise spectra (kernels/mix.h). A block for each mixture and a thread for each frequency
 * bin. A thread works out its interpolation taps once and then loops over the frames, so that a warp's
 * accesses are coalesced. */
#include "kernels/cuda/ops/mix.cuh"

#include "kernels/cuda/core/tensor.cuh"
#include "kernels/mix.h"

namespace {

constexpr int MIX_THREADS = round_up<int>(MIX_MAX_BINS, 32);

/* This thread's tap, scaled so that the voice has its power over the whole mixture. */
__device__ mix_tap scaled_tap(const mix_job &job, const mix_voice &voice, int frames, int bin) {
  mix_tap tap = {};
  float energy = 0;
  if (bin < job.bins) {
    tap = mix_tap_of(&voice, bin, job.bins);
#pragma unroll 4
    for (int t = 0; t < frames; t++)
      energy += phasor_power(mix_cell(mix_frame(&job, &voice, t), tap, mix_swell(&voice, t)));
  }
  float gain = mix_gain(&voice, block_sum<MIX_THREADS>(energy) / float(frames * job.bins));
  return {tap.bin, gain * tap.lower, gain * tap.upper};
}

__global__ void __launch_bounds__(MIX_THREADS) mix_kernel(mix_job job) {
  await_previous_kernel();
  __shared__ mixture m;
  if (threadIdx.x == 0) m = job.mixtures[blockIdx.x];
  __syncthreads();

  /* Loops over the voices have a fixed length, which keeps the taps in registers. */
  int bin = threadIdx.x;
  mix_tap taps[MIX_MAX_VOICES] = {};
#pragma unroll
  for (int v = 0; v < MIX_MAX_VOICES; v++)
    if (v < m.voice_count) taps[v] = scaled_tap(job, m.voices[v], m.frames, bin);
  if (bin >= job.bins) return;

  const float unit = mix_unit(&m);
  for (int t = 0; t < m.frames; t++) {
    phasor speech = {}, noise = {};
#pragma unroll
    for (int v = 0; v < MIX_MAX_VOICES; v++) {
      if (v >= m.voice_count) continue;
      phasor cell = mix_cell(mix_frame(&job, &m.voices[v], t), taps[v], mix_swell(&m.voices[v], t));
      if (v == 0)
        speech = cell;
      else
        noise = phasor_add(noise, cell);
    }
    mix_store(&job, m.first + t, bin, speech, noise, unit);
  }
}

} // namespace

dt_status device_mix(backend_device *device, const mix_job *job, backend_stream *stream) {
  DT_TRY(device_enter(device));
  const Device &gpu = *static_cast<Device *>(device);
  DT_TRY(launch({&gpu, device_stream(gpu, stream), nullptr}, {unsigned(job->count), MIX_THREADS}, mix_kernel,
                *job));
  return stream_wait(device, stream);
}
