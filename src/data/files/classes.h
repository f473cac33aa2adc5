/* Numbering the classes of targets that name them. */
#pragma once

#include "src/data/files/dataset.h"

/* Sets data->names.classes to the expected ones, or else to all that the files name in sorted order, and
 * numbers each file's labels by them. Does nothing if the files name none. */
dt_status classes_number(dataset *data);

/* The same for a column of a text table that holds numbers, once those are known to be `count` classes.
 * Unless they are 0 to count - 1, each number that occurs is a class. */
dt_status classes_from_numbers(dataset *data, int count);
