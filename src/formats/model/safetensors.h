/* safetensors files: named tensors, and metadata that is a JSON object of strings. */
#pragma once

#include "base/file.h"

#include <jansson.h>

enum {
  TENSOR_MAX_RANK = 8,
  TENSOR_TEXT_BYTES = 24 * TENSOR_MAX_RANK,
  SAFETENSORS_MAX_HEADER = 100000000, /* bytes, as in the reference library */
};

typedef struct {
  const char *name;
  const char *dtype; /* "F32", "F64", "I64", "U8", ... */
  int rank;
  int64_t dims[TENSOR_MAX_RANK];
  const void *values; /* writing only */
  int64_t offset;     /* reading only: in the file */
} tensor;

/* Its number of elements. */
int64_t tensor_count(const tensor *t);

/* "10x784". Returns `text`. */
const char *tensor_format_shape(const tensor *t, char text[TENSOR_TEXT_BYTES]);

typedef struct {
  file_reader file;
  json_t *header;
  json_t *metadata; /* NULL if there is none */
  tensor *tensors;  /* in the order of their data */
  int count;
  bool has_checksum; /* that of a final file, and it was found right */
} safetensors;

/* Checks that the tensors fill the file exactly, and any checksums. Close it even on failure.
 */
dt_status safetensors_open(const char *path, safetensors *file);
void safetensors_close(safetensors *file);

/* NULL if absent. */
const tensor *safetensors_find(const safetensors *file, const char *name);
const char *safetensors_text(const safetensors *file, const char *key);

/* Reads a tensor as it is stored. One that is missing, or of another type or element count, is refused. */
dt_status safetensors_read(const safetensors *file, const char *name, const char *dtype, int64_t count,
                           void *to);

/* Reads a tensor of F16, BF16, F32 or F64 as floats. A value that is not finite is refused. */
dt_status safetensors_read_floats(const safetensors *file, const tensor *t, float *to);

typedef struct {
  const tensor *tensors;
  int count;
  const json_t *metadata; /* may be NULL */
  const char *previous;   /* NULL, or the path under which the old file is kept */
  /* A final file has one checksum of all its bytes. Any other may be edited and saved by another program: its
   * data's checksum binds only while the header's is right. */
  bool is_final;
} safetensors_content;

/* Replaces `path` atomically. The same content gives the same bytes. */
dt_status safetensors_write(const char *path, const safetensors_content *content);
