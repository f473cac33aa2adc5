/* evaluate_rows for each kind of target. */
#pragma once

#include "src/eval/pass.h"

#include <jansson.h>
#include <math.h>

dt_status score_classes(const eval_pass *pass, json_t *results, json_t *plots);
dt_status score_values(const eval_pass *pass, json_t *results, json_t *plots);

static inline json_t *score_to_json(double value) { return isfinite(value) ? json_real(value) : json_null(); }

/* Appends to the list `name`, which the first call makes. Takes `value` over. */
static inline void score_append(json_t *object, const char *name, json_t *value) {
  if (!json_object_get(object, name)) json_object_set_new(object, name, json_array());
  json_array_append_new(json_object_get(object, name), value);
}
