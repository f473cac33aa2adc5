#include "src/formats/encoding/schema.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

dt_status schema_copy(const schema *from, schema *to) {
  schema_free(to);
  DT_TRY(names_copy(&from->inputs, &to->inputs));
  DT_TRY(names_copy(&from->targets, &to->targets));
  DT_TRY(names_copy(&from->classes, &to->classes));
  to->fills_missing = from->fills_missing;
  if (!from->means) return DT_OK;
  DT_TRY(DT_NEW(to->means, (size_t)from->inputs.count));
  memcpy(to->means, from->means, (size_t)from->inputs.count * sizeof *to->means);
  return DT_OK;
}

void schema_free(schema *s) {
  names_free(&s->inputs);
  names_free(&s->targets);
  names_free(&s->classes);
  free(s->means);
  *s = (schema){0};
}
