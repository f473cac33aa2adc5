/* Evaluation. Every block has the same shape, short or not, so a row's result does not depend on its
 * neighbours. */
#include "kernels/cuda/plan.cuh"

#include <algorithm>

static dt_status evaluate_block(Plan &plan, const slab &data, int64_t first_row, int rows) {
  const Pass &pass = plan.evaluation;
  Orders orders = {data, {}};
  orders.steps[0].first_row = first_row;
  orders.steps[0].rows = rows;
  DT_TRY(post_orders(plan, orders, nullptr));

  DT_TRY(gather(plan.main, plan.gather_tables, plan.orders, 0, 1,
                dropout_for(plan.spec.gather.dropout, plan.spec.seed, nullptr), pass.input, pass.targets,
                pass.labels));
  DT_TRY(enqueue_forward({plan, pass, plan.main, pass.input, pass.targets, nullptr, pass.row_losses, nullptr},
                         plan.spec.stage_count));
  const bool has_labels = data.targets && data.target_type == DT_I32;
  return loss_evaluate(plan.main, plan.loss, pass.values.back().slice(0, rows),
                       data.targets ? pass.targets : Tensor{}, has_labels ? pass.labels : nullptr,
                       pass.row_losses, plan.guesses, plan.tally);
}

dt_status plan_evaluate(Plan *plan, const slab *data, int64_t first_row, int64_t rows, evaluation *result) {
  const cudaStream_t stream = plan->main.stream;
  const Tensor &outputs = plan->evaluation.values.back();
  const size_t row_bytes = outputs.channels * sizeof(float);
  CUDA_TRY(cudaMemsetAsync(plan->tally, 0, sizeof(Tally), stream));
  for (int64_t done = 0; done < rows; done += outputs.rows) {
    const int count = int(std::min<int64_t>(outputs.rows, rows - done));
    DT_TRY(evaluate_block(*plan, *data, first_row + done, count));
    if (result->outputs)
      CUDA_TRY(cudaMemcpy2DAsync(result->outputs + done * outputs.channels, row_bytes, outputs.data,
                                 outputs.pitch() * sizeof(float), row_bytes, count, cudaMemcpyDeviceToHost,
                                 stream));
    if (result->guesses)
      CUDA_TRY(cudaMemcpyAsync(result->guesses + done, plan->guesses, count * sizeof(int32_t),
                               cudaMemcpyDeviceToHost, stream));
  }

  Tally tally;
  CUDA_TRY(cudaMemcpyAsync(&tally, plan->tally, sizeof tally, cudaMemcpyDeviceToHost, stream));
  CUDA_TRY(cudaStreamSynchronize(stream));
  result->loss = tally.loss;
  result->wrong = tally.wrong;
  return DT_OK;
}
