/* NumPy's .npz, through libzip: a zip archive of NAME.npy files. The chosen one is unpacked into memory. */
#include "base/memory.h"
#include "src/formats/arrays/members.h"
#include "src/formats/tables/npy.h"

#include <string.h>
#include <zip.h>

enum { DEFLATE_MAX_RATIO = 1032 };

static format_match match(const file_head *head) {
  if (memcmp(head->bytes, "PK\x03\x04", 4) != 0) return MATCH_NONE;
  enum { NAME_LENGTH_AT = 26, NAME_AT = 30 }; /* of the first member */
  size_t end = NAME_AT + field_load(head->bytes + NAME_LENGTH_AT, 2, false);
  return end <= head->count && memcmp(head->bytes + end - 4, ".npy", 4) == 0 ? MATCH_CERTAIN : MATCH_NONE;
}

static dt_status refuse(const table *t, zip_error_t *error) {
  return DT_FAIL(DT_BAD_INPUT, "%s cannot be unpacked, and may be cut off: %s. Copy or make it again.",
                 t->path, zip_error_strerror(error));
}

static dt_status find_member(zip_t *archive, const member_path *path, zip_uint64_t *index) {
  member_names names = {0};
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive, 0); i++) {
    const char *name = zip_get_name(archive, (zip_uint64_t)i, 0);
    if (!name || !file_has_suffix(name, ".npy")) continue;
    size_t length = strlen(name) - strlen(".npy");
    *index = (zip_uint64_t)i;
    if (path->member && strncmp(name, path->member, length) == 0 &&
        (!path->member[length] || strcmp(name, path->member) == 0))
      return DT_OK;
    member_names_add(&names, name, length);
  }
  return !path->member && names.count == 1 ? DT_OK : member_names_refuse(&names, path);
}

static dt_status unpack(table *t, zip_t *archive, zip_uint64_t index) {
  strided *s = strided_of(t);
  zip_stat_t facts;
  if (zip_stat_index(archive, index, 0, &facts) != 0) return refuse(t, zip_get_error(archive));
  if (facts.size / DEFLATE_MAX_RATIO > (zip_uint64_t)s->file.bytes)
    return DT_FAIL(DT_BAD_INPUT, "%s is damaged: it is too small to hold %llu bytes. Copy or make it again.",
                   t->path, (unsigned long long)facts.size);
  DT_TRY(DT_NEW(s->unpacked, facts.size + 1));
  zip_file_t *member = zip_fopen_index(archive, index, 0);
  if (!member) return refuse(t, zip_get_error(archive));
  /* Reading past the end checks the CRC. */
  zip_int64_t got = 1;
  for (s->file.bytes = 0; got > 0; s->file.bytes += got)
    got = zip_fread(member, s->unpacked + s->file.bytes, facts.size + 1 - (zip_uint64_t)s->file.bytes);
  dt_status status = got < 0 ? refuse(t, zip_file_get_error(member)) : DT_OK;
  zip_fclose(member);
  return status;
}

static dt_status open_table(table *t) {
  member_path path = format_split_path(t->path);
  strided *s;
  DT_TRY(DT_NEW(s, 1));
  t->state = s;
  DT_TRY(file_open(path.file, &s->file));
  file_close_descriptor(&s->file);
  int code = 0;
  zip_t *archive = zip_open(path.file, ZIP_RDONLY, &code);
  if (!archive) {
    zip_error_t error;
    zip_error_init_with_code(&error, code);
    dt_status status = refuse(t, &error);
    zip_error_fini(&error);
    return status;
  }
  zip_uint64_t index = 0;
  dt_status status = find_member(archive, &path, &index);
  if (status == DT_OK) status = unpack(t, archive, index);
  zip_discard(archive);
  return status == DT_OK ? npy_read_header(t) : status;
}

const file_format npz_format = {
    .name = "npz",
    .label = ".npz",
    .holds = HOLDS_ROWS,
    .endings = {".npz"},
    .match = match,
    .trusts_name = true,
    .has_members = true,
    .reader = &(const table_reader_ops){.open = open_table, .read = strided_read, .close = strided_close},
};
