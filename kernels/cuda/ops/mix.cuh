#pragma once

#include "kernels/cuda/core/device.cuh"

/* The backend's `mix`; see kernels/mix.h. */
dt_status device_mix(backend_device *device, const mix_job *job, backend_stream *stream);
