/* What the user wrote for each key, gathered before any of it is checked, so that a later value replaces an
 * earlier one whatever that was. Private to src/config. */
#pragma once

#include "src/config/keys.h"

typedef struct {
  const char *name;  /* as typed: the key's name or its alias */
  const char *value; /* NULL where the key was not given */
  int line;          /* in the recipe, from 1; 0 for the command line */
} entry;

typedef struct {
  entry rows[CONFIG_MAX_KEYS]; /* in the order of config_keys */
  const char *recipe;          /* its name in messages */
} entries;

/* Records name=value. An unknown key is refused, or for bptrain passed over with a warning. */
dt_status entries_add(entries *all, command_id command, entry typed);

/* Records a recipe's lines. It cuts `text` up in place, and the entries point into it. */
dt_status entries_add_recipe(entries *all, command_id command, char *text);

/* Puts the recipe's name and `line` before the message, unless the line is 0. */
dt_status entries_refuse(const entries *all, int line);
