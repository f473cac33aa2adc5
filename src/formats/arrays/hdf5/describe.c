#include "src/formats/arrays/hdf5/describe.h"

#include "base/integer.h"
#include "base/log.h"
#include "base/memory.h"
#include "src/formats/arrays/members.h"

#include <stdlib.h>
#include <string.h>

enum { REASON_BYTES = 256, LEAST_BAND_BYTES = 32 << 10, LARGE_BAND_BYTES = 64 << 20 };

static herr_t note_reason(unsigned depth, const H5E_error2_t *error, void *reason) {
  if (depth == 0) snprintf(reason, REASON_BYTES, "%s", error->desc);
  return 0;
}

dt_status hdf5_refuse(const table *t) {
  char reason[REASON_BYTES] = "it is damaged";
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, note_reason, reason);
  return DT_FAIL(DT_BAD_INPUT,
                 "%s cannot be read as HDF5: %s. Close any program that writes it, or copy or make it again.",
                 t->path, reason);
}

/* ---- Which dataset ---- */

static bool is_dataset(hid_t file, const char *name) {
  hid_t dataset = H5Dopen2(file, name, H5P_DEFAULT);
  return dataset >= 0 && H5Dclose(dataset) >= 0;
}

static herr_t list_link(hid_t file, const char *name, const H5L_info_t *link, void *names) {
  /* MATLAB keeps the contents of cell arrays under #refs#. */
  if (link->type == H5L_TYPE_HARD && name[0] != '#' && is_dataset(file, name))
    member_names_add(names, name, strlen(name));
  return 0;
}

static dt_status choose_name(const table *t, hid_t file, const member_path *path, char **chosen) {
  member_names names = {0};
  const char *name = path->member;
  if (!name || !is_dataset(file, name)) {
    if (H5Lvisit(file, H5_INDEX_NAME, H5_ITER_INC, list_link, &names) < 0) return hdf5_refuse(t);
    if (name || names.count != 1) return member_names_refuse(&names, path);
    name = names.text;
  }
  *chosen = strdup(name);
  return *chosen ? DT_OK : memory_fail((double)strlen(name), NULL);
}

/* ---- Its elements ---- */

/* The library brings integers and floats into the host's form. It has no half floats of its own, and takes
 * long to convert them, so those are read as they are. */
static bool choose_element(hid_t type, hdf5_dataset *dataset) {
  static const stored_type integers[][2] = {[1] = {STORED_U8, STORED_I8},
                                            [2] = {STORED_U16, STORED_I16},
                                            [4] = {STORED_U32, STORED_I32},
                                            [8] = {STORED_U64, STORED_I64}};
  H5T_class_t kind = H5Tget_class(type);
  if (kind == H5T_FLOAT && H5Tget_size(type) == 2) {
    size_t bias = H5Tget_ebias(type);
    dataset->element = (element){bias == 15 ? STORED_F16 : STORED_BF16, H5Tget_order(type) == H5T_ORDER_BE};
    dataset->memory_type = H5Tcopy(type);
    return bias == 15 || bias == 127;
  }
  if (kind != H5T_FLOAT && kind != H5T_INTEGER && kind != H5T_ENUM && kind != H5T_BITFIELD) return false;
  dataset->memory_type = H5Tget_native_type(type, H5T_DIR_ASCEND);
  size_t bytes = H5Tget_size(dataset->memory_type);
  if (bytes != 1 && bytes != 2 && bytes != 4 && bytes != 8) return false;
  if (kind == H5T_FLOAT)
    dataset->element.type = bytes == 4 ? STORED_F32 : STORED_F64;
  else if (kind == H5T_BITFIELD || (kind == H5T_ENUM && H5Tget_member_index(type, "TRUE") >= 0))
    dataset->element.type = STORED_BOOL; /* as PyTables and h5py store it */
  else
    dataset->element.type = integers[bytes][H5Tget_sign(dataset->memory_type) == H5T_SGN_2];
  return (size_t)element_bytes(dataset->element) == bytes;
}

static dt_status read_element(const table *t, hid_t id, hdf5_dataset *dataset) {
  hid_t type = H5Dget_type(id);
  H5T_class_t kind = H5Tget_class(type);
  bool is_plain = choose_element(type, dataset);
  H5Tclose(type);
  if (is_plain) return DT_OK;
  return DT_FAIL(DT_BAD_INPUT, "%s does not hold plain numbers%s", t->path,
                 kind == H5T_STRING
                     ? ", but text. Number labels with numpy.unique(y, return_inverse=True)[1]."
                 : kind == H5T_COMPOUND ? ", but records or complex numbers. Save their fields as columns."
                                        : ". Save it as an array of integers or floats.");
}

/* ---- Its shape and its chunks ---- */

static dt_status read_shape(table *t, hid_t id, hdf5_dataset *dataset) {
  hsize_t stored[H5S_MAX_RANK];
  uint64_t dims[H5S_MAX_RANK];
  hid_t space = H5Dget_space(id);
  int rank = H5Sget_simple_extent_dims(space, stored, NULL);
  H5Sclose(space);
  bool is_reversed = H5Aexists(id, "MATLAB_class") > 0;
  for (int axis = 0; axis < rank; axis++) dims[axis] = stored[is_reversed ? rank - 1 - axis : axis];
  DT_TRY(table_set_shape(t, dataset->element, dims, rank));
  dataset->rank = rank;
  dataset->row_axis = is_reversed ? rank - 1 : 0;
  memcpy(dataset->dims, stored, (size_t)rank * sizeof *stored);
  return DT_OK;
}

static dt_status check_filters(const table *t, hid_t properties) {
  for (int i = 0; i < H5Pget_nfilters(properties); i++) {
    char name[64] = "";
    H5Z_filter_t filter = H5Pget_filter2(properties, (unsigned)i, NULL, NULL, NULL, sizeof name, name, NULL);
    if (H5Zfilter_avail(filter) <= 0)
      return DT_FAIL(DT_BAD_INPUT,
                     "%s is compressed with the filter %d (%s), which the HDF5 library lacks. Save it with "
                     "compression='gzip', or name the filter's folder in HDF5_PLUGIN_PATH.",
                     t->path, (int)filter, name);
  }
  return DT_OK;
}

static void measure_band(const table *t, hid_t properties, hdf5_dataset *dataset) {
  hsize_t chunk[TABLE_MAX_RANK + 1];
  if (H5Pget_layout(properties) != H5D_CHUNKED || H5Pget_chunk(properties, dataset->rank, chunk) < 0) return;
  int64_t row_bytes = (int64_t)t->row.width * element_bytes(dataset->element);
  int64_t chunk_rows = max64(min64((int64_t)chunk[dataset->row_axis], t->rows), 1);
  dataset->band_rows = chunk_rows * max64(LEAST_BAND_BYTES / row_bytes / chunk_rows, 1);
  double bytes = (double)dataset->band_rows * (double)row_bytes;
  if (bytes > LARGE_BAND_BYTES)
    log_warning("%s is in chunks of %lld rows, so that reading any row takes %.0f MB. To stream it, save it "
                "in chunks of a few whole rows.",
                t->path, (long long)dataset->band_rows, bytes / 1e6);
}

dt_status hdf5_describe(table *t, hid_t file, const member_path *path, hdf5_dataset *dataset) {
  DT_TRY(choose_name(t, file, path, &dataset->name));
  hid_t id = H5Dopen2(file, dataset->name, H5P_DEFAULT);
  if (id < 0) return hdf5_refuse(t);
  hid_t properties = H5Dget_create_plist(id);
  dt_status status;
  DT_TRY_GOTO(read_element(t, id, dataset));
  DT_TRY_GOTO(read_shape(t, id, dataset));
  DT_TRY_GOTO(check_filters(t, properties));
  measure_band(t, properties, dataset);
  if (H5Aexists(id, "scale_factor") > 0 || H5Aexists(id, "_FillValue") > 0)
    log_warning("%s is read as it is stored: NetCDF's scale_factor and _FillValue are not applied.", t->path);
done:
  H5Pclose(properties);
  H5Dclose(id);
  return status;
}
