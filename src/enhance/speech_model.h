/* Which models can enhance, and which of those can stream. `path` is the model's file, for messages. */
#pragma once

#include "src/model/model.h"

/* Completes a model's audio settings from its width and the rate and target `asked` for, if any, and refuses
 * a model that cannot enhance. */
dt_status speech_model_settle(model *m, model_audio asked, const char *path);

/* Refuses a model that gives nothing until the recording has ended. */
dt_status speech_model_check_streams(const model *m, const char *path);
