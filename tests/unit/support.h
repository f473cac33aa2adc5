/* What several unit tests need. */
#pragma once

#include "base/file.h"

/* Fails the test with the call's message. Needs cmocka.h. */
#define OK(call)                                                                                             \
  do {                                                                                                       \
    if ((call) != DT_OK) fail_msg("%s", error_message());                                                    \
  } while (0)

/* A whole file in one call. */
static inline dt_status file_replace(const char *path, const void *content, size_t bytes) {
  file_writer writer;
  DT_TRY(file_create(path, &writer));
  return file_finish(&writer, file_write(&writer, content, bytes));
}
