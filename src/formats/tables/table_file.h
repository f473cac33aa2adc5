/* A table's file, which is read again and again for as long as a run lasts. Any number may be open, and one
 * that changes meanwhile is named: a failure if its size or a sample of its bytes differs, else a warning. */
#pragma once

#include "base/file.h"

typedef struct {
  bool keeps_descriptor; /* else each read opens the path anew */
  uint64_t sample;       /* a hash of the size and of bytes from places spread over the file */
  _Atomic int64_t modified_ns;
  _Atomic double checked_at;
} table_watch;

/* Once the header is read. Closes the file's descriptor if the process is short of them. */
dt_status table_file_watch(file_reader *file, table_watch *watch);

/* For a file that a library reads, and opens as it needs: watches whatever the path leads to. Any thread may
 * then check it. */
dt_status table_file_watch_path(file_reader *file, table_watch *watch);
dt_status table_file_check(const file_reader *file, table_watch *watch);

/* As file_read_at. Any thread. */
dt_status table_file_read(const file_reader *file, table_watch *watch, int64_t offset, void *to,
                          size_t bytes);
