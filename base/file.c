#include "base/file.h"

#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* Temporary names tried for one file: more than the processes that could be writing it at once. */
enum { TEMPORARY_NAMES = 64 };

static dt_status copy_path(const char *path, char **copy) {
  DT_TRY(DT_NEW(*copy, strlen(path) + 1));
  memcpy(*copy, path, strlen(path) + 1);
  return DT_OK;
}

/* ---- Reading ---- */

static void note_facts(file_reader *reader, const struct stat *facts) {
  reader->bytes = facts->st_size;
  reader->modified_ns =
      (int64_t)((uint64_t)facts->st_mtim.tv_sec * 1000000000 + (uint64_t)facts->st_mtim.tv_nsec);
}

/* Explains `errno`. */
static dt_status fail_to_open(const char *path) {
  const char *cure = errno == EMFILE   ? "Raise `ulimit -n`."
                     : errno == EACCES ? "Check its permissions."
                                       : "Check the path.";
  return DT_FAIL(DT_BAD_INPUT, "cannot open %s: %s. %s", path, strerror(errno), cure);
}

dt_status file_open(const char *path, file_reader *reader) {
  *reader = (file_reader){0};
  /* Without O_NONBLOCK, opening a pipe would wait for its writer. */
  int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return fail_to_open(path);
  struct stat facts = {0};
  dt_status status = DT_OK;
  if (fstat(descriptor, &facts) != 0 || !S_ISREG(facts.st_mode))
    status = DT_FAIL(DT_BAD_INPUT, "%s is %s. Name a file.", path,
                     S_ISDIR(facts.st_mode) ? "a folder" : "a pipe or a device");
  if (status == DT_OK) status = copy_path(path, &reader->path);
  if (status != DT_OK) {
    close(descriptor);
    return status;
  }
  reader->descriptor = descriptor;
  note_facts(reader, &facts);
  return DT_OK;
}

dt_status file_refresh(file_reader *reader) {
  struct stat facts;
  if (fstat(reader->descriptor, &facts) != 0) return fail_to_open(reader->path);
  note_facts(reader, &facts);
  return DT_OK;
}

dt_status file_read_at(const file_reader *reader, int64_t offset, void *to, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    ssize_t got = pread(reader->descriptor, (char *)to + done, bytes - done, offset + (int64_t)done);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) return DT_FAIL(DT_BAD_INPUT, "cannot read %s: %s.", reader->path, strerror(errno));
    if (got == 0)
      return DT_FAIL(DT_BAD_INPUT, "%s is cut off: it ends before byte %lld. Copy or make it again.",
                     reader->path, (long long)offset + (long long)bytes);
    done += (size_t)got;
  }
  return DT_OK;
}

void file_close_descriptor(file_reader *reader) {
  if (reader->path && reader->descriptor >= 0) close(reader->descriptor);
  reader->descriptor = -1;
}

void file_close(file_reader *reader) {
  file_close_descriptor(reader);
  free(reader->path);
  *reader = (file_reader){0};
}

dt_status file_read_all(const char *path, size_t limit, char **content, size_t *bytes) {
  *content = NULL;
  file_reader reader;
  DT_TRY(file_open(path, &reader));
  size_t size = (size_t)reader.bytes;
  dt_status status;
  if (size > limit)
    DT_TRY_GOTO(DT_FAIL(DT_BAD_INPUT,
                        "%s has %zu bytes, over the limit of %zu. Check that it is the right file.", path,
                        size, limit));
  DT_TRY_GOTO(DT_NEW(*content, size + 1));
  DT_TRY_GOTO(file_read_at(&reader, 0, *content, size));
  if (bytes) *bytes = size;
done:
  file_close(&reader);
  if (status != DT_OK) {
    free(*content);
    *content = NULL;
  }
  return status;
}

dt_status file_read_text(const char *path, size_t limit, char **text) {
  size_t bytes;
  DT_TRY(file_read_all(path, limit, text, &bytes));
  if (strlen(*text) != bytes) {
    free(*text);
    *text = NULL;
    return DT_FAIL(DT_BAD_INPUT, "%s is not plain text. If it was saved as UTF-16, save it as UTF-8.", path);
  }
  if (strncmp(*text, "\xEF\xBB\xBF", 3) == 0) memmove(*text, *text + 3, bytes - 2);
  return DT_OK;
}

/* ---- Replacing ---- */

/* Explains `errno`. */
static dt_status fail_to_write(const char *path) {
  int cause = errno;
  const char *cure = "Check the disk and the path.";
  dt_status status = DT_BAD_INPUT;
  if (cause == ENOSPC || cause == EDQUOT || cause == EFBIG) {
    cure = "Free some space, or write somewhere else.";
    status = DT_FAILED;
  } else if (cause == EACCES || cause == EPERM || cause == EROFS) {
    cure = "Choose a folder that you can write to.";
  } else if (cause == ENOENT || cause == ENOTDIR) {
    cure = "Check that its folder exists.";
  } else if (cause == EMFILE) {
    cure = "Raise `ulimit -n`.";
    status = DT_FAILED;
  } else if (cause != EISDIR && cause != ENAMETOOLONG) {
    status = DT_FAILED;
  }
  return DT_FAIL(status, "cannot write %s: %s. %s", path, strerror(cause), cure);
}

static const char *folder_of(const char *path, char folder[PATH_MAX]) {
  snprintf(folder, PATH_MAX, "%s", path);
  return dirname(folder);
}

static const char *name_of(const char *path) { return strrchr(path, '/') ? strrchr(path, '/') + 1 : path; }

/* Opens and empties a temporary file unless a live process holds it; the lock dies with its process. The
 * holder may also have renamed the file into place since it was opened here. Returns -1 on failure. */
static int claim_temporary(int folder, const char *name) {
  int descriptor = openat(folder, name, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
  if (descriptor < 0) return -1;
  /* Some cluster file systems have no locks, so only a refusal counts. */
  bool held = flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  struct stat opened, named;
  if (!held && fstat(descriptor, &opened) == 0 && fstatat(folder, name, &named, AT_SYMLINK_NOFOLLOW) == 0 &&
      opened.st_ino == named.st_ino && ftruncate(descriptor, 0) == 0)
    return descriptor;
  close(descriptor);
  return -1;
}

static dt_status open_temporary(file_writer *writer) {
  char folder[PATH_MAX];
  writer->folder = open(folder_of(writer->path, folder), O_PATH | O_DIRECTORY | O_CLOEXEC);
  if (writer->folder < 0) return fail_to_write(writer->path);
  size_t capacity = strlen(writer->path) + sizeof ".tmp99";
  DT_TRY(DT_NEW(writer->temporary, capacity));
  for (int attempt = 0; attempt < TEMPORARY_NAMES; attempt++) {
    snprintf(writer->temporary, capacity, "%s.tmp%.0d", name_of(writer->path),
             attempt); /* .tmp, .tmp1, ... */
    int descriptor = claim_temporary(writer->folder, writer->temporary);
    if (descriptor < 0) continue;
    writer->stream = fdopen(descriptor, "wb");
    if (writer->stream) return DT_OK;
    close(descriptor);
  }
  return fail_to_write(writer->path);
}

/* Such as /dev/null or a pipe, which a rename would destroy. */
static bool is_special(const char *path) {
  struct stat facts;
  return stat(path, &facts) == 0 && !S_ISREG(facts.st_mode);
}

static void free_writer(file_writer *writer) {
  if (writer->folder >= 0) close(writer->folder);
  free(writer->path);
  free(writer->temporary);
  *writer = (file_writer){0};
}

dt_status file_create(const char *path, file_writer *writer) {
  *writer = (file_writer){.folder = -1};
  struct stat facts;
  if (lstat(path, &facts) == 0 && S_ISLNK(facts.st_mode)) writer->path = realpath(path, NULL);
  if (!writer->path) DT_TRY(copy_path(path, &writer->path));
  dt_status status;
  if (is_special(path)) {
    writer->stream = fopen(path, "wbe");
    status = writer->stream ? DT_OK : fail_to_write(path);
  } else {
    status = open_temporary(writer);
  }
  if (status != DT_OK) free_writer(writer);
  return status;
}

dt_status file_write(file_writer *writer, const void *content, size_t bytes) {
  if (bytes && fwrite(content, 1, bytes, writer->stream) != bytes) return fail_to_write(writer->path);
  return DT_OK;
}

/* Makes a rename durable. Not every file system can sync a folder, and the content is safe either way. */
static void sync_folder(int folder) {
  int descriptor = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

/* By a link where the file system has them, so that the path itself is never missing. */
static dt_status keep_previous(const file_writer *writer) {
  char from[PATH_MAX], to[PATH_MAX];
  bool is_beside = strcmp(folder_of(writer->path, from), folder_of(writer->previous, to)) == 0;
  int folder = is_beside ? writer->folder : AT_FDCWD;
  const char *name = name_of(writer->path),
             *previous = is_beside ? name_of(writer->previous) : writer->previous;
  unlinkat(folder, previous, 0);
  if (linkat(writer->folder, name, folder, previous, 0) == 0 ||
      renameat(writer->folder, name, folder, previous) == 0)
    return DT_OK;
  return fail_to_write(writer->previous);
}

static dt_status publish(const file_writer *writer) {
  if (fflush(writer->stream) != 0 || ferror(writer->stream)) return fail_to_write(writer->path);
  if (!writer->temporary) return DT_OK;
  struct stat old;
  const char *name = name_of(writer->path);
  bool replaces = fstatat(writer->folder, name, &old, 0) == 0;
  if (replaces) fchmod(fileno(writer->stream), old.st_mode & 0777);
  if (fsync(fileno(writer->stream)) != 0) return fail_to_write(writer->path);
  if (writer->previous && replaces) DT_TRY(keep_previous(writer));
  if (renameat(writer->folder, writer->temporary, writer->folder, name) != 0)
    return fail_to_write(writer->path);
  sync_folder(writer->folder);
  return DT_OK;
}

dt_status file_finish(file_writer *writer, dt_status status) {
  if (!writer->stream) return status;
  if (status == DT_OK) status = publish(writer);
  if (status != DT_OK && writer->temporary) unlinkat(writer->folder, writer->temporary, 0);
  fclose(writer->stream); /* last, as it drops the lock */
  free_writer(writer);
  return status;
}

/* ---- Paths ---- */

bool file_exists(const char *path) { return access(path, F_OK) == 0; }

bool file_is_folder(const char *path) {
  struct stat facts;
  return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

bool file_has_suffix(const char *path, const char *suffix) {
  size_t length = strlen(path), ending = strlen(suffix);
  return length >= ending && strcasecmp(path + length - ending, suffix) == 0;
}

dt_status file_join(const char *folder, const char *name, char **path) {
  size_t capacity = strlen(folder) + strlen(name) + 2;
  DT_TRY(DT_NEW(*path, capacity));
  snprintf(*path, capacity, "%s%s%s", folder, file_has_suffix(folder, "/") ? "" : "/", name);
  return DT_OK;
}

dt_status file_make_folders(const char *path) {
  char *partial;
  DT_TRY(copy_path(path, &partial));
  dt_status status = DT_OK;
  for (size_t end = 1; end <= strlen(path) && status == DT_OK; end++) {
    if (path[end] != '/' && path[end] != '\0') continue;
    partial[end] = '\0';
    int cause = mkdir(partial, 0777) == 0 ? 0 : errno;
    if (cause && !file_is_folder(partial))
      status = DT_FAIL(cause == ENOSPC || cause == EDQUOT ? DT_FAILED : DT_BAD_INPUT,
                       "cannot make the folder %s: %s. Choose another place.", partial,
                       cause == EEXIST ? "a file has that name" : strerror(cause));
    partial[end] = path[end];
  }
  free(partial);
  return status;
}

dt_status file_check_output(const char *path, bool overwrite) {
  if (file_is_folder(path)) return DT_FAIL(DT_BAD_INPUT, "%s is a folder. Name a file to write.", path);
  if (is_special(path)) return DT_OK;
  if (!overwrite && file_exists(path))
    return DT_FAIL(DT_BAD_INPUT, "%s exists already. Add overwrite=true to replace it.", path);
  char folder[PATH_MAX];
  return access(folder_of(path, folder), W_OK | X_OK) == 0 ? DT_OK : fail_to_write(path);
}
