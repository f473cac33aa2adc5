/* Which kernels a case reaches on a GPU. */
#include "base/module.h"
#include "tests/ops/harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool has_word(const char *words, const char *word, size_t length) {
  for (const char *at = words; *at; at += strcspn(at, " "), at += *at == ' ')
    if (strcspn(at, " ") == length && strncmp(at, word, length) == 0) return true;
  return false;
}

/* For the caller to free. */
static char *kernels_of(const subject *of, bool general_path) {
  trial *t = trial_create(of);
  t->spec.general_path = general_path;
  trial_plan(t);
  char *words = strdup(plan_describe(t->plan));
  trial_destroy(t);
  assert_non_null(words);
  return words;
}

void kernels_print(const subject *of, FILE *to) {
  char *words = kernels_of(of, false);
  fprintf(to, "%s/%s: %s\n", of->net->name, precision_names[of->precision], words);
  free(words);
}

/* Tiles are chosen by the count of multiprocessors too, so the file holds for one count. */
static void check_against_file(const subject *of, const char *words) {
  char wanted[1024], line[1024];
  snprintf(wanted, sizeof wanted, "%s/%s: %s\n", of->net->name, precision_names[of->precision], words);
  FILE *file = fopen(KERNELS_FILE, "r");
  assert_non_null(file);
  bool found = false;
  while (!found && fgets(line, sizeof line, file)) found = strcmp(line, wanted) == 0;
  fclose(file);
  if (!found)
    fail_msg("%s lacks the line\n%sIf the change is meant, test_ops cuda --kernels writes it anew.",
             KERNELS_FILE, wanted);
}

void test_kernels(void **state) {
  static const char general[] = "dense-cublas gradient-cublas conv-unfolded pool-wide";
  const subject *of = *state;
  char *words = kernels_of(of, true);
  for (const char *at = words; *at; at += strcspn(at, " "), at += *at == ' ')
    if (!has_word(general, at, strcspn(at, " "))) fail_msg("without fast paths, the plan is: %s", words);
  free(words);

  const void *cudnn;
  if (of->net->cudnn && module_find("libdtrain-cudnn.so", "cudnn_functions", &cudnn) != DT_OK) skip();
  if (!strstr(of->device->libraries, "code for sm_90a")) return;
  const char *word = of->net->words[of->precision];
  words = kernels_of(of, false);
  if (word && !has_word(words, word, strlen(word))) fail_msg("%s is not in the plan: %s", word, words);
  if (strstr(of->device->libraries, " 132 multiprocessors")) check_against_file(of, words);
  free(words);
}
