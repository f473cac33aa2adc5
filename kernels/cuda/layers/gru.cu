/* The GRU's general path (gru.cuh): a block takes one row, and reads the weights from L2 for every frame. */
#include "kernels/cuda/layers/gru.cuh"

#include "kernels/cuda/core/cublas.cuh"
#include "kernels/cuda/layers/layers.cuh"
#include "kernels/cuda/ops/bias.cuh"

enum { THREADS = 1024, WARPS = THREADS / 32 };

static __device__ Vec8 load_weights(const GruTensors &g, int line, int column) {
  return g.weights.operand.load(g.place.weights + size_t(line) * g.place.pitch + column);
}

static __global__ void __launch_bounds__(THREADS) gru_forward_kernel(GruTensors g) {
  await_previous_kernel();
  const int row = blockIdx.x, lane = threadIdx.x % 32, units = g.units;
  float *h = g.state + size_t(row) * g.place.pitch, *a = g.sums + size_t(row) * g.place.rows;
  for (int j = threadIdx.x; j < units; j += THREADS) h[j] = g.first_state(row, j);
  for (int t = 0; t < g.x.pixels; t++) {
    __syncthreads();
    for (int j = threadIdx.x / 32; j < units; j += WARPS) { /* a = h w', a warp for each unit */
      float sums[GRU_GATES] = {};
      for (int k = lane * VEC; k < g.place.pitch; k += 32 * VEC) {
        const Vec8 state = Array{h, DT_F32}.load(k);
#pragma unroll
        for (int gate = 0; gate < GRU_GATES; gate++) {
          const Vec8 w = load_weights(g, gate * units + j, k);
#pragma unroll
          for (int i = 0; i < VEC; i++) sums[gate] += w[i] * state[i];
        }
      }
#pragma unroll
      for (int gate = 0; gate < GRU_GATES; gate++)
        if (const float sum = warp_sum(sums[gate]); lane == 0) a[gate * units + j] = sum;
    }
    __syncthreads();
    for (int j = threadIdx.x; j < units; j += THREADS) {
      auto x_at = [&](int gate) { return g.x.load_one(g.x.index({row, t, gate * units + j})); };
      auto a_at = [&](int gate) {
        return a[gate * units + j] + g.weights.load_one(g.place.biases + gate * units + j);
      };
      const gru_gates gates = gru_open({x_at(GRU_RESET), x_at(GRU_UPDATE), x_at(GRU_NEW)},
                                       {a_at(GRU_RESET), a_at(GRU_UPDATE), a_at(GRU_NEW)});
      if (g.gates) {
        *g.gates_at(row, t, j) = {gates.r, gates.u, gates.n, gates.a_n};
        g.h.store_one(g.h.index({row, t, j}), h[j]);
      }
      h[j] = gru_next_state(gates, h[j]);
      g.out.store_one(g.out.index({row, t, j}), h[j]);
    }
  }
}

/* `state` holds the gradient that comes from the later frames. */
static __global__ void __launch_bounds__(THREADS) gru_backward_kernel(GruTensors g) {
  await_previous_kernel();
  const int row = blockIdx.x, lane = threadIdx.x % 32, units = g.units;
  float *later = g.state + size_t(row) * g.place.pitch, *da = g.sums + size_t(row) * g.place.rows;
  for (int j = threadIdx.x; j < units; j += THREADS) later[j] = 0.f;
  for (int t = g.x.pixels - 1; t >= 0; t--) {
    __syncthreads();
    for (int j = threadIdx.x; j < units; j += THREADS) {
      const float4 kept = *g.gates_at(row, t, j);
      const gru_gates gates = {kept.x, kept.y, kept.z, kept.w};
      const float dh = later[j] + g.out.load_one(g.out.index({row, t, j}));
      const gru_triple d = gru_backward(gates, g.h.load_one(g.h.index({row, t, j})), dh);
      auto store = [&](int gate, float at_x, float at_a) {
        const size_t at = g.x.index({row, t, gate * units + j});
        g.x.store_one(at, at_x), g.da.store_one(at, at_a), da[gate * units + j] = at_a;
      };
      store(GRU_RESET, d.reset, d.reset);
      store(GRU_UPDATE, d.update, d.update);
      store(GRU_NEW, d.fresh, d.fresh * gates.r);
      later[j] = gates.u * dh;
    }
    __syncthreads();
    for (int k = threadIdx.x / 32 * VEC; k < units;
         k += WARPS * VEC) { /* later += da w, a warp for each Vec8 */
      Vec8 sums = {};
#pragma unroll 4
      for (int line = lane; line < GRU_GATES * units; line += 32) {
        const Vec8 w = load_weights(g, line, k);
#pragma unroll
        for (int i = 0; i < VEC; i++) sums[i] += da[line] * w[i];
      }
#pragma unroll
      for (int i = 0; i < VEC; i++)
        if (const float sum = warp_sum(sums[i]); lane == i && k + i < units) later[k + i] += sum;
    }
  }
}

dt_status Gru::run_forward(const Stream &stream, const GruTensors &tensors) const {
  return launch(stream, {unsigned(tensors.x.rows), THREADS}, gru_forward_kernel, tensors);
}

dt_status Gru::run_backward(const Stream &stream, const GruTensors &tensors) const {
  return launch(stream, {unsigned(tensors.x.rows), THREADS}, gru_backward_kernel, tensors);
}

Gru::Gru(Plan &plan, int index) : stage(index) {
  const ::stage &s = plan.stages[index];
  own.place = plan.places[index];
  own.units = s.out.channels;
  own.state = plan.allocate<float>(size_t(plan.max_rows()) * own.place.pitch);
  own.sums = plan.allocate<float>(size_t(plan.max_rows()) * own.place.rows);
  if (!plan.needs_dgrad(index)) return;
  own.h = shaped(s.out, plan.spec.rows, plan.type), own.da = shaped(s.in, plan.spec.rows, plan.type);
  for (Tensor *tensor : {&own.h, &own.da})
    tensor->data = plan.allocate_bytes(tensor->size() * type_bytes(plan.type));
  own.gates = plan.allocate<float4>(size_t(plan.training.frames) * own.units);
  bias_scratch = plan.allocate<float>(bias_scratch_floats(own.da));
}

GruTensors Gru::with(const Context &context, const Tensor &x, const Tensor &out) const {
  GruTensors tensors = own;
  tensors.weights = context.plan.weights, tensors.x = x, tensors.out = out;
  if (!context.step) tensors.gates = nullptr;
  if (context.plan.spec.carries) tensors.carries = context.plan.args;
  return tensors;
}

dt_status Gru::forward(const Context &context) {
  const ForwardEpilogue epilogue = context.forward_epilogue(stage);
  DT_TRY(run_forward(context.stream, with(context, context.x(stage), epilogue.out)));
  return finish(context.stream, epilogue);
}

dt_status Gru::dgrad(const Context &context) {
  const BackwardEpilogue epilogue = context.dgrad_epilogue(stage);
  DT_TRY(run_backward(context.stream, with(context, epilogue.out, context.dy(stage))));
  return finish(context.stream, epilogue);
}

/* The dense stage before it learns whenever it does, so dgrad has run, and left da. */
dt_status Gru::wgrad(const Context &context) {
  const WeightLayout &place = own.place;
  const UpdateEpilogue epilogue = context.wgrad_epilogue(stage);
  const Array dw = {context.plan.gradients, DT_F32};
  const Gemm gemm = {
      place.rows, place.pitch, context.pass.frames, {own.da, place.rows, true}, {own.h, place.pitch}};
  DT_TRY(bias_gradient(context.stream, own.da, bias_scratch, epilogue));
  DT_TRY(
      cublas_gemm(context.stream, context.plan.spec.precision, gemm, {dw.from(place.weights), place.pitch}));
  if (epilogue.deferred.data == dw.data) return DT_OK;
  return update_matrix(context.stream, dw, place, epilogue);
}

std::unique_ptr<Layer> make_gru(Plan &plan, int stage) { return std::make_unique<Gru>(plan, stage); }
