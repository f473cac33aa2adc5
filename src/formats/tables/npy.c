/* NumPy's .npy, versions 1 to 3: magic, version, the header's length, and a Python dictionary such as
 * {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), } */
#include "src/formats/tables/npy.h"

#include "src/formats/tables/table_writer.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { VERSION_AT = 6, LENGTH_AT = 8, MAX_HEADER = 65535, MAX_RANK = 64, ALIGNMENT = 64 };

static dt_status refuse(const table *t) {
  return DT_FAIL(DT_BAD_INPUT, "%s has a damaged .npy header. Save it again with numpy.save.", t->path);
}

static const char *skip_spaces(const char *text) { return text + strspn(text, " \t\r\n"); }

static bool is_quote(char c) { return c == '\'' || c == '"'; }

/* The start of a key's value, or "" if the key is missing. */
static const char *find_value(const char *dictionary, const char *key) {
  const char *at = strstr(dictionary, key);
  if (!at || !is_quote(at[strlen(key)])) return "";
  at = skip_spaces(at + strlen(key) + 1);
  return *at == ':' ? skip_spaces(at + 1) : "";
}

#define NUMBER_LABELS                                                                                        \
  "Number text labels with numpy.unique(y, return_inverse=True)[1], or save numbers with "                   \
  ".astype('float64')."

/* Ends the message about a dtype that cannot be read. */
static const char *explain_dtype(const char *descr) {
  if (descr[0] == '[')
    return "..., a record of named fields. Save numpy.lib.recfunctions.structured_to_unstructured of it.";
  switch (strlen(descr) > 2 ? descr[2] : 0) {
  case 'U':
  case 'S': return ", which is text. " NUMBER_LABELS;
  case 'O': return ", which is Python objects, such as text or rows of different lengths. " NUMBER_LABELS;
  case 'c': return ", which is complex. Save its real and imaginary parts as columns.";
  case 'M':
  case 'm': return ", which is dates or times. Save it with .astype('int64').";
  default: return ". Save it with .astype('float64').";
  }
}

static dt_status read_element(table *t, const char *descr) {
  static const char codes[][3] = {
      [STORED_BOOL] = "b1", [STORED_U8] = "u1",  [STORED_I8] = "i1",  [STORED_U16] = "u2",
      [STORED_I16] = "i2",  [STORED_U32] = "u4", [STORED_I32] = "i4", [STORED_U64] = "u8",
      [STORED_I64] = "i8",  [STORED_F16] = "f2", [STORED_F32] = "f4", [STORED_F64] = "f8"};
  if (!*descr) return refuse(t);
  if (strlen(descr) >= 5 && is_quote(descr[0]) && strchr("<>|=", descr[1]) && is_quote(descr[4]))
    for (stored_type type = 0; type <= STORED_F64; type++)
      if (memcmp(descr + 2, codes[type], 2) == 0) {
        strided_of(t)->element = (element){type, .big_endian = descr[1] == '>'};
        return DT_OK;
      }
  return DT_FAIL(DT_BAD_INPUT, "%s does not hold plain numbers: its dtype is %.*s%s", t->path,
                 (int)strcspn(descr, "\n,"), descr, explain_dtype(descr));
}

static dt_status read_shape(table *t, const char *tuple) {
  if (*tuple != '(') return refuse(t);
  uint64_t dims[MAX_RANK];
  int rank = 0;
  for (const char *at = skip_spaces(tuple + 1); *at != ')';) {
    if (!isdigit((unsigned char)*at) || rank == MAX_RANK) return refuse(t);
    char *end;
    dims[rank++] = strtoull(at, &end, 10);
    at = skip_spaces(end + (*end == 'L')); /* Python 2's long */
    if (*at != ',' && *at != ')') return refuse(t);
    at = skip_spaces(at + (*at == ','));
  }
  return strided_set_shape(t, dims, rank);
}

static dt_status read_bytes(const table *t, int64_t offset, void *to, size_t bytes) {
  const strided *s = strided_of(t);
  if (!s->unpacked) return file_read_at(&s->file, offset, to, bytes);
  if (offset + (int64_t)bytes > s->file.bytes) return refuse(t);
  memcpy(to, s->unpacked + offset, bytes);
  return DT_OK;
}

dt_status npy_read_header(table *t) {
  strided *s = strided_of(t);
  uint8_t head[LENGTH_AT + 4];
  DT_TRY(read_bytes(t, 0, head, sizeof head));
  int length_bytes = head[VERSION_AT] == 1 ? 2 : 4;
  uint64_t length = field_load(head + LENGTH_AT, length_bytes, false);
  if (head[VERSION_AT] < 1 || head[VERSION_AT] > 3 || length > MAX_HEADER) return refuse(t);
  char dictionary[MAX_HEADER + 1];
  DT_TRY(read_bytes(t, LENGTH_AT + length_bytes, dictionary, length));
  dictionary[length] = '\0';
  s->offset = LENGTH_AT + length_bytes + (int64_t)length;

  DT_TRY(read_element(t, find_value(dictionary, "descr")));
  const char *order = find_value(dictionary, "fortran_order");
  t->reads_ahead = s->by_columns = strncmp(order, "True", 4) == 0;
  if (!s->by_columns && strncmp(order, "False", 5) != 0) return refuse(t);
  DT_TRY(read_shape(t, find_value(dictionary, "shape")));
  return strided_check_size(t, 0);
}

static dt_status open_table(table *t) { return strided_open(t, npy_read_header); }

/* ---- Writing ---- */

static dt_status write_header(table_writer *w) {
  const table_layout *layout = &w->layout;
  static const char *const descrs[] = {
      [ELEMENT_BYTE] = "|u1", [ELEMENT_INTEGER] = "<i4", [ELEMENT_REAL] = "<f4"};
  enum { START = LENGTH_AT + 2, BYTES = 2 * ALIGNMENT }; /* holds the longest shape */
  char header[BYTES], dims[ALIGNMENT] = ",";
  for (int axis = 0, used = 0; axis < layout->row.rank; axis++)
    used += snprintf(dims + used, sizeof dims - (size_t)used, ", %d", layout->row.dims[axis]);
  memcpy(header, "\x93NUMPY\x01", LENGTH_AT);
  field_store(header + LENGTH_AT, 2, false, BYTES - START);
  int end =
      START + snprintf(header + START, BYTES - START,
                       "{'descr': '%s', 'fortran_order': False, 'shape': (%lld%s), }",
                       layout->as_doubles ? "<f8" : descrs[layout->row.kind], (long long)layout->rows, dims);
  memset(header + end, ' ', (size_t)(BYTES - end));
  header[BYTES - 1] = '\n';
  return file_write(&w->file, header, BYTES);
}

static dt_status append(table_writer *w, const void *values, int64_t count) {
  return file_write(&w->file, values, (size_t)count * table_layout_row_bytes(&w->layout));
}

const file_format npy_format = {
    .name = "npy",
    .label = ".npy",
    .holds = HOLDS_ROWS,
    .endings = {".npy"},
    .magics = {"\x93NUMPY"},
    .reader = &(const table_reader_ops){.open = open_table, .read = strided_read, .close = strided_close},
    .writer = &(const table_writer_ops){.max_rows = INT64_MAX, .start = write_header, .append = append},
};
