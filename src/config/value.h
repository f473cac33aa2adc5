/* One key's value, from text to its field and back. Private to src/config. */
#pragma once

#include "src/config/keys.h"

#include <stdio.h>

/* Zeroed memory, and a copy of text, that live until config_free. NULL, with a message, on failure. */
void *config_allocate(config *settings, size_t bytes);
char *config_copy(config *settings, const char *text);

/* Fills the key's field. A relative path is taken from `folder`, unless that is NULL. On failure the message
 * says what the key takes, and leaves it to the caller to say where the value came from. */
dt_status value_parse(config *settings, const config_key *key, const char *text, const char *folder);

/* Prints the field so that value_parse reads the same back, from any working folder. */
void value_print(const config *settings, const config_key *key, FILE *stream);
