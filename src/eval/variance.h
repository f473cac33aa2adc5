/* Global variance equalisation (Xu, Du, Dai and Lee, 2015). A net that is trained on squared error gives
 * spectra with less contrast than speech has, and one gain about the targets' mean restores it. */
#pragma once

#include "comm/comm.h"
#include "src/data/loader/iterator.h"
#include "src/model/model.h"

/* Sets m->audio.variance_gain from the plan's outputs for validation rows. It does nothing unless the model
 * gives a normalised spectrum. `rows` is this rank's share, or NULL. Collective. */
dt_status variance_measure(model *m, comm *ranks, backend_device *device, backend_plan *plan, iterator *rows);
