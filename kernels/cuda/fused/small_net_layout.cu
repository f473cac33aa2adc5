/* Lays out the shared memory of small_net_kernel.cuh, and builds its index tables: im2col, worked out ahead
 * on the host. */
#include "kernels/cuda/fused/small_net_layout.cuh"

#include <algorithm>
#include <cstring>
#include <functional>
#include <utility>

namespace {

using Offsets = std::function<int(int)>;

/* An operand of a TableGemm: value (i, k) lies at outer(i) + inner(k). */
struct Operand {
  Offsets outer, inner;
};

/* Planes, as the host sees them. */
struct PlaneShape {
  int first, plane, line;
};

class Builder {
public:
  /* Whatever is not a table starts at `constant_words`. */
  Builder(const Plan &plan, int constant_words) : plan(plan), words(constant_words) {
    const int count = plan.spec.stage_count;
    std::vector<SmallStage> stages(count);
    SmallNet &net = layout.net;
    layout.constants.resize(round_up<size_t>(count * sizeof(SmallStage) / sizeof(int), VEC));
    net.stages = count;
    net.loss = plan.loss;
    net.precise = plan.type != DT_BF16;
    net.targets = reserve(plan.loss.outputs);
    net.input = describe(plan.training.input, 0);
    place_parameters();

    for (int i = 0; i < count; i++) add_stage(i, i > 0 ? stages[i - 1].out : net.input, stages[i]);
    for (SmallStage &s : stages) { /* the sums of one stage at a time share the memory's end */
      s.forward.sums = s.wgrad.sums = words;
      s.dgrad.sums = words + sum_words(s.wgrad);
      net.words = std::max({net.words, words + sum_words(s.forward), s.dgrad.sums + sum_words(s.dgrad)});
    }
    std::memcpy(layout.constants.data(), stages.data(), count * sizeof(SmallStage));
    net.constant_words = int(layout.constants.size());
  }

  SmallLayout layout = {};

private:
  const Plan &plan;
  int words;
  std::vector<int> weights; /* of each stage */

  int reserve(int count) { return std::exchange(words, words + round_up<int>(count, VEC)); }

  /* Adds the table of entry(0) .. entry(count - 1). */
  template <class Entry>
  int table(int count, Entry entry) {
    using Value = decltype(entry(0));
    const size_t start = layout.constants.size(), each = sizeof(Value) / sizeof(int);
    layout.constants.resize(round_up<size_t>(start + count * each, VEC));
    for (int i = 0; i < count; i++) {
      const Value value = entry(i);
      std::memcpy(&layout.constants[start + i * each], &value, sizeof value);
    }
    return int(start);
  }

  static SmallTensor describe(const Tensor &t, int values) {
    return {values, t.pitch() / VEC, t.channels, t.channel_pitch / VEC};
  }

  /* ---- Parameters: each row of weights is followed by its bias, and padded so that eight rows start in
   * different banks. ---- */

  static int row_words(const WeightLayout &place) { return place.pitch + 4; }

  void place_parameters() {
    const int nowhere = reserve(VEC); /* for the gaps between stages */
    for (const WeightLayout &place : plan.places) weights.push_back(reserve(place.rows * row_words(place)));
    layout.net.to_gradient = words - nowhere;
    reserve(layout.net.to_gradient);

    layout.net.parameter_map = table(int(plan.layout.floats / VEC), [&](int vec) {
      for (int i = 0; i < plan.spec.stage_count; i++) {
        const WeightLayout &place = plan.places[i];
        const int at = vec * VEC - int(place.weights), bias = vec * VEC - int(place.biases);
        if (at < 0 || bias >= place.rows) continue;
        if (bias >= 0) return int2{weights[i] + bias * row_words(place) + place.pitch, row_words(place)};
        return int2{weights[i] + at / place.pitch * row_words(place) + at % place.pitch, 1};
      }
      return int2{nowhere, 1};
    });
  }

  /* ---- Stages ---- */

  void add_stage(int index, SmallTensor &in, SmallStage &small) {
    const stage &s = plan.stages[index];
    const Tensor &out = plan.training.y[index];
    const step_args any_step = {}; /* asks for training's dropout */
    small.out = describe(out, reserve(out.pitch() + out.channel_pitch));
    small.kind = s.kind;
    small.weighted = stage_has_weights(&s);
    small.function = s.activation;
    small.dropout = dropout_for(s.dropout, plan.spec.seed, &any_step);
    small.dropout.draws.step = nullptr;
    if (s.kind == STAGE_CONV)
      add_conv(index, in, small);
    else if (s.kind == STAGE_DENSE)
      add_dense(index, in, small);
    else
      add_pool(s, small);
  }

  /* `each(pixel)` lists a pixel's links. Short lists are filled up with `spare`, or else with their first. */
  template <class Each>
  Links links(int pixels, int spare, Each each) {
    std::vector<std::vector<int>> lists;
    int count = 1;
    for (int pixel = 0; pixel < pixels; pixel++) {
      lists.push_back(each(pixel));
      count = std::max(count, int(lists.back().size()));
    }
    for (auto &list : lists) list.resize(count, spare >= 0 ? spare << 8 : int(list[0]));
    return {table(pixels * count, [&](int i) { return lists[i / count][i % count]; }), count};
  }

  void add_pool(const stage &s, SmallStage &small) {
    const WindowGeometry geometry(s);
    const int inputs = s.in.height * s.in.width, outputs = s.out.height * s.out.width;
    auto over = [](Span ys, Span xs, int width, auto tap) {
      std::vector<int> list;
      for (int y = ys.first; y < ys.end; y++)
        for (int x = xs.first; x < xs.end; x++) list.push_back((y * width + x) << 8 | tap(Point{y, x}));
      return list;
    };
    small.cells = links(outputs, s.kind == STAGE_MAXPOOL ? -1 : inputs, [&](int pixel) {
      const Point at = {pixel / s.out.width, pixel % s.out.width};
      return over(geometry.y.cells(at.y), geometry.x.cells(at.x), s.in.width,
                  [&](Point cell) { return geometry.tap(at, cell); });
    });
    small.windows = links(inputs, outputs, [&](int pixel) {
      const Point at = {pixel / s.in.width, pixel % s.in.width};
      return over(geometry.y.windows(at.y), geometry.x.windows(at.x), s.out.width,
                  [&](Point output) { return geometry.tap(output, at); });
    });
    small.share = pool_share(s);
    small.pool_tag = pool_draws(s, plan.spec.seed, nullptr).tag;
    small.choices = reserve((small.out.vecs + small.out.pixel_vecs.value) * sizeof(Choices<8>) / sizeof(int));
  }

  static int sum_words(const TableGemm &gemm) { return gemm.splits * gemm.m * gemm.n; }

  /* b's value (n, k) lies at b(k) + n * n_step. k is split until every warp has a task, while each keeps four
   * steps. */
  TableGemm gemm(int m, int n, int k, const Operand &a, const Offsets &b, int n_step) {
    const int BYTES = sizeof(float), tiles_down = divide_up<int>(m, TableGemm::TILE_ROWS);
    const int tiles = tiles_down * (n / VEC), steps = divide_up<int>(k, VEC);
    layout.tile_steps += size_t(tiles) * steps;
    const int rows = table(tiles_down * TableGemm::TILE_ROWS, [&](int i) {
      return BYTES * a.outer(std::min(i / 32 * 32 + i % 32 / 4 + i % 4 * 8, m - 1));
    });
    /* Past k, whichever operand spans less memory reads zeros. */
    const int2 nothing = n_step == 1 ? int2{a.inner(0), reserve(n)} : int2{reserve(a.outer(m - 1) + 1), b(0)};
    const int terms = table(steps * VEC, [&](int i) {
      const int at = i / VEC * VEC + i % VEC / 2 + i % 2 * 4;
      const int2 term = at < k ? int2{a.inner(at), b(at)} : nothing;
      return int2{BYTES * term.x, BYTES * term.y};
    });
    const int splits = std::max(std::min(SMALL_NET_WARPS / tiles, steps / 4), 1);
    return {rows, terms, BYTES * n_step, m, n, steps, 0, splits, tiles, n / VEC};
  }

  /* Forward and wgrad, for `pixels` windows of `count` values. Value k meets
   * the weights' column(k). */
  void add_weighted(int index, SmallStage &small, int pixels, int count, const Operand &windows,
                    const Offsets &column) {
    const WeightLayout &place = plan.places[index];
    const int ones = table(windows.outer(pixels - 1) + 1, [](int) { return 1.f; });
    auto value = [&](int k) { return k < count ? windows.inner(k) : ones; };
    auto weight = [&](int k) { return weights[index] + (k < count ? column(k) : place.pitch); };
    auto dy_of = [&](int pixel) { return small.out.values + pixel * place.rows; };
    small.pitch = row_words(place);
    small.forward = gemm(pixels, place.rows, count + 1, {windows.outer, value}, weight, small.pitch);
    small.wgrad = gemm(count + 1, place.rows, pixels, {value, windows.outer}, dy_of, 1);
    small.gradients = table(count + 1, [&](int k) { return weight(k) + layout.net.to_gradient; });
  }

  void add_dense(int index, const SmallTensor &in, SmallStage &small) {
    const int inputs = in.vecs * VEC;
    auto only_row = [](int) { return 0; };
    add_weighted(index, small, 1, inputs, {only_row, [&](int k) { return in.values + k; }},
                 [](int k) { return k; });
    small.dgrad = gemm(
        1, inputs, small.out.channels, {only_row, [&](int k) { return small.out.values + k; }},
        [&](int k) { return weights[index] + k * small.pitch; }, 1);
  }

  /* Planes of `extent` for an image whose pixel (0, 0) lies at `corner`, and the others `step` apart. A
   * lane's k is its channel, so four planes in a row start in different banks. */
  PlaneShape add_planes(Planes &planes, shape image, Point extent, Point corner, Point step) {
    const int plane = round_up(extent.y * extent.x, 16) + VEC, first = reserve(image.channels * plane);
    planes.plane = plane;
    planes.places = table(image.height * image.width, [&](int pixel) {
      return first + (corner.y + pixel / image.width * step.y) * extent.x + corner.x +
             pixel % image.width * step.x;
    });
    return {first, plane, extent.x};
  }

  void add_conv(int index, SmallTensor &in, SmallStage &small) {
    const stage &s = plan.stages[index];
    const window &w = s.window;
    const int channels = s.in.channels;
    const PlaneShape image =
        add_planes(in.value_planes, s.in, {s.in.height + 2 * w.pad_y, s.in.width + 2 * w.pad_x},
                   {w.pad_y, w.pad_x}, {1, 1});
    auto corner = [&](int pixel) {
      return pixel / s.out.width * w.stride_y * image.line + pixel % s.out.width * w.stride_x;
    };
    auto cell = [&](int k) {
      const int tap = k / channels;
      return image.first + k % channels * image.plane + tap / w.width * image.line + tap % w.width;
    };
    add_weighted(index, small, s.out.height * s.out.width, stage_fan_in(&s), {corner, cell},
                 [&](int k) { return k / channels * plan.places[index].channel_pitch + k % channels; });
    if (index > 0) add_conv_dgrad(index, small);
  }

  /* A transposed convolution: dy is dilated by the stride, and dgrad is then a convolution with the filter
   * flipped. */
  void add_conv_dgrad(int index, SmallStage &small) {
    const stage &s = plan.stages[index];
    const window &w = s.window;
    const int channels = s.out.channels, tap_pitch = plan.places[index].channel_pitch;
    const Point border = {std::max(w.height - 1, w.pad_y), std::max(w.width - 1, w.pad_x)};
    const PlaneShape dy = add_planes(small.out.dy_planes, s.out,
                                     {s.in.height + w.pad_y + border.y, s.in.width + w.pad_x + border.x},
                                     {border.y - w.pad_y, border.x - w.pad_x}, {w.stride_y, w.stride_x});
    auto corner = [&](int pixel) {
      return (pixel / s.in.width + border.y) * dy.line + pixel % s.in.width + border.x;
    };
    auto cell = [&](int k) {
      const int tap = k / channels;
      return dy.first + k % channels * dy.plane - tap / w.width * dy.line - tap % w.width;
    };
    auto weight = [&](int k) {
      return weights[index] + k % channels * small.pitch + k / channels * tap_pitch;
    };
    small.dgrad =
        gemm(s.in.height * s.in.width, tap_pitch, channels * w.height * w.width, {corner, cell}, weight, 1);
  }
};

} // namespace

/* Tables hold offsets into what follows them, so a first pass learns where they end. */
SmallLayout small_net_lay_out(const Plan &plan) {
  return Builder(plan, Builder(plan, 0).layout.net.constant_words).layout;
}
