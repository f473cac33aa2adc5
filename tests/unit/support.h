/* What several unit tests need. */
#pragma once

#include "base/file.h"

/* A whole file in one call. */
static inline dt_status file_replace(const char *path, const void *content, size_t bytes) {
  file_writer writer;
  DT_TRY(file_create(path, &writer));
  return file_finish(&writer, file_write(&writer, content, bytes));
}
