/* Bash completion: commands, each command's keys, each key's choices, and file names. */
#include "src/cli/help.h"
#include "src/config/keys.h"

#include <stdio.h>

/* Bash ends a word at =, so the word being typed is taken from the line itself. */
static const char script[] =
    "_dtrain() {\n"
    "  local word=${COMP_LINE:0:COMP_POINT} command=${COMP_WORDS[1]} offers key choices\n"
    "  word=${word##* }\n"
    "  [[ ${COMP_WORDS[0]##*/} == BPtrain ]] && command=bptrain\n"
    "  COMPREPLY=()\n"
    "  if [[ $word == *=* ]]; then\n"
    "    for key in $(_dtrain_keys \"$command\"); do\n"
    "      [[ ${key%%=*} == \"${word%%=*}\" ]] && choices=${key#*=}\n"
    "    done\n"
    "    mapfile -t COMPREPLY < <(compgen -W \"${choices//|/ }\" -- \"${word#*=}\")\n"
    "    return\n"
    "  fi\n"
    "  offers=--help\n"
    "  [[ $COMP_CWORD == 1 && ${COMP_WORDS[0]##*/} != BPtrain ]] && offers+=\" --version "
    "$(_dtrain_commands)\"\n"
    "  for key in $(_dtrain_keys \"$command\"); do offers+=\" ${key%%=*}=\"; done\n"
    "  mapfile -t COMPREPLY < <(compgen -W \"$offers\" -- \"$word\"; compgen -f -- \"$word\")\n"
    "  [[ ${COMPREPLY[0]} == *= ]] && compopt -o nospace 2>/dev/null\n"
    "  [[ -e ${COMPREPLY[0]} ]] && compopt -o filenames 2>/dev/null\n"
    "  return 0\n"
    "}\n"
    "complete -o default -F _dtrain dtrain BPtrain\n";

/* A case that echoes "key=" for each key, with its choices after that if it has any. */
static void print_keys(const char *pattern, command_id id) {
  printf("  %s) echo '", pattern);
  for (const config_key *key = config_keys; key < config_keys + config_key_count; key++) {
    bool has_choices = key->type == VALUE_CHOICE || key->type == VALUE_BOOL || key->type == VALUE_RATE;
    if (key->commands & id) printf(" %s=%s", key->name, has_choices ? key_placeholder(key) : "");
  }
  puts("' ;;");
}

void help_bash_completion(void) {
  fputs("# Bash completion for dtrain, made by `dtrain --help=bash`.\n_dtrain_commands() { echo", stdout);
  for (int i = 0; i < command_count; i++) printf(" %s", commands[i].name);
  puts("; }\n_dtrain_keys() {\n  case $1 in");
  for (int i = 1; i < command_count; i++) print_keys(commands[i].name, commands[i].id);
  print_keys("*", commands[0].id);
  puts("  esac\n}");
  fputs(script, stdout);
}
