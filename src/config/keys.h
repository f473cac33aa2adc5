/* The one table of keys. Parsing, recipes, --help, the man page and completion are all made from it. */
#pragma once

#include "src/config/config.h"

/* How a value is spelled, and the type of its field. */
typedef enum {
  VALUE_TEXT,     /* const char * */
  VALUE_PATH,     /* const char * */
  VALUE_PATHS,    /* const char *: a comma list of paths and globs */
  VALUE_BOOL,     /* bool */
  VALUE_CHOICE,   /* an enum */
  VALUE_INT,      /* int, within the limits */
  VALUE_INT64,    /* int64_t */
  VALUE_NUMBER,   /* double, within the limits */
  VALUE_NUMBERS,  /* number_list, each within the limits */
  VALUE_INTS,     /* number_list of whole numbers, each within the limits */
  VALUE_RANGE,    /* const char *: "a-b", which src/data reads */
  VALUE_SPAN,     /* number_span, within the limits */
  VALUE_SPANS,    /* span_list, within the limits */
  VALUE_SECONDS,  /* double */
  VALUE_INTERVAL, /* interval */
  VALUE_BYTES,    /* int64_t */
  VALUE_SHAPE,    /* shape */
  VALUE_RATE,     /* int: a sample rate that the features are defined for */
} value_type;

/* Inclusive, unless an end is open. */
typedef struct {
  double low, high;
  bool low_open, high_open;
} value_limits;

/* Rows may share a name or a field if no command takes both. */
typedef struct {
  const char *name;
  size_t offset; /* of its field in `config` */
  value_type type;
  const char *fallback; /* the default, spelled as a user would; NULL for none */
  unsigned commands;    /* command_id bits */
  unsigned flags;       /* key_flag bits */
  const char *help;
  value_limits limits;
  const char *choices; /* "a|b|c", in the enum's order */
  const char *alias;   /* another name for it */
  unsigned needs;      /* key_need bits; 0 for a key that always has an effect */
  const char *former;  /* how runs behaved before the key existed, where that is not its default */
} config_key;

extern const config_key config_keys[];
extern const int config_key_count;

/* The row that `command` has under this name or alias, or NULL. */
const config_key *key_find(command_id command, const char *name);

/* The first row with the field at this offset. */
int key_row_of_field(size_t offset);

/* The name of the key of `command` that `name` most likely means, or NULL if none is near. */
const char *key_nearest(command_id command, const char *name);

/* The value as recipe.ini has it, to be freed; empty where the key has none. */
dt_status key_spell(const config *settings, const config_key *key, char **text);

/* Values that cannot be spelled, for lack of memory, count as different. */
bool key_differs(const config *a, const config *b, const config_key *key);

/* Whether the key has a default that applies, and that value. */
bool key_holds_default(const config *settings, const config_key *key);

/* Why the key has no effect, as in "without init"; NULL if it has one. */
const char *key_idle_reason(const config *settings, const config_key *key);

/* What stands for the value in help: "FILE", "N", "sgd|adamw". */
const char *key_placeholder(const config_key *key);
