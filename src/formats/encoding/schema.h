/* What a data set's columns and classes are called. A model keeps this, and other data is read to fit it. */
#pragma once

#include "base/names.h"

/* Each part is empty where the data does not say. All names are UTF-8. */
typedef struct {
  name_list inputs, targets; /* one for each value of a row */
  name_list classes;         /* by label */
  double *means;      /* NULL, or [inputs.count]: the training rows', which stand in for missing values */
  bool fills_missing; /* they did in training */
} schema;

static inline bool schema_has_columns(const schema *s) { return s->inputs.count + s->targets.count > 0; }

dt_status schema_copy(const schema *from, schema *to); /* replaces `to` */
void schema_free(schema *s);                           /* leaves it zeroed */
