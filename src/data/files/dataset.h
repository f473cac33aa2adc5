/* A data set: input frames and, optionally, a target for each, read from one or more files a side. */
#pragma once

#include "src/data/files/classes.h"

/* What the targets are taken for. */
typedef enum { LABELS_AUTO, LABELS_CLASSES, LABELS_VALUES } label_mode;

/* Files as the user named them, and the key that named them, for messages. */
typedef struct {
  const char *key;
  const char *files; /* a file, a comma list or a glob; NULL for none */
} named_files;

typedef struct {
  file_list *inputs, *targets; /* `targets` may be NULL */
  dt_type frame_type;          /* how frames are kept: DT_U8 for 8-bit inputs, else DT_F32 */
  dt_type target_type;         /* DT_F32 values, or DT_I32 once dataset_match_outputs has chosen classes */
  int classes;                 /* with DT_I32: a label outside 0 .. classes - 1 is refused with its row */
  schema names;
  known_classes known;
  int references;
} dataset;

/* Opens the files and checks that inputs and targets have the same rows and, if both are pfiles, the same
 * sentences. The keys must outlast the data set. Where `targets` has a key but no files, they come from the
 * files of `inputs`. */
dt_status dataset_open_with(named_files inputs, named_files targets, glob_order_choice order,
                            table_request request, dataset **out);

static inline dt_status dataset_open(named_files inputs, named_files targets, dataset **out) {
  return dataset_open_with(inputs, targets, GLOB_ORDER_NATURAL, (table_request){0}, out);
}

/* Whatever is built on a data set holds a reference of its own. The last release closes the files. */
dataset *dataset_retain(dataset *data);
void dataset_release(dataset *data); /* takes NULL */

/* Settles whether the targets are classes or values, and checks that a net with `outputs` outputs fits them.
 * A target pfile with one label column gives that column, unless it is another file than the inputs and its
 * features fit the net. */
dt_status dataset_match_outputs(dataset *data, label_mode mode, int outputs, bool ends_in_sigmoid);

/* From now on missing inputs read as the means in `known`. Refuses data that has some if there are no means.
 */
dt_status dataset_fill_gaps(dataset *data, const schema *known);

/* From now on a side whose statistics are precise is normalised as it is read. Others are left to the device.
 */
dt_status dataset_normalise_precisely(dataset *data, const norm *inputs, double input_scale,
                                      const norm *targets);

/* Bytes of one frame and of one target as they are kept in memory; 0 without targets. */
size_t dataset_frame_bytes(const dataset *data);
size_t dataset_target_bytes(const dataset *data);

/* The failure for a label outside the classes, which names its file and its row there. */
dt_status dataset_refuse_label(const dataset *data, int64_t row, int32_t label);
