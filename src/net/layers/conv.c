/* torch.nn.Conv2d. */
#include "src/net/kind.h"

static dt_status read_maps(layer *l, char *text) {
  l->window.stride_y = l->window.stride_x = 1;
  return layer_read_width(l, text);
}

static dt_status read_k(layer *l, char *text) {
  return layer_read_pair(text, "k", 1, &l->window.height, &l->window.width);
}

static dt_status check(const layer *l) {
  return l->window.height > 0 ? DT_OK : LAYER_REFUSE("k is missing. Write it as %s.", l->kind->usage);
}

static void format(const layer *l, char text[LAYER_TEXT_BYTES]) {
  layer_append(text, ":%d", l->width);
  layer_append_pair(text, ",k=", l->window.height, l->window.width);
  layer_append_travel(text, &l->window, 1, 1);
  if (l->no_bias) layer_append(text, ",bias=false");
}

static dt_status output_shape(const net *n, layer *l) {
  (void)n;
  return layer_slide_window(l, l->width);
}

static dt_status declare_parameters(net *n, layer *l) {
  return net_declare_weight_and_bias(
      n, l, 4, (int64_t[]){l->width, l->in.channels, l->window.height, l->window.width});
}

static void lower(lowering *self, const layer *l) { lower_operation(self, l, STAGE_CONV); }

const layer_kind conv_kind = {
    .name = "conv",
    .usage = "conv:MAPS,k=K[,stride=S][,pad=P][,bias=false]",
    .help = "A convolution with MAPS output channels. The stride is 1 and the pad 0 unless given. K, S and P "
            "also take height by width, as 3x2.",
    .read_argument = read_maps,
    .options = {{"k", read_k},
                {"stride", layer_read_stride},
                {"pad", layer_read_pad},
                {"bias", layer_read_bias}},
    .check = check,
    .format = format,
    .output_shape = output_shape,
    .declare_parameters = declare_parameters,
    .lower = lower,
};
