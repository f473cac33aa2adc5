/* Evaluation. Every batch has the same shape, short or not, so a row's result does not depend on its
 * neighbours. */
#include "kernels/cuda/runtime/runtime.cuh"

#include <algorithm>

static dt_status evaluate_batch(Plan &plan, const slab &data, int64_t first_row, int rows) {
  const Pass &pass = plan.evaluation;
  LaunchArgs args = {data, {}};
  args.steps[0].first_row = first_row;
  args.steps[0].rows = rows;
  DT_TRY(upload_args(plan, args, nullptr));

  DT_TRY(gather(plan.main, plan.gather_tables.for_evaluation(), plan.args, 0, 1,
                dropout_for(plan.spec.gather.dropout, plan.spec.seed, nullptr), pass.input, pass.input_stride,
                pass.targets, pass.labels));
  const Context context = {plan,         pass,    plan.main,       pass.input,
                           pass.targets, nullptr, pass.row_losses, nullptr};
  for (const auto &layer : plan.layers) DT_TRY(layer->forward(context));
  const bool has_labels = data.targets && data.target_type == DT_I32;
  return loss_evaluate(plan.main, plan.loss, pass.y.back().slice(0, rows),
                       data.targets ? pass.targets : Tensor{}, has_labels ? pass.labels : nullptr,
                       pass.row_losses, plan.guesses, plan.tally);
}

dt_status cuda_evaluate(Plan *plan, const slab *data, int64_t first_row, int64_t rows, evaluation *result) {
  const cudaStream_t stream = plan->main.handle;
  const Tensor &outputs = plan->evaluation.y.back();
  const size_t row_bytes = outputs.channels * sizeof(float);
  CUDA_TRY(cudaMemsetAsync(plan->tally, 0, sizeof(Tally), stream));
  for (int64_t done = 0; done < rows; done += outputs.rows) {
    const int count = int(std::min<int64_t>(outputs.rows, rows - done));
    DT_TRY(evaluate_batch(*plan, *data, first_row + done, count));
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
