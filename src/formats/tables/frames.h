/* An array of sentences × frames × values, seen as a table with a row for each frame. */
#pragma once

#include "src/formats/tables/table.h"

/* Each row of `*t` becomes a sentence, whose frames lie along the row's first axis. The new table takes the
 * place of the old one and owns it. Close `*t` even on failure. */
dt_status table_unroll_frames(table **t);
