/* A folder of PNG and JPEG files, a row each, in the byte order of their paths. The subfolder that a picture
 * lies in or under is its class. Opening lists them, and a picture is decoded when its row is read. */
#include "base/log.h"
#include "base/memory.h"
#include "base/tree.h"
#include "src/formats/pictures/fit.h"
#include "src/formats/tables/labels.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_PIXELS = 1 << 28, MOST_FILE_BYTES = 1 << 30 };

typedef enum { ROW_ABSENT, ROW_ARRIVING, ROW_KEPT } row_state;

typedef struct {
  picture_shape shape;
  bool is_first_shape;     /* none was asked for, so the others must be like the first picture */
  uint8_t *kept;           /* [rows][width] where that fits the cache, else NULL */
  _Atomic uint8_t *states; /* a row_state for each kept row */
} picture_folder;

/* ---- Listing ---- */

typedef struct {
  table *t;
  int64_t others;
  char other[256]; /* the first of those */
} search;

static dt_status add_file(void *context, const FTSENT *found) {
  search *s = context;
  const char *path = found->fts_path;
  if (file_has_suffix(path, ".png") || file_has_suffix(path, ".jpg") || file_has_suffix(path, ".jpeg") ||
      file_has_suffix(path, ".jfif")) {
    path += strlen(s->t->path);
    return names_add(&s->t->row_names, path + strspn(path, "/"));
  }
  if (s->others++ == 0) snprintf(s->other, sizeof s->other, "%s", path);
  return DT_OK;
}

static dt_status list_pictures(table *t) {
  search s = {.t = t};
  DT_TRY(tree_search(t->path, add_file, &s));
  if (t->row_names.count == 0)
    return DT_FAIL(DT_BAD_INPUT,
                   "%s is a folder with no PNG or JPEG pictures. For other files in it, give a glob, such as "
                   "'%s/*.npy'.",
                   t->path, t->path);
  if (s.others)
    log_warning("Passed over %lld of the files in %s, such as %s: only .png, .jpg and .jpeg are read.",
                (long long)s.others, t->path, s.other);
  t->row_heading = "file";
  return DT_OK;
}

/* A class's pictures follow one another. */
static dt_status attach_classes(table *t) {
  int32_t *labels;
  DT_TRY(labels_attach(t, &labels));
  name_list *classes = &t->targets->classes;
  for (int64_t row = 0; row < t->rows; row++) {
    const char *path = t->row_names.items[row];
    if (!strchr(path, '/'))
      return DT_FAIL(DT_BAD_INPUT,
                     "%s in %s has no class. Put each picture in a subfolder that is named for its class.",
                     path, t->path);
    char name[NAME_MAX + 1];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(path, "/"), path);
    if (classes->count == 0 || strcmp(name, classes->items[classes->count - 1]) != 0)
      DT_TRY(names_add(classes, name));
    labels[row] = classes->count - 1;
  }
  return DT_OK;
}

/* ---- Decoding ---- */

/* Free the image's pixels even after a failure. */
static dt_status decode(const table *t, int64_t row, bitmap *image) {
  *image = (bitmap){0};
  char *path, *file = NULL;
  size_t bytes;
  DT_TRY(file_join(t->path, t->row_names.items[row], &path));
  dt_status status;
  DT_TRY_GOTO(file_read_all(path, MOST_FILE_BYTES, &file, &bytes));
  status = bitmap_decode((const uint8_t *)file, bytes, MOST_PIXELS, image);
  if (status == DT_BAD_INPUT)
    error_set("%s cannot be read as a picture: %s. Replace or remove it.", path, error_message());
done:
  free(file);
  free(path);
  return status;
}

static dt_status check_like_first(const table *t, int64_t row, picture_shape own, picture_shape first) {
  if (own.height == first.height && own.width == first.width && own.channels <= first.channels) return DT_OK;
  return DT_FAIL(DT_BAD_INPUT,
                 "In %s, %s is %dx%dx%d, but %s is %dx%dx%d. To train on them, give input_shape, such as "
                 "3x224x224, and they are resized to it.",
                 t->path, t->row_names.items[row], own.channels, own.height, own.width, t->row_names.items[0],
                 first.channels, first.height, first.width);
}

static dt_status read_picture(const table *t, int64_t row, uint8_t *to) {
  picture_folder *self = t->state;
  size_t width = (size_t)t->row.width;
  if (self->kept && self->states[row] == ROW_KEPT) {
    memcpy(to, self->kept + row * width, width);
    return DT_OK;
  }
  bitmap image;
  dt_status status = decode(t, row, &image);
  if (status == DT_OK && self->is_first_shape)
    status = check_like_first(t, row, bitmap_shape(&image), self->shape);
  if (status == DT_OK) status = bitmap_fit(&image, self->shape, to);
  free(image.pixels);
  DT_TRY(status);
  uint8_t absent = ROW_ABSENT;
  if (self->kept && atomic_compare_exchange_strong(&self->states[row], &absent, ROW_ARRIVING)) {
    memcpy(self->kept + row * width, to, width);
    self->states[row] = ROW_KEPT;
  }
  return DT_OK;
}

static dt_status read_rows(const table *t, int64_t first, int64_t count, dt_type type, void *to) {
  size_t width = (size_t)t->row.width;
  uint8_t *pixels;
  dt_status status = DT_NEW(pixels, width);
  for (int64_t row = 0; status == DT_OK && row < count; row++) {
    status = read_picture(t, first + row, pixels);
    element_convert((element){.type = STORED_U8}, pixels, width, type,
                    (char *)to + row * width * type_bytes(type));
  }
  free(pixels);
  return status;
}

/* ---- Opening ---- */

static dt_status settle_shape(table *t, picture_folder *self) {
  picture_shape s = t->request->picture;
  self->is_first_shape = s.channels == 0;
  if (self->is_first_shape) {
    bitmap first;
    dt_status status = decode(t, 0, &first);
    free(first.pixels);
    DT_TRY(status);
    s = bitmap_shape(&first);
    s.channels_last = t->request->picture.channels_last;
  }
  if (s.channels != 1 && s.channels != 3)
    return DT_FAIL(DT_BAD_INPUT,
                   "%s holds pictures, which have 1 or 3 channels, but rows of %dx%dx%d are wanted. Check "
                   "input_shape: it has the channels first, as in 3x224x224.",
                   t->path, s.channels, s.height, s.width);
  self->shape = s;
  uint64_t rows = (uint64_t)t->row_names.count;
  return table_set_shape(t, (element){.type = STORED_U8},
                         s.channels_last ? (uint64_t[]){rows, s.height, s.width, s.channels}
                                         : (uint64_t[]){rows, s.channels, s.height, s.width},
                         4);
}

static dt_status open_table(table *t) {
  picture_folder *self;
  DT_TRY(DT_NEW(self, 1));
  t->state = self;
  DT_TRY(list_pictures(t));
  DT_TRY(settle_shape(t, self));
  if (t->request->wants != WANTS_INPUTS) DT_TRY(attach_classes(t));
  if (t->rows * t->row.width > t->request->cache) return DT_OK;
  DT_TRY(DT_NEW(self->states, (size_t)t->rows));
  return DT_NEW(self->kept, (size_t)(t->rows * t->row.width));
}

static void close_table(table *t) {
  picture_folder *self = t->state;
  if (!self) return;
  free(self->kept);
  free((void *)self->states);
  free(self);
}

const file_format picture_folder_format = {
    .name = "pictures",
    .label = "a folder of pictures",
    .holds = HOLDS_ROWS,
    .reader = &(const table_reader_ops){.open = open_table, .read = read_rows, .close = close_table},
    .decodes_slowly = true,
};
