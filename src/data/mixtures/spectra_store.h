/* A store of complex spectra, [frames][bins]. It lies on the device if it fits. Else it lies in a nameless
 * scratch file, and each slab brings over the frames that it plays; the mixtures are the same either way. */
#pragma once

#include "base/file.h"
#include "kernels/backend.h"
#include "kernels/mix.h"

enum { MOST_PACE = 2 }; /* of the speech; noise has a pace of 1 */

typedef struct {
  backend_device *device;
  int bins;
  phasor *resident;    /* device memory, or NULL */
  file_reader scratch; /* open if it is not resident */
} spectra_store;

/* It is resident if it takes at most `most_bytes`. Close it even on failure. */
dt_status spectra_store_create(backend_device *device, int64_t frames, int bins, int64_t most_bytes,
                               spectra_store *out);
void spectra_store_close(spectra_store *b);

/* Any thread. */
dt_status spectra_store_write(const spectra_store *b, int64_t first, int64_t frames, const phasor *spectra);

/* For a store that is not resident: copies the frames that the mixtures play into `staging`, and points their
 * voices there. `staging` is device memory with room for them all. Any thread. */
dt_status spectra_store_stage(const spectra_store *b, mixture *mixtures, int count, phasor *staging,
                              backend_stream *stream);
