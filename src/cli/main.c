/* Finds the command, reads its keys, runs it, and prints the message of a failure. */
#include "base/file.h"
#include "base/text.h"
#include "src/cli/help.h"
#include "src/train/stop.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* A command and the arguments that follow its name. */
typedef struct {
  const command *command;
  bool is_named;
  int count;
  const char *const *arguments;
} invocation;

static const command *find_command(const char *name) {
  for (int i = 0; i < command_count; i++)
    if (strcmp(commands[i].name, name) == 0) return &commands[i];
  return NULL;
}

static invocation read_invocation(int argc, const char *const *argv) {
  const char *program = basename(argv[0]); /* labs named their builds BPtrain_Sigmoid and the like */
  const command *linked = strstr(program, "BPtrain") == program ? find_command("bptrain") : NULL;
  const command *named = argc > 1 ? find_command(argv[1]) : NULL;
  if (linked) return (invocation){linked, true, argc - 1, argv + 1};
  if (named) return (invocation){named, true, argc - 2, argv + 2};
  return (invocation){&commands[0], false, argc - 1, argv + 1};
}

static bool has_argument(const invocation *call, const char *argument) {
  for (int i = 0; i < call->count; i++)
    if (strcmp(call->arguments[i], argument) == 0) return true;
  return false;
}

/* Answers a request for help or the version, if there is one. */
static bool answer_question(const invocation *call) {
  if (has_argument(call, "--version"))
    help_version();
  else if (has_argument(call, "--help=man"))
    help_man_page();
  else if (has_argument(call, "--help=markdown"))
    help_markdown();
  else if (has_argument(call, "--help=bash"))
    help_bash_completion();
  else if (!has_argument(call, "--help") && !has_argument(call, "-h"))
    return false;
  else if (call->is_named)
    help_command(call->command);
  else
    help_overview();
  return true;
}

/* Without a command's name, a first word that is no key and no file is most likely a misspelt command. */
static dt_status check_first_word(const invocation *call) {
  if (call->count == 0)
    return DT_FAIL(DT_BAD_INPUT,
                   "nothing to do. Name a recipe or a command; dtrain --help lists the commands.");
  const char *word = call->arguments[0];
  if (strpbrk(word, "=./") || word[0] == '-' || file_exists(word)) return DT_OK;
  nearest_word search = {.typed = word};
  for (int i = 0; i < command_count; i++) text_consider(&search, commands[i].name);
  if (search.best)
    return DT_FAIL(DT_BAD_INPUT, "%s is neither a command nor a recipe. Did you mean %s?", word, search.best);
  return DT_FAIL(DT_BAD_INPUT, "%s is neither a command nor a recipe. dtrain --help lists the commands.",
                 word);
}

static dt_status check_operands(const command *c, const config *settings) {
  if (settings->operand_count > c->most_operands)
    return DT_FAIL(DT_BAD_INPUT, "%s is one argument too many. Usage: dtrain %s %s",
                   settings->operands[c->most_operands], c->name, c->usage);
  if (settings->operand_count < c->least_operands)
    return DT_FAIL(DT_BAD_INPUT, "an argument is missing. Usage: dtrain %s %s", c->name, c->usage);
  return DT_OK;
}

static dt_status run(const invocation *call, comm *ranks) {
  if (!call->is_named) DT_TRY(check_first_word(call));
  config settings;
  dt_status status;
  DT_TRY_GOTO(config_read(&settings, call->command->id, call->count, call->arguments));
  DT_TRY_GOTO(check_operands(call->command, &settings));
  status = call->command->run(&settings, ranks);
done:
  config_free(&settings);
  return status;
}

/* The keys are read after the ranks have joined, so that a bad one is reported once. */
static dt_status run_on_ranks(const invocation *call) {
  if (call->command->id == COMMAND_TRAIN) stop_catch_signals(); /* one may come while MPI starts */
  comm *ranks = NULL;
  dt_status status = comm_start(&ranks);
  if (status == DT_OK) status = run(call, ranks);
  return comm_stop(ranks, status);
}

int main(int argc, char **argv) {
  invocation call = read_invocation(argc, (const char *const *)argv);
  dt_status status = DT_OK;
  if (!answer_question(&call)) status = call.command->collective ? run_on_ranks(&call) : run(&call, NULL);
  if (status == DT_OK && (fflush(stdout) != 0 || ferror(stdout)))
    status = DT_FAIL(DT_FAILED, "cannot write the result to standard output: %s.", strerror(errno));
  if (status != DT_OK && error_message()[0] != '\0') fprintf(stderr, "dtrain: %s\n", error_message());
  return (int)status;
}
