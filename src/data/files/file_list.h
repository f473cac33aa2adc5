/* Several tables with rows of one form, read as one. */
#pragma once

#include "src/formats/model/norm.h"
#include "src/formats/tables/table.h"

typedef enum { GLOB_ORDER_NATURAL, GLOB_ORDER_BYTES } glob_order_choice;

typedef struct {
  const char *key;  /* the key that named the files */
  const char *name; /* the file, comma list or glob, as given */
  glob_order_choice order;
  int count;
  table **tables;
  int64_t *first_rows; /* [count + 1]: each table's first stored row, then the count of all */
  int64_t rows;
  row_form row;
  bool marks_sentences; /* else each file is one sentence */
  bool is_unrolled;     /* they are the rows of arrays: see table_request.sentence_rank */
  bool reads_ahead;     /* some file's short reads are slow */
  bool exceeds_float;   /* some file's type has values that float32 rounds */
  norm precise;         /* empty, or applied by reads of DT_F32 to the values times `unit` */
  double unit;
  int64_t sentences;
  int64_t *starts;        /* [sentences + 1]: each sentence's first row, then `rows` */
  int64_t *stored_starts; /* NULL, or once sentences are chosen, where each starts among the stored rows */
} file_list;

/* `name` is a file, or a comma list of files and globs. `order` sorts each glob's matches. */
dt_status file_list_open(const char *key, const char *name, glob_order_choice order, table_request request,
                         file_list **out);

/* Moves the targets of files that were opened with WANTS_BOTH into a list of their own. */
dt_status file_list_take_targets(file_list *list, file_list **out);

void file_list_close(file_list *list); /* takes NULL */

/* Refuses files whose rows are not shaped like those of `example`. */
dt_status file_list_check_shape(const file_list *list, const table *example);

/* Whether every file is a pfile with exactly one label column, and switching the rows to that column. */
bool file_list_has_label(const file_list *list);
void file_list_use_label(file_list *list);

/* From now on the list has only these of its sentences, in this order. Once only. */
dt_status file_list_choose_sentences(file_list *list, const int64_t *chosen, int64_t count);

/* Where a row is stored. */
typedef struct {
  const table *table;
  int64_t row, run; /* its row there, and how many rows of the list lie there in turn from it on */
} row_place;

row_place file_list_find(const file_list *list, int64_t row);

/* The name of a row, or NULL if its file has none. */
const char *file_list_row_name(const file_list *list, int64_t row);

/* As table_read, across files. Any thread. */
dt_status file_list_read(const file_list *list, int64_t first, int64_t count, dt_type type, void *to);
