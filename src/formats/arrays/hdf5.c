/* HDF5, which MATLAB's 7.3 files and NetCDF-4 are too. Its library brings dozens of others with it and a
 * build may lack it, so the reader is a module (hdf5/), opened when such a file is first met. */
#include "base/module.h"
#include "src/formats/tables/table.h"

static const table_reader_ops *module_reader;

static dt_status open_table(table *t) {
  const void *found = module_reader;
  if (!found && module_find("libdtrain-hdf5.so", "hdf5_reader", &found) != DT_OK)
    return DT_FAIL(DT_BAD_INPUT,
                   "%s is an HDF5 file, which this dtrain cannot read: %s. Install libhdf5-dev, or "
                   "conda-forge's hdf5, and build it again.",
                   t->path, error_message());
  if (!module_reader) module_reader = found;
  return module_reader->open(t);
}

static dt_status read_rows(const table *t, int64_t first, int64_t count, dt_type type, void *to) {
  return module_reader->read(t, first, count, type, to);
}

static void close_table(table *t) {
  if (t->state) module_reader->close(t);
}

const file_format hdf5_format = {
    .name = "HDF5",
    .label = "HDF5",
    .holds = HOLDS_ROWS,
    .endings = {".h5", ".hdf5", ".hdf"},
    .magics = {"\x89HDF", "MATLAB 7"},
    .trusts_name = true, /* a user block may come before the magic number */
    .has_members = true,
    .reader = &(const table_reader_ops){.open = open_table, .read = read_rows, .close = close_table},
};
