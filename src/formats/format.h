/* The descriptor of a file format. A format is one file that defines it, and one row in registry.h. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What a file holds, and so which part of its descriptor reads it. */
typedef enum {
  HOLDS_FOREIGN,      /* dtrain only names the format, and says how to convert it */
  HOLDS_ROWS,         /* `reader` and `writer` */
  HOLDS_STATISTICS,   /* model/norm.h */
  HOLDS_TENSORS,      /* model/safetensors.h */
  HOLDS_DENSE_LAYERS, /* `dense` */
  HOLDS_FLAT_WEIGHTS, /* `dense`, given the layers' shapes */
} format_content;

enum { FILE_HEAD_BYTES = 128 };

/* What a format is recognised by. */
typedef struct {
  const char *path;
  int64_t file_bytes;
  uint8_t bytes[FILE_HEAD_BYTES]; /* the file's first, and zeros past its end */
  size_t count;                   /* those that are the file's */
} file_head;

/* The best match wins. Of equal ones that are not certain, that which the name stands for; else the first. */
typedef enum {
  MATCH_NONE,
  MATCH_POSSIBLE,  /* compressed or damaged: the reader can say what is wrong */
  MATCH_LIKELY,    /* it looks like the format, which has no magic number to be sure by */
  MATCH_NAME,      /* see `trusts_name` */
  MATCH_CONTAINER, /* the magic number of a container that several formats share, such as zip */
  MATCH_CERTAIN,
} format_match;

typedef struct file_format {
  const char *name;  /* as `inspect` prints it */
  const char *label; /* in a message's list of formats */
  format_content holds;

  /* Recognising. Each of these may be left out, and the lists end at their first NULL. */
  const char *endings[10];
  const char *magics[4]; /* a file that starts with one is certain */
  format_match (*match)(const file_head *head);
  bool trusts_name; /* an ending alone sends a file to its reader */

  const struct table_reader_ops *reader; /* tables/table.h */
  const struct table_writer_ops *writer; /* tables/table_writer.h; NULL if it is only read */
  const struct dense_ops *dense;         /* weights/dense.h */
  bool marks_sentences;                  /* else a file is one sentence */
  bool has_members;                      /* it holds named arrays: FILE:NAME */
  bool decodes_slowly;                   /* so that reading is worth every thread, even beside training */
  bool has_byte_order;                   /* it is written in either */

  const struct file_format *as_data; /* the format of such a file where it is given as data */

  /* For a foreign file. */
  const char *what;   /* completes "FILE is ..." */
  const char *advice; /* a sentence */
} file_format;

static inline bool format_holds_rows(const file_format *format) { return format->holds == HOLDS_ROWS; }
static inline bool format_holds_weights(const file_format *format) {
  return format->holds == HOLDS_TENSORS || format->dense;
}
static inline bool format_is_written_as_data(const file_format *format) {
  return format->writer || format->holds == HOLDS_STATISTICS;
}
