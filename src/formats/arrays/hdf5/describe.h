/* Finding an HDF5 dataset, and what it holds. The caller has the library's lock. */
#pragma once

#include "src/formats/tables/table.h"

#include <hdf5.h>

/* What reading a dataset takes. */
typedef struct {
  char *name; /* to be freed */
  element element;
  hid_t memory_type; /* `element`, in the library's terms; to be closed */
  int rank, row_axis;
  hsize_t dims[TABLE_MAX_RANK + 1]; /* as stored: MATLAB's are reversed, so that its rows are the last axis */
  int64_t band_rows;                /* that are read together, since they share chunks; 0 without chunks */
} hdf5_dataset;

/* Finds the dataset that `path` names in `file`, and sets the table's shape. */
dt_status hdf5_describe(table *t, hid_t file, const member_path *path, hdf5_dataset *dataset);

/* The failure of the library's last call, with its innermost reason. */
dt_status hdf5_refuse(const table *t);
