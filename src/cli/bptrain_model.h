/* The model that BPtrain's keys describe. */
#pragma once

#include "src/config/config.h"
#include "src/model/model.h"

/* The key `variant`, or else the build that the other keys imply: only 2019 has MLflag. */
variant_choice bptrain_model_variant(const config *settings);

/* Builds it, with zero weights and LOSS_BPTRAIN, from norm_file and these of `settings->bptrain`: variant (as
 * it stands, given or not), fea_dim, fea_context, targ_offset, layersizes, dropoutflag, visible_omit and
 * hid_omit. A key that is missing or does not fit the others is refused. Free the model even on failure. */
dt_status bptrain_model_build(const config *settings, model *m);
