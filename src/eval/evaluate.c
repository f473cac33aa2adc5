#include "src/eval/evaluate.h"

#include "src/eval/scores.h"

dt_status evaluate_sums(backend_plan *plan, iterator *rows, evaluation *sums) {
  *sums = (evaluation){0};
  for (int64_t index = 0; index < rows->slabs; index++) {
    iterator_slab part;
    evaluation result = {0};
    DT_TRY(iterator_fetch(rows, index, &part));
    DT_TRY(plan_evaluate(plan, &part.data, 0, part.rows, &result));
    sums->loss += result.loss;
    sums->wrong += result.wrong;
  }
  return DT_OK;
}

dt_status evaluate_rows(const eval_pass *pass, json_t *results, json_t *plots) {
  return pass->model->classes ? score_classes(pass, results, plots) : score_values(pass, results, plots);
}
