/* Which columns of a text table are inputs and which targets, by the keys and the names that are known. */
#pragma once

#include "src/formats/text/layout.h"

typedef enum {
  COLUMN_IGNORED,
  COLUMN_EMPTY, /* it has no name, and must have no value */
  COLUMN_INPUT,
  COLUMN_TARGET,
  COLUMN_CLASS, /* the only target, whose cells name classes */
} column_role;

typedef struct {
  column_role role;
  int place; /* among the inputs or the targets */
} column_use;

typedef struct {
  column_use *uses; /* for each column */
  name_list inputs, targets;
  bool has_classes;
} column_choice;

/* Names the layout's unnamed columns column1, column2, ... Free the choice on failure too. */
dt_status columns_choose(const char *path, text_layout *layout, const table_request *request,
                         column_choice *choice);
void columns_free(column_choice *choice);
