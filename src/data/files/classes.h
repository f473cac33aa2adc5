/* Numbering the classes of targets that name them. */
#pragma once

#include "src/data/files/file_list.h"

/* The classes of the model or the training data, as in table_request. */
typedef struct {
  name_list names;
  bool may_differ;
} known_classes;

/* Sets `classes` to the known ones, or else to all that the files name in sorted order, and numbers each
 * file's labels by them. Does nothing if the files name none. */
dt_status classes_number(file_list *targets, const known_classes *known, name_list *classes);

/* The same for a column of a text table that holds numbers, once those are known to be `count` classes.
 * Unless they lie in 0 to count - 1, each number that occurs is a class. */
dt_status classes_from_numbers(file_list *targets, const known_classes *known, int count, name_list *classes);
