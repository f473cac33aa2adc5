/* The file is a little-endian uint64, a JSON header of that many bytes, and the tensors' data. */
#include "src/formats/model/safetensors.h"

#include "base/memory.h"
#include "src/formats/encoding/element.h"
#include "src/formats/registry.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#define XXH_INLINE_ALL /* the state is then a plain value */
#include <xxhash.h>

enum { LENGTH_BYTES = 8, CHECKSUM_DIGITS = 16 };

/* A checksum is taken with these zeros in place of its own digits. */
#define CHECKSUM_BLANK "xxh3:0000000000000000"

/* 0 for an unknown type. */
static int dtype_bytes(const char *dtype) {
  static const struct {
    const char *name;
    int bytes;
  } types[] = {{"F64", 8}, {"I64", 8}, {"U64", 8},  {"F32", 4},     {"I32", 4},
               {"U32", 4}, {"F16", 2}, {"BF16", 2}, {"I16", 2},     {"U16", 2},
               {"I8", 1},  {"U8", 1},  {"BOOL", 1}, {"F8_E4M3", 1}, {"F8_E5M2", 1}};
  for (size_t i = 0; i < sizeof types / sizeof *types; i++)
    if (strcmp(dtype, types[i].name) == 0) return types[i].bytes;
  return 0;
}

int64_t tensor_count(const tensor *t) {
  int64_t count = 1;
  for (int axis = 0; axis < t->rank; axis++) count *= t->dims[axis];
  return count;
}

const char *tensor_format_shape(const tensor *t, char text[TENSOR_TEXT_BYTES]) {
  snprintf(text, TENSOR_TEXT_BYTES, "a scalar");
  for (int axis = 0, used = 0; axis < t->rank; axis++)
    used +=
        snprintf(text + used, TENSOR_TEXT_BYTES - (size_t)used, "%s%" PRId64, axis ? "x" : "", t->dims[axis]);
  return text;
}

static int64_t tensor_bytes(const tensor *t) { return tensor_count(t) * dtype_bytes(t->dtype); }

/* Where a header has a checksum's digits, or NULL. Inside a JSON string the quotes would be escaped. */
static char *find_checksum(char *header, const char *key) {
  char lead[40];
  size_t length = (size_t)snprintf(lead, sizeof lead, "\"%s\":\"xxh3:", key);
  char *found = strstr(header, lead);
  return found && strlen(found) > length + CHECKSUM_DIGITS ? found + length : NULL;
}

/* With the header, unless that is NULL. */
static void start_checksum(XXH3_state_t *state, const char *header, uint64_t length) {
  XXH3_INITSTATE(state);
  XXH3_64bits_reset(state);
  if (!header) return;
  XXH3_64bits_update(state, &length, LENGTH_BYTES);
  XXH3_64bits_update(state, header, length);
}

static void end_checksum(const XXH3_state_t *state, char *digits) {
  char text[CHECKSUM_DIGITS + 1];
  snprintf(text, sizeof text, "%016" PRIx64, XXH3_64bits_digest(state));
  memcpy(digits, text, CHECKSUM_DIGITS);
}

/* ---- Reading ---- */

static dt_status refuse(const safetensors *file, const char *cause, const char *name) {
  return DT_FAIL(DT_BAD_INPUT, "%s is damaged: %s%.200s. Copy or make it again.", file->file.path, cause,
                 name);
}

static dt_status refuse_cut(const safetensors *file) {
  return DT_FAIL(DT_BAD_INPUT,
                 "%s is cut off, or is not a safetensors file: its header needs more than its %lld bytes. "
                 "Copy or make it again.",
                 file->file.path, (long long)file->file.bytes);
}

/* Whether `shape` lists dimensions small enough that the tensor's size cannot overflow. */
static bool read_shape(const json_t *shape, tensor *t) {
  if (!json_is_array(shape) || json_array_size(shape) > TENSOR_MAX_RANK) return false;
  int64_t headroom = (int64_t)1 << 56;
  for (t->rank = 0; t->rank < (int)json_array_size(shape); t->rank++) {
    const json_t *item = json_array_get(shape, (size_t)t->rank);
    int64_t size = json_integer_value(item);
    if (!json_is_integer(item) || size < 0 || size > headroom) return false;
    if (size) headroom /= size;
    t->dims[t->rank] = size;
  }
  return true;
}

static dt_status read_entry(const safetensors *file, json_t *entry, int64_t data_start, tensor *t) {
  json_t *shape;
  json_int_t begin, end;
  if (json_unpack(entry, "{s:s, s:o, s:[II!]}", "dtype", &t->dtype, "shape", &shape, "data_offsets", &begin,
                  &end) ||
      !dtype_bytes(t->dtype) || !read_shape(shape, t) || begin < 0 || end < begin ||
      end - begin != tensor_bytes(t))
    return refuse(file, "type, shape and offsets do not fit together in the tensor ", t->name);
  if (end > file->file.bytes - data_start) return refuse_cut(file);
  t->offset = data_start + begin;
  return DT_OK;
}

static int by_offset(const void *first, const void *second) {
  const tensor *a = first, *b = second;
  if (a->offset != b->offset) return a->offset < b->offset ? -1 : 1;
  return (tensor_bytes(a) > tensor_bytes(b)) - (tensor_bytes(a) < tensor_bytes(b)); /* empty ones first */
}

static dt_status read_metadata(safetensors *file, json_t *metadata) {
  if (json_is_null(metadata)) return DT_OK;
  if (!json_is_object(metadata)) return refuse(file, "its metadata is not a JSON object", "");
  const char *key;
  json_t *value;
  json_object_foreach(metadata, key, value) {
    if (!json_is_string(value)) return refuse(file, "its metadata has no string for ", key);
  }
  file->metadata = metadata;
  return DT_OK;
}

static dt_status read_entries(safetensors *file, int64_t data_start) {
  DT_TRY(DT_NEW(file->tensors, json_object_size(file->header)));
  const char *name;
  json_t *entry;
  json_object_foreach(file->header, name, entry) {
    if (strcmp(name, "__metadata__") == 0) {
      DT_TRY(read_metadata(file, entry));
    } else {
      file->tensors[file->count].name = name;
      DT_TRY(read_entry(file, entry, data_start, &file->tensors[file->count++]));
    }
  }
  qsort(file->tensors, (size_t)file->count, sizeof *file->tensors, by_offset);
  int64_t end = data_start;
  for (int i = 0; i < file->count; i++) {
    if (file->tensors[i].offset != end)
      return refuse(file, "there is a gap or an overlap before ", file->tensors[i].name);
    end += tensor_bytes(&file->tensors[i]);
  }
  return end == file->file.bytes ? DT_OK : refuse(file, "bytes follow its last tensor", "");
}

/* Whether `digits`, which lie in the header, are the checksum of the header, the data, or both. */
static dt_status check_sum(const safetensors *file, char *digits, const char *header, uint64_t length,
                           bool with_data, bool *is_right) {
  char claimed[CHECKSUM_DIGITS], found[CHECKSUM_DIGITS];
  memcpy(claimed, digits, CHECKSUM_DIGITS);
  memset(digits, '0', CHECKSUM_DIGITS);
  XXH3_state_t state;
  start_checksum(&state, header, length);
  uint8_t piece[128 << 10];
  for (int64_t at = LENGTH_BYTES + (int64_t)length; with_data && at < file->file.bytes; at += sizeof piece) {
    size_t left = (size_t)(file->file.bytes - at), bytes = left < sizeof piece ? left : sizeof piece;
    DT_TRY(file_read_at(&file->file, at, piece, bytes));
    XXH3_64bits_update(&state, piece, bytes);
  }
  end_checksum(&state, found);
  *is_right = memcmp(claimed, found, CHECKSUM_DIGITS) == 0;
  return DT_OK;
}

static dt_status verify_checksums(safetensors *file, char *header, uint64_t length) {
  char *of_file = find_checksum(header, "checksum"), *of_header = find_checksum(header, "header_checksum"),
       *of_data = find_checksum(header, "data_checksum");
  bool is_right = true, is_own_header = false;
  if (of_file) {
    DT_TRY(check_sum(file, of_file, header, length, true, &is_right));
    file->has_checksum = is_right;
  } else if (of_header && of_data) {
    DT_TRY(check_sum(file, of_header, header, length, false, &is_own_header));
    if (is_own_header) DT_TRY(check_sum(file, of_data, NULL, length, true, &is_right));
  }
  return is_right ? DT_OK : refuse(file, "its checksum is wrong", "");
}

dt_status safetensors_open(const char *path, safetensors *file) {
  *file = (safetensors){0};
  DT_TRY(file_open(path, &file->file));
  uint64_t length;
  DT_TRY(file_read_at(&file->file, 0, &length, LENGTH_BYTES));
  if (length > (uint64_t)file->file.bytes - LENGTH_BYTES) return refuse_cut(file);
  if (length > SAFETENSORS_MAX_HEADER) return refuse(file, "its header is over the limit of 100 MB", "");
  char *header;
  DT_TRY(DT_NEW(header, length + 1));
  dt_status status;
  DT_TRY_GOTO(file_read_at(&file->file, LENGTH_BYTES, header, length));
  errno = 0;
  file->header = json_loadb(header, length, JSON_REJECT_DUPLICATES, NULL);
  if (!file->header && errno == ENOMEM)
    DT_TRY_GOTO(DT_FAIL(DT_FAILED, "out of memory while reading %s.%s", file->file.path, memory_advice()));
  if (!json_is_object(file->header)) DT_TRY_GOTO(refuse(file, "its header is not a JSON object", ""));
  DT_TRY_GOTO(read_entries(file, LENGTH_BYTES + (int64_t)length));
  status = verify_checksums(file, header, length);
done:
  free(header);
  return status;
}

void safetensors_close(safetensors *file) {
  file_close(&file->file);
  json_decref(file->header);
  free(file->tensors);
  *file = (safetensors){0};
}

const tensor *safetensors_find(const safetensors *file, const char *name) {
  for (int i = 0; i < file->count; i++)
    if (strcmp(file->tensors[i].name, name) == 0) return &file->tensors[i];
  return NULL;
}

const char *safetensors_text(const safetensors *file, const char *key) {
  return json_string_value(json_object_get(file->metadata, key));
}

dt_status safetensors_read(const safetensors *file, const char *name, const char *dtype, int64_t count,
                           void *to) {
  const tensor *t = safetensors_find(file, name);
  if (!t || strcmp(t->dtype, dtype) != 0 || tensor_count(t) != count)
    return DT_FAIL(DT_BAD_INPUT, "%s has no tensor %s of %lld %s values. Check that it is the right file.",
                   file->file.path, name, (long long)count, dtype);
  return file_read_at(&file->file, t->offset, to, (size_t)tensor_bytes(t));
}

dt_status safetensors_read_floats(const safetensors *file, const tensor *t, float *to) {
  static const char *const reals[] = {
      [STORED_F16] = "F16", [STORED_BF16] = "BF16", [STORED_F32] = "F32", [STORED_F64] = "F64"};
  for (stored_type type = STORED_F16; type <= STORED_F64; type++)
    if (strcmp(t->dtype, reals[type]) == 0)
      return element_read_floats(&file->file, t->offset, (element){.type = type}, (size_t)tensor_count(t),
                                 t->name, to);
  return DT_FAIL(DT_BAD_INPUT, "%s has %s as %s. Save it as F32.", file->file.path, t->name, t->dtype);
}

/* ---- Writing ---- */

/* Wider types first, so that every tensor is aligned for readers that map the file. */
static void order_tensors(const safetensors_content *content, tensor *ordered) {
  for (int bytes = 8; bytes > 0; bytes /= 2)
    for (int i = 0; i < content->count; i++)
      if (dtype_bytes(content->tensors[i].dtype) == bytes) *ordered++ = content->tensors[i];
}

/* NULL on failure. Jansson's setters fail harmlessly on NULL, so one check at the end will do. */
static char *spell_header(const safetensors_content *content, const tensor *tensors) {
  json_t *header = json_object(),
         *metadata = content->metadata ? json_deep_copy(content->metadata) : json_object();
  int failed = json_object_set_new(metadata, content->is_final ? "checksum" : "header_checksum",
                                   json_string(CHECKSUM_BLANK));
  if (!content->is_final)
    failed |= json_object_set_new(metadata, "data_checksum", json_string(CHECKSUM_BLANK));
  failed |= json_object_set_new(header, "__metadata__", metadata);
  json_int_t offset = 0;
  for (const tensor *t = tensors; t < tensors + content->count; offset += tensor_bytes(t++)) {
    json_t *shape = json_array();
    for (int axis = 0; axis < t->rank; axis++)
      failed |= json_array_append_new(shape, json_integer(t->dims[axis]));
    failed |= json_object_set_new(header, t->name,
                                  json_pack("{s:s, s:o, s:[II]}", "dtype", t->dtype, "shape", shape,
                                            "data_offsets", offset, offset + tensor_bytes(t)));
  }
  char *text = failed ? NULL : json_dumps(header, JSON_COMPACT);
  json_decref(header);
  return text;
}

/* The header as it is stored: padded with spaces to whole words, and with its checksums. */
static dt_status make_header(const char *path, const safetensors_content *content, const tensor *tensors,
                             char **header) {
  char *text = spell_header(content, tensors);
  if (!text) return DT_FAIL(DT_FAILED, "cannot write %s: out of memory for its header.", path);
  size_t length = (strlen(text) + 7) / 8 * 8;
  dt_status status = length <= SAFETENSORS_MAX_HEADER
                         ? DT_NEW(*header, length + 1)
                         : DT_FAIL(DT_BAD_INPUT,
                                   "cannot write %s: its header would pass the limit of 100 MB. Normalise "
                                   "inputs this wide beforehand.",
                                   path);
  if (status == DT_OK) snprintf(*header, length + 1, "%-*s", (int)length, text);
  free(text);
  DT_TRY(status);
  XXH3_state_t state;
  start_checksum(&state, content->is_final ? *header : NULL, length);
  for (int i = 0; i < content->count; i++)
    XXH3_64bits_update(&state, tensors[i].values, (size_t)tensor_bytes(&tensors[i]));
  end_checksum(&state, find_checksum(*header, content->is_final ? "checksum" : "data_checksum"));
  if (content->is_final) return DT_OK;
  start_checksum(&state, *header, length);
  end_checksum(&state, find_checksum(*header, "header_checksum"));
  return DT_OK;
}

dt_status safetensors_write(const char *path, const safetensors_content *content) {
  tensor *tensors;
  DT_TRY(DT_NEW(tensors, (size_t)content->count));
  order_tensors(content, tensors);
  char *header = NULL;
  file_writer writer = {0};
  dt_status status;
  DT_TRY_GOTO(make_header(path, content, tensors, &header));
  DT_TRY_GOTO(file_create(path, &writer));
  writer.previous = content->previous;
  DT_TRY_GOTO(file_write(&writer, &(uint64_t){strlen(header)}, LENGTH_BYTES));
  DT_TRY_GOTO(file_write(&writer, header, strlen(header)));
  for (int i = 0; i < content->count; i++)
    DT_TRY_GOTO(file_write(&writer, tensors[i].values, (size_t)tensor_bytes(&tensors[i])));
done:
  free(header);
  free(tensors);
  return file_finish(&writer, status);
}

/* The header's length, which fits 32 of its 64 bits, and then its first key. */
static format_match match(const file_head *head) {
  return memcmp(head->bytes + 4, "\0\0\0\0{\"", 6) == 0 ? MATCH_CERTAIN : MATCH_NONE;
}

const file_format safetensors_format = {
    .name = "safetensors",
    .label = "safetensors",
    .holds = HOLDS_TENSORS,
    .endings = {".safetensors"},
    .match = match,
    .trusts_name = true,
};
