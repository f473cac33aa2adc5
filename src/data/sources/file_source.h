/* Training rows from files: resident on the device if they fit, and streamed if not. */
#pragma once

#include "comm/comm.h"
#include "src/data/sources/stream.h"

/* `cache` is the most bytes of data that a rank may hold, or 0 for what fits on the host and the device of
 * every rank; so call this once the plan has taken its memory. Collective; `ranks` is NULL to work alone. */
dt_status stream_order_settle(const rowset *rows, const source_options *options, int64_t cache, comm *ranks,
                              stream_order *order);

/* Whether a rank can keep to a settled order within `cache` bytes. */
bool stream_order_fits(const rowset *rows, const source_options *options, int64_t cache, stream_order order);

/* Resident data is read and checked here, and streamed data as it is reached. Not collective. */
dt_status file_source_open(rowset *rows, const source_options *options, stream_order order, source **out);
