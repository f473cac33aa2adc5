#pragma once

#include "kernels/backend.h"

/* The backend's `mix`. It keeps to the calling thread, since it runs beside the steps. */
dt_status cpu_mix(backend_device *device, const mix_job *job, backend_stream *stream);
