/* The HDF5 module: rows of a dataset, a piece at a time. The library is not thread-safe, so one lock covers
 * every call to it, and values are converted outside the lock. */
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
  MOST_OPEN = 4, /* an open dataset holds a band of chunks, and a list may name thousands */
};

typedef struct {
  file_reader file;
  table_watch watch;
  hdf5_dataset dataset;
  hid_t id; /* 0 unless it is among `open_tables` */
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
  if (!open_tables[place]) return;
  H5Dclose(open_tables[place]->id);
  open_tables[place]->id = 0;
  open_tables[place] = NULL;
}

/* Its cache holds one band, so that consecutive reads unpack no chunk twice. */
static dt_status open_dataset(const table *t) {
  hdf5_table *self = t->state;
  if (self->id) return DT_OK;
  close_place(next_place);
  hid_t file;
  DT_TRY(open_file(t, self->file.path, &file));
  hid_t access = H5Pcreate(H5P_DATASET_ACCESS);
  H5Pset_chunk_cache(access, 8 * self->dataset.band_chunks + 1, self->dataset.band_bytes, 0);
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
  t->reads_ahead = true;
  return table_file_watch_path(&self->file, &self->watch);
}

/* From Fortran order to C order. */
static void transpose(const table *t, const uint8_t *from, int64_t rows, size_t bytes, uint8_t *to) {
  for (int column = 0; column < t->row.width; column++) {
    const uint8_t *values = from + row_form_fortran_place(&t->row, column) * rows * bytes;
    for (int64_t row = 0; row < rows; row++)
      memcpy(to + (row * t->row.width + column) * bytes, values + row * bytes, bytes);
  }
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
  uint8_t *stored = is_reversed ? piece + piece_bytes : piece;
  dt_status status = DT_OK;
  for (int64_t row = 0; status == DT_OK && row < count; row += piece_rows) {
    int64_t rows = min64(piece_rows, count - row);
    lock_library();
    status = fetch(t, first + row, rows, stored);
    pthread_mutex_unlock(&library_lock);
    if (status == DT_OK && is_reversed) transpose(t, stored, rows, bytes, piece);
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
