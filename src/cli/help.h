/* The program's account of itself, on stdout, made from the tables of commands, keys and layers. */
#pragma once

#include "src/cli/commands.h"

void help_overview(void);
void help_command(const command *c);
void help_version(void);

void help_man_page(void);
void help_markdown(void); /* docs/reference.md */
void help_bash_completion(void);
