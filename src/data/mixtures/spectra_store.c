#include "src/data/mixtures/spectra_store.h"

#include "base/integer.h"
#include "base/log.h"
#include "base/memory.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static size_t frame_bytes(const spectra_store *b, int64_t frames) {
  return (size_t)(frames * b->bins) * sizeof(phasor);
}

static dt_status refuse_scratch(const char *path) {
  return DT_FAIL(DT_FAILED,
                 "cannot write the recordings' spectra to %s: %s. Set TMPDIR to a local disk with room.",
                 path, strerror(errno));
}

dt_status spectra_store_create(backend_device *device, int64_t frames, int bins, int64_t most_bytes,
                               spectra_store *out) {
  *out = (spectra_store){.device = device, .bins = bins};
  size_t bytes = frame_bytes(out, frames);
  if ((int64_t)bytes <= most_bytes)
    return device->ops->alloc(device, bytes, "the recordings' spectra", (void **)&out->resident);

  const char *folder = getenv("TMPDIR");
  if (!folder || !*folder) folder = "/tmp";
  char *path;
  DT_TRY(file_join(folder, "dtrain-spectra-XXXXXX", &path));
  int descriptor = mkstemp(path);
  if (descriptor < 0) {
    dt_status status = refuse_scratch(folder);
    free(path);
    return status;
  }
  unlink(path); /* so that no ending, however sudden, leaves it behind */
  out->scratch = (file_reader){.path = path, .descriptor = descriptor, .bytes = (int64_t)bytes};
  log_info("the recordings' spectra take %zu MB, more than the cache, and stream from a scratch file in %s",
           (bytes >> 20) + 1, folder);
  return DT_OK;
}

void spectra_store_close(spectra_store *b) {
  if (b->resident) b->device->ops->release(b->device, b->resident);
  file_close(&b->scratch);
}

dt_status spectra_store_write(const spectra_store *b, int64_t first, int64_t frames, const phasor *spectra) {
  size_t bytes = frame_bytes(b, frames), offset = frame_bytes(b, first);
  if (b->resident)
    return b->device->ops->copy(b->device, b->resident + first * b->bins, spectra, bytes, NULL);
  for (size_t done = 0; done < bytes;) {
    ssize_t wrote =
        pwrite(b->scratch.descriptor, (const char *)spectra + done, bytes - done, (off_t)(offset + done));
    if (wrote < 0 && errno != EINTR) return refuse_scratch(b->scratch.path);
    if (wrote > 0) done += (size_t)wrote;
  }
  return DT_OK;
}

/* Reads `frames` of a voice, at most one round of its loop, in the order in which they are heard. */
static dt_status read_voice(const spectra_store *b, const mix_voice *voice, int64_t frames, phasor *to) {
  int64_t before_end = min64(frames, voice->frames - voice->start);
  DT_TRY(file_read_at(&b->scratch, (int64_t)frame_bytes(b, voice->first + voice->start), to,
                      frame_bytes(b, before_end)));
  return file_read_at(&b->scratch, (int64_t)frame_bytes(b, voice->first), to + before_end * b->bins,
                      frame_bytes(b, frames - before_end));
}

dt_status spectra_store_stage(const spectra_store *b, mixture *mixtures, int count, phasor *staging,
                              backend_stream *stream) {
  int64_t longest = 0, staged = 0;
  for (int i = 0; i < count; i++) longest = max64(longest, MOST_PACE * (int64_t)mixtures[i].frames);
  phasor *spectra;
  DT_TRY(DT_NEW(spectra, (size_t)(longest * b->bins)));
  dt_status status = DT_OK;
  for (mixture *m = mixtures; m < mixtures + count; m++)
    for (mix_voice *voice = m->voices; voice < m->voices + m->voice_count; voice++) {
      int32_t frames = (int32_t)min64(mix_passed(voice, m->frames - 1) + 1, voice->frames);
      DT_TRY_GOTO(read_voice(b, voice, frames, spectra));
      DT_TRY_GOTO(b->device->ops->copy(b->device, staging + staged * b->bins, spectra, frame_bytes(b, frames),
                                       stream));
      voice->first = staged;
      voice->frames = frames;
      voice->start = 0;
      staged += frames;
    }
done:
  free(spectra);
  return status;
}
