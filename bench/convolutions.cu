/* Times each pass of each convolution of a net, alone on the GPU, by dtrain's own kernels and by cuDNN's.
 * Both include the epilogue, and wgrad the update. It prints a Markdown table of microseconds.
 *
 *   convolutions NET CxHxW ROWS fp32|tf32|bf16 */
#include "bench/trial.cuh"
#include "kernels/cuda/plan.cuh"

#include <map>

enum { REPEATS = 10 };

/* A backend's executor is hidden behind its plan, so this one catches it as it is made. */
static const backend *cuda;
static Plan *executor;

static dt_status create_and_keep(backend_device *device, const plan_layout *layout, Plan **made) {
  const dt_status status = cuda->create(device, layout, &executor);
  *made = executor;
  return status;
}

static double microseconds(Layer &layer, dt_status (Layer::*pass)(const Context &), const Context &context) {
  const cudaStream_t stream = context.stream.handle;
  cudaGraph_t graph;
  cudaGraphExec_t repeats;
  cudaEvent_t started, ended;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  for (int i = 0; i < REPEATS; i++) check((layer.*pass)(context));
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiateWithFlags(&repeats, graph, 0));
  check(cudaEventCreate(&started)), check(cudaEventCreate(&ended));
  for (cudaEvent_t event : {started, ended})
    check(cudaGraphLaunch(repeats, stream)), check(cudaEventRecord(event, stream));
  float milliseconds;
  check(cudaEventSynchronize(ended));
  check(cudaEventElapsedTime(&milliseconds, started, ended));
  return 1e3 * milliseconds / REPEATS;
}

static std::string describe(const stage &s) {
  char text[SHAPE_TEXT_BYTES];
  auto number = [](const char *name, int value) { return value > 1 ? name + std::to_string(value) : ""; };
  return shape_format(s.in, text) + (" to " + std::to_string(s.out.channels)) +
         ", k=" + std::to_string(s.window.height) + number(", stride=", s.window.stride_y) +
         number(", groups=", s.groups);
}

int main(int argc, char **argv) {
  check(argc == 5, "usage: convolutions NET CxHxW ROWS PRECISION");
  static Trial trial(argv[1], argv[2], atoi(argv[3]), atoi(argv[3]), argv[4]);
  backend catching = *(cuda = trial.device->ops);
  catching.create = create_and_keep;
  trial.device->ops = &catching;

  std::map<int, std::array<std::string, 3>> cells; /* by stage and pass */
  for (cudnn_use use : {CUDNN_USE_NEVER, CUDNN_USE_ALWAYS}) {
    trial.spec.cudnn = use;
    backend_plan *plan = trial.make_plan();
    launch_record record;
    trial.launch(plan, 0, 1, 0.f); /* which leaves real values in every tensor */
    check(plan_collect(plan, &record));
    fprintf(stderr, "%s\n", plan_describe(plan));

    Plan &p = *executor;
    const Context context = {p,
                             p.training,
                             p.main,
                             p.training.input,
                             p.training.targets,
                             p.args->steps,
                             p.training.row_losses,
                             p.record->faults};
    for (int i = 0; i < p.spec.stage_count; i++) {
      const auto passes = {&Layer::forward, &Layer::dgrad, &Layer::wgrad};
      for (int k = 0; k < 3 && p.stages[i].kind == STAGE_CONV; k++)
        if (k != 1 || graph_passes_back(p.layout.links, &p.stages[i], 0))
          cells[i][k] += (use == CUDNN_USE_NEVER ? "" : " / ") +
                         std::to_string(std::lround(microseconds(*p.layers[i], passes.begin()[k], context)));
    }
    plan_destroy(plan);
  }

  printf("| %s, ours / cuDNN | fprop | dgrad | wgrad |\n| --- | --- | --- | --- |\n", trial.device->name);
  for (const auto &[index, row] : cells)
    printf("| %s | %s | %s | %s |\n", describe(trial.lowered.stages[index]).c_str(), row[0].c_str(),
           row[1].c_str(), row[2].c_str());
}
