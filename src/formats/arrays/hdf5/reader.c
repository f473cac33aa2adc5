/* The HDF5 module: rows of a dataset, a piece at a time. The library is not thread-safe, so one lock covers
 * every call to it, and values are converted outside the lock.
 *
 * A band is the rows that share their chunks. The last one read is kept here, and the library caches a single
 * chunk: a band in its cache, of many blocks made and freed by several threads, takes five times the memory.
 */
#include "base/integer.h"
#include "base/memory.h"
#include "src/formats/arrays/hdf5/describe.h"
#include "src/formats/tables/table_file.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum {
  PIECE_BYTES = 256 << 10,
  METADATA_CACHE_BYTES = 256 << 10, /* left alone, it grows to 32 MB of a file's chunk index */
  MOST_OPEN = 4,                    /* an open dataset holds a band, and a list may name thousands */
};

typedef struct {
  file_reader file;
  table_watch watch;
  hdf5_dataset dataset;
  hid_t id;      /* 0 unless it is among `open_tables` */
  uint8_t *band; /* while it is open: NULL, or rows band_first .. band_end - 1 as stored */
  int64_t band_first, band_end;
} hdf5_table;

static pthread_mutex_t library_lock = PTHREAD_MUTEX_INITIALIZER;
static hdf5_table *open_tables[MOST_OPEN];
static int next_place;

static void lock_library(void) {
  pthread_mutex_lock(&library_lock);
  H5Eset_auto2(H5E_DEFAULT, NULL, NULL); /* a thread-safe build of the library keeps this for each thread */
}

/* ---- Under the lock ---- */

static dt_status open_file(const table *t, const char *path, hid_t *file) {
  hid_t access = H5Pcreate(H5P_FILE_ACCESS);
  H5AC_cache_config_t cache = {.version = H5AC__CURR_CACHE_CONFIG_VERSION};
  H5Pget_mdc_config(access, &cache);
  cache.min_size = cache.initial_size = cache.max_size = METADATA_CACHE_BYTES;
  H5Pset_mdc_config(access, &cache);
  *file = H5Fopen(path, H5F_ACC_RDONLY, access);
  dt_status status = *file < 0 ? hdf5_refuse(t) : DT_OK;
  H5Pclose(access);
  return status;
}

static void close_place(int place) {
  hdf5_table *self = open_tables[place];
  if (!self) return;
  H5Dclose(self->id);
  free(self->band);
  self->id = self->band_end = 0;
  self->band = NULL;
  open_tables[place] = NULL;
}

static dt_status open_dataset(const table *t) {
  hdf5_table *self = t->state;
  if (self->id) return DT_OK;
  close_place(next_place);
  hid_t file;
  DT_TRY(open_file(t, self->file.path, &file));
  hid_t access = H5Pcreate(H5P_DATASET_ACCESS);
  H5Pset_chunk_cache(access, 1, UINT32_MAX, 0); /* without any, each row of a plain chunk is a read */
  hid_t id = H5Dopen2(file, self->dataset.name, access);
  dt_status status = id < 0 ? hdf5_refuse(t) : DT_OK;
  H5Pclose(access);
  H5Fclose(file); /* it stays open for as long as the dataset does */
  DT_TRY(status);
  self->id = id;
  open_tables[next_place] = self;
  next_place = (next_place + 1) % MOST_OPEN;
  return DT_OK;
}

static dt_status fetch(const table *t, int64_t first, int64_t rows, void *to) {
  DT_TRY(open_dataset(t));
  const hdf5_table *self = t->state;
  const hdf5_dataset *dataset = &self->dataset;
  hsize_t start[TABLE_MAX_RANK + 1] = {0}, dims[TABLE_MAX_RANK + 1];
  memcpy(dims, dataset->dims, sizeof dims);
  start[dataset->row_axis] = (hsize_t)first;
  dims[dataset->row_axis] = (hsize_t)rows;
  hid_t stored = H5Dget_space(self->id), memory = H5Screate_simple(dataset->rank, dims, NULL);
  bool is_read = H5Sselect_hyperslab(stored, H5S_SELECT_SET, start, NULL, dims, NULL) >= 0 &&
                 H5Dread(self->id, dataset->memory_type, memory, stored, H5P_DEFAULT, to) >= 0;
  dt_status status = is_read ? DT_OK : hdf5_refuse(t);
  H5Sclose(memory);
  H5Sclose(stored);
  return status;
}

/* Leaves the band that has `row` in self->band. */
static dt_status fetch_band(const table *t, int64_t row) {
  hdf5_table *self = t->state;
  if (row >= self->band_first && row < self->band_end) return DT_OK;
  int64_t rows = self->dataset.band_rows, first = row - row % rows, end = min64(first + rows, t->rows);
  size_t row_bytes = (size_t)t->row.width * (size_t)element_bytes(self->dataset.element);
  DT_TRY(open_dataset(t));
  if (!self->band) self->band = reallocarray(NULL, (size_t)rows, row_bytes);
  if (!self->band) return memory_fail((double)rows * (double)row_bytes, "the chunks of an HDF5 dataset");
  self->band_end = 0;
  DT_TRY(fetch(t, first, end - first, self->band));
  self->band_first = first;
  self->band_end = end;
  return DT_OK;
}

/* Rows first .. first + rows - 1 of the `stored_rows` at `stored`, in C order. */
static void copy_rows(const table *t, const uint8_t *stored, int64_t stored_rows, int64_t first, int64_t rows,
                      uint8_t *to) {
  const hdf5_dataset *dataset = &((const hdf5_table *)t->state)->dataset;
  size_t bytes = (size_t)element_bytes(dataset->element), width = (size_t)t->row.width;
  if (dataset->row_axis == 0) memcpy(to, stored + first * width * bytes, rows * width * bytes);
  for (int column = 0; dataset->row_axis > 0 && column < t->row.width; column++) {
    const uint8_t *values = stored + (row_form_fortran_place(&t->row, column) * stored_rows + first) * bytes;
    for (int64_t row = 0; row < rows; row++)
      memcpy(to + (row * width + column) * bytes, values + row * bytes, bytes);
  }
}

/* Up to `*rows` rows in C order, and fewer at a band's end. `spare` has room for them where they are stored
 * reversed. */
static dt_status fetch_piece(const table *t, int64_t first, int64_t *rows, uint8_t *spare, uint8_t *to) {
  const hdf5_table *self = t->state;
  if (self->dataset.band_rows) {
    DT_TRY(fetch_band(t, first));
    *rows = min64(*rows, self->band_end - first);
    copy_rows(t, self->band, self->band_end - self->band_first, first - self->band_first, *rows, to);
    return DT_OK;
  }
  if (self->dataset.row_axis == 0) return fetch(t, first, *rows, to);
  DT_TRY(fetch(t, first, *rows, spare));
  copy_rows(t, spare, *rows, 0, *rows, to);
  return DT_OK;
}

static dt_status describe(table *t, const member_path *path) {
  hid_t file;
  DT_TRY(open_file(t, path->file, &file));
  dt_status status = hdf5_describe(t, file, path, &((hdf5_table *)t->state)->dataset);
  H5Fclose(file);
  return status;
}

/* ---- The reader ---- */

static dt_status open_table(table *t) {
  member_path path = format_split_path(t->path);
  hdf5_table *self;
  DT_TRY(DT_NEW(self, 1));
  t->state = self;
  DT_TRY(file_open(path.file, &self->file));
  lock_library();
  dt_status status = describe(t, &path);
  pthread_mutex_unlock(&library_lock);
  DT_TRY(status);
  t->reads_ahead = self->dataset.band_rows == 0; /* as a band does already */
  return table_file_watch_path(&self->file, &self->watch);
}

static dt_status read_rows(const table *t, int64_t first, int64_t count, dt_type type, void *to) {
  hdf5_table *self = t->state;
  DT_TRY(table_file_check(&self->file, &self->watch));
  bool is_reversed = self->dataset.row_axis > 0;
  size_t bytes = (size_t)element_bytes(self->dataset.element), width = (size_t)t->row.width;
  int64_t piece_rows = min64(count, divide_up(PIECE_BYTES, (int64_t)(width * bytes)));
  size_t piece_bytes = (size_t)piece_rows * width * bytes;
  uint8_t *piece;
  DT_TRY(DT_NEW(piece, piece_bytes * (is_reversed ? 2 : 1)));
  dt_status status = DT_OK;
  for (int64_t row = 0, rows; status == DT_OK && row < count; row += rows) {
    rows = min64(piece_rows, count - row);
    lock_library();
    status = fetch_piece(t, first + row, &rows, piece + piece_bytes, piece);
    pthread_mutex_unlock(&library_lock);
    if (status == DT_OK)
      status = table_convert_rows(t, self->dataset.element, piece, first + row, rows, type,
                                  (char *)to + row * width * type_bytes(type));
  }
  free(piece);
  return status;
}

static void close_table(table *t) {
  hdf5_table *self = t->state;
  lock_library();
  for (int place = 0; place < MOST_OPEN; place++)
    if (open_tables[place] == self) close_place(place);
  if (self->dataset.memory_type > 0) H5Tclose(self->dataset.memory_type);
  pthread_mutex_unlock(&library_lock);
  file_close(&self->file);
  free(self->dataset.name);
  free(self);
}

const table_reader_ops hdf5_reader = {.open = open_table, .read = read_rows, .close = close_table};
