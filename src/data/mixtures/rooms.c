#include "src/data/mixtures/rooms.h"

#include "src/audio/reverb.h"
#include "src/formats/media/sound.h"

enum { LONGEST_SECONDS = 30 };

dt_status rooms_reverberate(const folder *responses, draws *random, int rate, const waveform *dry,
                            waveform *wet, uint64_t *hash) {
  const char *path = responses->entries[draw_below(random, responses->count)].path;
  waveform response = {0};
  dt_status status;
  DT_TRY_GOTO(waveform_load(path, SOUND_QUIET, &rate, &response, hash));
  if (waveform_power(response.samples, response.count) == 0 ||
      response.count > (int64_t)LONGEST_SECONDS * rate)
    status = DT_FAIL(DT_BAD_INPUT,
                     "%s is silent or longer than %d s, so it is no room response. Take it out of rir.", path,
                     LONGEST_SECONDS);
  else
    status = reverb_apply(dry, &response, wet);
done:
  waveform_free(&response);
  return status;
}
