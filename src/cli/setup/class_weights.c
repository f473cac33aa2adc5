#include "src/cli/setup/class_weights.h"

#include "base/memory.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

dt_status class_weights_check_loss(const config *settings, const model *m) {
  if (m->loss == LOSS_XENT) return DT_OK;
  if (settings->label_smoothing > 0)
    return DT_FAIL(DT_BAD_INPUT, "label_smoothing needs loss=xent, but the loss is %s. Leave it out.",
                   model_loss_name(m->loss));
  if (settings->class_weights && !(m->loss == LOSS_BCE && m->net.outputs == 1 && m->classes))
    return DT_FAIL(
        DT_BAD_INPUT,
        "class_weights needs loss=xent, or bce with one output and labels=classes, but the loss is "
        "%s of %d output%s, on %s.",
        model_loss_name(m->loss), m->net.outputs, m->net.outputs == 1 ? "" : "s",
        m->classes ? "classes" : "values");
  return DT_OK;
}

/* As scikit-learn has it: rows / (classes * the class's rows), over the classes that occur. The others get 0.
 */
static dt_status balance(const model *m, data_provider *data, float *weights) {
  if (!m->classes)
    return DT_FAIL(DT_BAD_INPUT,
                   "class_weights=balanced counts class labels, but the targets are values. Give "
                   "a weight for each class, as in class_weights=1,4.");
  int classes = model_class_count(m), present = 0;
  double *counts, rows = 0;
  DT_TRY(DT_NEW(counts, (size_t)classes));
  dt_status status = data->count_classes(data, classes, counts);
  for (int c = 0; c < classes; c++) rows += counts[c], present += counts[c] > 0;
  for (int c = 0; c < classes; c++) weights[c] = counts[c] > 0 ? (float)(rows / (present * counts[c])) : 0;
  free(counts);
  return status;
}

/* Cuts `list` up. */
static dt_status parse_weights(char *list, int classes, float *weights) {
  int count = 0;
  bool any_counts = false;
  for (; list; count++) {
    const char *item = text_trim(strsep(&list, ","));
    double weight;
    if (!text_to_number(item, &weight) || weight < 0 || weight > 1e30)
      return DT_FAIL(
          DT_BAD_INPUT,
          "class_weights has \"%s\". Write balanced, or for each class a number from 0 to 1e30, as "
          "in class_weights=1,2.5.",
          item);
    if (count < classes) weights[count] = (float)weight;
    any_counts |= (float)weight > 0;
  }
  if (count != classes)
    return DT_FAIL(DT_BAD_INPUT, "class_weights has %d weight%s, but the net tells %d classes apart.", count,
                   count == 1 ? "" : "s", classes);
  return any_counts ? DT_OK : DT_FAIL(DT_BAD_INPUT, "class_weights are all 0, so nothing would be learnt.");
}

dt_status class_weights_find(const config *settings, const model *m, data_provider *data, float **weights) {
  if (!settings->class_weights) return DT_OK;
  DT_TRY(DT_NEW(*weights, (size_t)model_class_count(m)));
  if (strcmp(settings->class_weights, "balanced") == 0) return balance(m, data, *weights);
  char *list = strdup(settings->class_weights);
  if (!list) return DT_FAIL(DT_FAILED, "out of memory");
  dt_status status = parse_weights(list, model_class_count(m), *weights);
  free(list);
  return status;
}
