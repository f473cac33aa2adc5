/* Files: reading by offset, and replacing so that a crash leaves the old content or the new, never a mix. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* ---- Reading. Failures are DT_BAD_INPUT and name the file. ---- */

typedef struct {
  char *path; /* NULL while closed, so a zeroed reader may be closed */
  int descriptor;
  int64_t bytes, modified_ns;
} file_reader;

/* Opens a regular file. */
dt_status file_open(const char *path, file_reader *reader);

/* Reads exactly `bytes` at `offset`, or says that the file is cut off. Any thread. */
dt_status file_read_at(const file_reader *reader, int64_t offset, void *to, size_t bytes);

/* Brings the size and the time up to date. */
dt_status file_refresh(file_reader *reader);

void file_close(file_reader *reader);
void file_close_descriptor(file_reader *reader); /* the rest lasts until file_close */

/* A whole file of at most `limit` bytes, followed by a NUL. Free `*content`. `bytes` may be NULL. */
dt_status file_read_all(const char *path, size_t limit, char **content, size_t *bytes);

/* The same for text: a UTF-8 byte-order mark is dropped, and a file that holds a NUL is refused. */
dt_status file_read_text(const char *path, size_t limit, char **text);

/* ---- Replacing. A path that cannot be written is DT_BAD_INPUT, and a failed write DT_FAILED. ----
 *
 *   file_writer writer;
 *   DT_TRY(file_create(path, &writer));
 *   fprintf(writer.stream, ...);
 *   return file_finish(&writer, file_write(&writer, values, bytes));
 */

typedef struct {
  FILE *stream;    /* may be printed to and sought; file_finish notices its errors */
  char *path;      /* with links followed */
  int folder;      /* the one that `path` was in at the start, wherever that is moved meanwhile */
  char *temporary; /* NAME.tmp there; NULL where the path is a device or a pipe, which is written directly */
  const char *previous; /* the caller may set this: the old file is then kept under that path */
} file_writer;

/* Starts the new content beside `path`. A dead process's temporary file is reused, a live one's
 * left alone. */
dt_status file_create(const char *path, file_writer *writer);

dt_status file_write(file_writer *writer, const void *content, size_t bytes);

/* Ends a writer. If `status` is DT_OK, syncs the content, renames it into place and syncs the folder.
 * Otherwise, or if that fails, the old file stays and the temporary one goes. Returns the first failure. */
dt_status file_finish(file_writer *writer, dt_status status);

/* ---- Paths ---- */

bool file_exists(const char *path);
bool file_is_folder(const char *path);

/* Whether the name ends in `suffix`, such as ".npy", in any letter case. */
bool file_has_suffix(const char *path, const char *suffix);

/* `folder`/`name`, to be freed. */
dt_status file_join(const char *folder, const char *name, char **path);

/* Makes a folder and those above it, where missing. */
dt_status file_make_folders(const char *path);

/* Refuses an output that exists unless `overwrite`, naming overwrite=true, and one whose folder is missing or
 * read-only. Call it before the work. */
dt_status file_check_output(const char *path, bool overwrite);
