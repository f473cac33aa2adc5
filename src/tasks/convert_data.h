/* Converting between the data formats, a piece at a time. `in` is a file, a comma list, a glob or an htk_set.
 * Both read the keys range, columns and byte_order. */
#pragma once

#include "src/config/config.h"
#include "src/formats/registry.h"

/* Writes the rows as one table, or as a norm file their statistics. */
dt_status convert_data(const char *in, const char *out, const file_format *format, const config *settings);

/* Writes an HTK file for each sentence, named by its number. Also reads the key overwrite. */
dt_status convert_data_to_folder(const char *in, const char *folder, const config *settings);
