/* cuDNN computes the plain convolution, and a second kernel runs the epilogue unless that changes nothing, as
 * before a batchnorm. In bf16 cuDNN gives the weight gradient in bf16 too, as it does for PyTorch. */
#include "kernels/cuda/cudnn/conv.cuh"

#include "kernels/cuda/ops/bias.cuh"

extern "C" {
#include "base/log.h"
#include "base/module.h"
#include "kernels/cuda/cudnn/module.h"
}

namespace {

/* NULL without it. */
const cudnn_module *load_cudnn() {
  static const void *const found = [] {
    const void *address = nullptr;
    if (module_find("libdtrain-cudnn.so", "cudnn_functions", &address) != DT_OK)
      log_warning("some convolutions run slower, and round otherwise, without cuDNN: %s", error_message());
    return address;
  }();
  return static_cast<const cudnn_module *>(found);
}

/* By a row's shapes alone, whatever the bunch and the rank count; docs/performance.md has the measurements.
 * Our implicit GEMM wins at a stride of 1, but for a wide wgrad with no bias to fuse. With a stride it loads
 * pixels that it skips, and its dgrad multiplies zeros. */
bool cudnn_is_faster(const plan_spec &spec, const stage &s, conv_pass pass, bool own_is_implicit) {
  const double MIN_MULTIPLIES = 4e6; /* below that, loading cuDNN takes longer than it saves */
  if (spec.general_path || spec.cudnn == CUDNN_USE_NEVER) return false;
  if (spec.cudnn == CUDNN_USE_ALWAYS || s.groups > 1) return true;
  if (double(stage_fan_in(&s)) * shape_units(s.out) < MIN_MULTIPLIES) return false;
  return !own_is_implicit || s.window.stride_y * s.window.stride_x > 1 ||
         (pass == CONV_WGRAD && s.out.channels >= 128 && !stage_has_bias(&s));
}

class CudnnConv : public Layer {
public:
  std::unique_ptr<Layer> own;

  CudnnConv(Plan &plan, int index)
      : index(index), place(plan.places[index]),
        packed_pitch(stage_fan_in(&plan.stages[index]) / stage_group_inputs(&plan.stages[index]) *
                     place.channel_pitch) {}

  /* Returns whether cuDNN has engines for the pass. */
  bool take(Plan &plan, conv_pass pass) {
    const stage &s = plan.stages[index];
    if (!plan.cudnn) {
      cudnn_handle *handle = nullptr;
      if (!load_cudnn()) return false;
      if (load_cudnn()->open(&handle) != DT_OK) {
        log_warning("a convolution runs slower, and rounds otherwise, without %s", error_message());
        return false;
      }
      plan.cudnn = {handle, load_cudnn()->close};
    }
    auto choose = [&](int rows, const cudnn_engine *&engine) {
      if (rows == 0) return true;
      const conv_problem problem = {rows,
                                    s.groups,
                                    {padded_channels(s.in), s.in.height, s.in.width},
                                    {place.rows, s.out.height, s.out.width},
                                    s.window,
                                    plan.spec.precision};
      size_t bytes = 0;
      engine = load_cudnn()->choose(plan.cudnn.get(), &problem, pass, &bytes);
      if (engine) plan.reserve_workspace(index, bytes);
      return engine != nullptr;
    };
    takes[pass] = choose(plan.spec.rows, training[pass]) &&
                  (pass != CONV_FPROP || choose(plan.spec.eval_rows, evaluation));
    if (!takes[pass]) return false;

    const char *const names[] = {"cudnn-fprop", "cudnn-dgrad", "cudnn-wgrad"};
    const size_t filter_bytes = size_t(place.rows) * place.pitch * type_bytes(plan.type);
    plan.note(names[pass]);
    if (packed_pitch != place.pitch) packed[pass] = plan.allocate_bytes(filter_bytes);
    if (pass != CONV_WGRAD) return true;
    dw = {plan.allocate_bytes(filter_bytes), plan.type};
    bias_scratch = plan.allocate<float>(bias_scratch_floats(plan.training.dy[index]));
    return true;
  }

  dt_status forward(const Context &context) override {
    if (!takes[CONV_FPROP]) return own->forward(context);
    const ForwardEpilogue epilogue = context.forward_epilogue(index);
    DT_TRY(run_with_weights(context, CONV_FPROP, context.x(index), epilogue.out));
    return finish(context.stream, epilogue);
  }

  dt_status dgrad(const Context &context) override {
    if (!takes[CONV_DGRAD]) return own->dgrad(context);
    const BackwardEpilogue epilogue = context.dgrad_epilogue(index);
    DT_TRY(run_with_weights(context, CONV_DGRAD, epilogue.out, context.dy(index)));
    return finish(context.stream, epilogue);
  }

  dt_status wgrad(const Context &context) override {
    if (!takes[CONV_WGRAD]) return own->wgrad(context);
    const UpdateEpilogue epilogue = context.wgrad_epilogue(index);
    DT_TRY(run(context, CONV_WGRAD, context.x(index), packed[CONV_WGRAD] ? packed[CONV_WGRAD] : dw.data,
               context.dy(index)));
    if (packed[CONV_WGRAD])
      DT_TRY(copy_filter(context, dw.data, place.pitch, packed[CONV_WGRAD], packed_pitch));
    if (stage_has_bias(&context.plan.stages[index]))
      DT_TRY(bias_gradient(context.stream, context.dy(index), bias_scratch, epilogue));
    return update_matrix(context.stream, dw.from(-place.weights), place, epilogue);
  }

private:
  dt_status run(const Context &context, conv_pass pass, Array x, void *filter, Array y) const {
    return load_cudnn()->run(context.plan.cudnn.get(), context.step ? training[pass] : evaluation, x.data,
                             filter, y.data, context.stream.workspace, context.stream.handle);
  }

  dt_status run_with_weights(const Context &context, conv_pass pass, Array x, Array y) const {
    void *weights = context.plan.weights.operand.address(place.weights);
    if (packed[pass]) DT_TRY(copy_filter(context, packed[pass], packed_pitch, weights, place.pitch));
    return run(context, pass, x, packed[pass] ? packed[pass] : weights, y);
  }

  dt_status copy_filter(const Context &context, void *to, int to_pitch, const void *from,
                        int from_pitch) const {
    const size_t bytes = type_bytes(context.plan.type);
    CUDA_TRY(cudaMemcpy2DAsync(to, to_pitch * bytes, from, from_pitch * bytes, packed_pitch * bytes,
                               place.rows, cudaMemcpyDeviceToDevice, context.stream.handle));
    return DT_OK;
  }

  int index;
  WeightLayout place;
  bool takes[CONV_PASSES] = {};
  const cudnn_engine *training[CONV_PASSES] = {}, *evaluation = nullptr;
  int packed_pitch;               /* a small group's row of weights is padded, and cuDNN's filter is not */
  void *packed[CONV_PASSES] = {}; /* the filter, where those differ */
  Array dw = {};
  float *bias_scratch = nullptr;
};

} // namespace

std::unique_ptr<Layer> make_cudnn_conv(Plan &plan, int stage, LayerMaker *make_own, bool own_is_implicit) {
  const ::stage &s = plan.stages[stage];
  if (stage_is_causal(&s)) return nullptr; /* a conv_problem pads both sides alike */
  /* Padding would join the last group, a thin layer's taps lack it, and the last stage's output is fp32. */
  const WeightLayout &place = plan.places[stage];
  if (place.channel_pitch * s.groups != padded_channels(s.in) ||
      (s.groups > 1 && place.rows != s.out.channels) || stage == plan.spec.stage_count - 1)
    return nullptr;

  auto layer = std::make_unique<CudnnConv>(plan, stage);
  const bool runs[] = {true, plan.needs_dgrad(stage), plan.trains(stage)};
  bool takes_any = false, takes_all = true;
  for (conv_pass pass : {CONV_FPROP, CONV_DGRAD, CONV_WGRAD}) {
    const bool takes =
        runs[pass] && cudnn_is_faster(plan.spec, s, pass, own_is_implicit) && layer->take(plan, pass);
    takes_any |= takes, takes_all &= takes || !runs[pass];
  }
  if (!takes_any) return nullptr;
  if (!takes_all) layer->own = make_own(plan, stage);
  return layer;
}
