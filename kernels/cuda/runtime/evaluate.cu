/* Evaluation. Every batch has the same shape, short or not, so a row's result does not depend on its
 * neighbours. */
#include "kernels/cuda/runtime/runtime.cuh"
#include "kernels/cuda/runtime/sequence.cuh"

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
  const bool is_sequence = plan.spec.gather.is_sequence;
  for (int i = 0; i < plan.spec.stage_count; i++) {
    if (is_sequence && stage_looks_ahead(&plan.stages[i])) DT_TRY(sequence_clear_dead_frames(context, i));
    DT_TRY(plan.layers[i]->forward(context));
  }
  const Tensor z = pass.y.back().slice(0, rows).by_frame(plan_frames(&plan.spec));
  if (is_sequence) DT_TRY(sequence_loss(context));
  DT_TRY(loss_evaluate(plan.main, plan.loss, z, data.targets && !is_sequence ? pass.targets : Tensor{},
                       is_sequence ? nullptr : pass.row_losses, plan.guesses));
  const bool has_labels = data.targets && data.target_type == DT_I32;
  return loss_tally(plan.main, z.rows, pass.row_losses, plan.guesses, has_labels ? pass.labels : nullptr,
                    plan.tally);
}

dt_status cuda_evaluate(Plan *plan, const slab *data, int64_t first_row, int64_t rows, evaluation *result) {
  const cudaStream_t stream = plan->main.handle;
  const Tensor &outputs = plan->evaluation.y.back();
  const size_t frames = outputs.pixels, frame_bytes = outputs.channels * sizeof(float);
  CUDA_TRY(cudaMemsetAsync(plan->tally, 0, sizeof(Tally), stream));
  for (int64_t done = 0; done < rows; done += outputs.rows) {
    const int count = int(std::min<int64_t>(outputs.rows, rows - done));
    DT_TRY(evaluate_batch(*plan, *data, first_row + done, count));
    if (result->outputs)
      CUDA_TRY(cudaMemcpy2DAsync(result->outputs + done * frames * outputs.channels, frame_bytes,
                                 outputs.data, outputs.channel_pitch * sizeof(float), frame_bytes,
                                 count * frames, cudaMemcpyDeviceToHost, stream));
    if (result->guesses)
      CUDA_TRY(cudaMemcpyAsync(result->guesses + done * frames, plan->guesses,
                               count * frames * sizeof(int32_t), cudaMemcpyDeviceToHost, stream));
  }

  Tally tally;
  CUDA_TRY(cudaMemcpyAsync(&tally, plan->tally, sizeof tally, cudaMemcpyDeviceToHost, stream));
  CUDA_TRY(cudaStreamSynchronize(stream));
  result->loss = tally.loss;
  result->wrong = tally.wrong;
  return DT_OK;
}
