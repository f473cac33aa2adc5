#include "base/text.h"
#include "src/cli/commands.h"
#include "src/cli/setup/options.h"
#include "src/tasks/apply.h"
#include "src/weights/detect.h"

#include <inttypes.h>
#include <stdlib.h>

static void print_confusion(const int64_t *counts, int classes) {
  printf(", \"confusion\": [");
  for (int label = 0; label < classes; label++) {
    printf(label ? ", [" : "[");
    for (int guess = 0; guess < classes; guess++) printf("%s%" PRId64, guess ? ", " : "", *counts++);
    printf("]");
  }
  printf("]");
}

static void print_score(const model *m, const eval_score *score) {
  char number[NUMBER_TEXT_BYTES];
  printf("{\"loss\": %s", text_from_number(score->loss / (double)score->rows, number));
  if (m->classes)
    printf(", \"error\": %s", text_from_number((double)score->wrong / (double)score->rows, number));
  printf(", \"rows\": %" PRId64, score->rows);
  if (score->confusion) print_confusion(score->confusion, model_class_count(m));
  printf("}\n");
}

dt_status command_eval(config *settings, comm *ranks) {
  (void)ranks;
  if (!settings->x)
    return DT_FAIL(DT_BAD_INPUT, "eval needs x, the inputs. Usage: dtrain eval MODEL x=FILE [y=FILE]");
  model m;
  eval_score score = {0};
  dt_status status = detect_and_read_model(settings->operands[0], &m);
  dataset *data = NULL;
  apply_options options = options_for_apply(settings);
  if (status == DT_OK)
    status = options_open_dataset(settings, &m, (named_files){"x", settings->x},
                                  (named_files){"y", settings->y}, &data);
  if (status == DT_OK)
    status = apply_evaluate(&m, data, &options, settings->labels, options_loss(settings), &score);
  if (status == DT_OK) print_score(&m, &score);
  free(score.confusion);
  dataset_release(data);
  model_free(&m);
  return status;
}
