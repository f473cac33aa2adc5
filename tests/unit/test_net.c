#include "src/net/net.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static const shape digit = {1, 28, 28}, flat = {20, 1, 1};

static dt_status make(const char *text, shape input, net *n) {
  DT_TRY(net_parse(text, n));
  return net_infer_shapes(n, input);
}

static void assert_refused(const char *text, shape input, const char *cause) {
  net n;
  if (make(text, input, &n) != DT_BAD_INPUT) fail_msg("%s was taken", text);
  if (!strstr(error_message(), cause)) fail_msg("\"%s\" is not in: %s", cause, error_message());
}

static void test_nets_print_in_their_shortest_spelling(void **state) {
  (void)state;
  net n;
  char text[NET_TEXT_BYTES];
  assert_int_equal(
      net_parse(" dropout:.10,scale=test\tconv:6,pad=1x0,k=3x2,stride=1 ReLU maxpool:3,stride=2,pad=1 "
                "avgpool:2,stride=2 stochpool:2x3\u00A0flatten  dense:10 ",
                &n),
      DT_OK);
  net_format(&n, text);
  assert_string_equal(text,
                      "dropout:0.1,scale=test conv:6,k=3x2,pad=1x0 relu maxpool:3,stride=2,pad=1 avgpool:2 "
                      "stochpool:2x3 flatten dense:10");
  assert_int_equal(net_parse("dense:3 leakyrelu leakyrelu:1e-2 LeakyReLU:.2", &n), DT_OK);
  net_format(&n, text);
  assert_string_equal(text, "dense:3 leakyrelu leakyrelu leakyrelu:0.2");
  assert_int_equal(net_parse("conv:4,groups=2,dilation=2x1,k=3 conv:4,k=1,groups=1,dilation=1 BatchNorm "
                             "lrn:5,k=2,beta=.75,alpha=1e-3 maxpool:Global layernorm scale:.125",
                             &n),
                   DT_OK);
  net_format(&n, text);
  assert_string_equal(text, "conv:4,k=3,dilation=2x1,groups=2 conv:4,k=1 batchnorm lrn:5,alpha=0.001,k=2 "
                            "maxpool:global layernorm scale:0.125");
}

static void test_shapes_and_parameters(void **state) {
  (void)state;
  net n;
  char text[SHAPE_TEXT_BYTES];
  assert_int_equal(
      make("conv:6,k=5 sigmoid avgpool:2 conv:12,k=5 sigmoid avgpool:2 flatten dense:10 sigmoid", digit, &n),
      DT_OK);
  assert_string_equal(shape_format(n.layers[5].out, text), "12x4x4");
  assert_true(n.parameters == 156 + 1812 + 1930 && n.table[4].offset == 156 + 1812 && n.outputs == 10);
  assert_true(net_ends_in_sigmoid(&n));
  assert_int_equal(make("conv:4,k=3x2,stride=2x3,pad=1x0", (shape){3, 10, 17}, &n), DT_OK);
  assert_string_equal(shape_format(n.layers[0].out, text), "4x5x6");
  assert_int_equal(make("conv:4,k=28 conv:2,k=1", digit, &n), DT_OK);
}

static void test_bad_nets_name_their_cause(void **state) {
  (void)state;
  assert_refused("", flat, "nothing to train");
  assert_refused("relu", flat, "nothing to train");
  assert_refused("dense:3 sigmod", flat,
                 "layer 1, \"sigmod\": there is no such layer. Did you mean sigmoid?");
  assert_refused("dense:3 softmax", flat, "loss=xent");
  assert_refused("dense", flat, "dense:N");
  assert_refused("dense:3, relu", flat, "spaces alone");
  assert_refused("dense:3 relu:2", flat, "write it as relu");
  assert_refused("dense:0", flat, "from 1");
  assert_refused("dense:3 dropout:1", flat, "below 1");
  assert_refused("dense:3 dropout:0,5", flat, "decimal comma");
  assert_refused("dense:3 leakyrelu:0,2", flat, "decimal comma");
  assert_refused("dense:3 leakyrelu:-1", flat, "from 0");
  assert_refused("conv:3", digit, "k is missing");
  assert_refused("conv:3,k=3,stride=0", digit, "stride must");
  assert_refused("maxpool:2,pad=2 dense:1", digit, "half its window");
  assert_refused("conv:3,k=3,pad=1", flat, "needs an image");
  assert_refused("conv:6,k=3,groups=4", digit, "6 maps do not divide into 4 groups");
  assert_refused("conv:6,k=3 conv:8,k=3,groups=4", digit, "6 input channels do not divide into 4 groups");
  assert_refused("conv:6,k=3,groups=0", digit, "groups must");
  assert_refused("conv:6,k=3,dilation=0", digit, "dilation must");
  assert_refused("conv:6,k=3,dilation=14x1", digit, "29x3 dilated window is larger than its 28x28 input");
  assert_refused("avgpool:global,stride=2 dense:1", digit, "takes no stride or pad");
  assert_refused("avgpool:globl dense:1", digit, "unless it is global");
  assert_refused("maxpool:global dense:1", flat, "needs an image");
  assert_refused("batchnorm:64", flat, "write it as batchnorm");
  assert_refused("batchnorm2d", flat, "Did you mean batchnorm?");
  assert_refused("layernorm dense:1", digit, "of a single one nothing would be left");
  assert_refused("dense:3 lrn", flat, "lrn:SIZE");
  assert_refused("dense:3 lrn:5,k=0", flat, "k must be a number from");
  assert_refused("dense:3 lrn:5,alpha=-1", flat, "alpha must be a number from 0");
  assert_refused("dense:3 scale:0", flat, "other than 0");
  assert_refused("dense:3 scale:1e60", flat, "a float's range");
  assert_refused("dense:3 scale:1,5", flat, "decimal comma");
  assert_refused("flatten conv:3,k=1", digit, "needs an image");
  assert_refused("conv:6,k=5 maxpool:8 conv:2,k=5", digit,
                 "input 1x28x28 -> conv:6,k=5 6x24x24 -> maxpool:8 6x3x3");
}

/* The counts of parameters are torchvision's. */
static void assert_bottleneck_net(const int blocks[4], int width, int groups, size_t trained) {
  static char text[NET_TEXT_BYTES];
  static net n;
  char *end = stpcpy(text, "conv:64,k=7,stride=2,pad=3,bias=false batchnorm relu maxpool:3,stride=2,pad=1 ");
  for (int level = 0; level < 4; level++)
    for (int block = 0; block < blocks[level]; block++) {
      int stride = level > 0 && block == 0 ? 2 : 1;
      end += sprintf(
          end,
          "residual( conv:%d,k=1,bias=false batchnorm relu conv:%d,k=3,stride=%d,pad=1,groups=%d,bias=false "
          "batchnorm relu conv:%d,k=1,bias=false batchnorm ",
          width << level, width << level, stride, groups, 256 << level);
      if (block == 0)
        end += sprintf(end, "| conv:%d,k=1,stride=%d,bias=false batchnorm ", 256 << level, stride);
      end = stpcpy(end, ") relu ");
    }
  stpcpy(end, "avgpool:global dense:1000");
  assert_int_equal(make(text, (shape){3, 224, 224}, &n), DT_OK);
  size_t count = 0;
  for (int i = 0; i < n.table_count; i++) count += parameter_is_trained(&n.table[i]) ? n.table[i].count : 0;
  assert_int_equal(count, trained);
}

static void test_resnet152_and_resnext101(void **state) {
  (void)state;
  assert_bottleneck_net((int[]){3, 8, 36, 3}, 64, 1, 60192808);
  assert_bottleneck_net((int[]){3, 4, 23, 3}, 256, 32, 88791336);
}

/* A batchnorm that starts a shortcut, or follows a whole residual, does not read the layer before it. */
static void test_folding(void **state) {
  (void)state;
  static net n, folded;
  static float values[1000];
  char text[NET_TEXT_BYTES];
  float *folded_values;
  assert_int_equal(
      make("batchnorm dense:2,bias=false batchnorm batchnorm residual( dense:2 batchnorm dense:2 | batchnorm "
           "dense:2 ) batchnorm dense:2 relu batchnorm",
           flat, &n),
      DT_OK);
  net_initialize(&n, 1, 1, 0, values);
  assert_int_equal(net_fold(&n, values, &folded, &folded_values), DT_OK);
  net_format(&folded, text);
  assert_string_equal(text,
                      "batchnorm dense:2 batchnorm residual( dense:2 dense:2 | batchnorm dense:2 ) batchnorm "
                      "dense:2 relu batchnorm");
  free(folded_values);
}

/* An upconv's maps are its weights' second dimension. */
static void test_folding_an_upconv(void **state) {
  (void)state;
  static net n, folded;
  /* The weights [2][2][1][2], and the batchnorm's four tensors, which make gains of 2 and 3. */
  const float values[] = {1, 2, 3, 4, 5, 6, 7, 8, 4, 3, 10, 20, 1, 2, 4, 1};
  const float want[] = {2, 4, 9, 12, 10, 12, 21, 24, 8, 14};
  float *got;
  assert_int_equal(make("upconv:2,k=1x2,bias=false batchnorm", (shape){2, 3, 3}, &n), DT_OK);
  assert_int_equal(net_fold(&n, values, &folded, &got), DT_OK);
  assert_int_equal(folded.parameters, 10);
  for (int i = 0; i < 10; i++) assert_float_equal(got[i], want[i], 1e-3);
  free(got);
}

static void test_sequences(void **state) {
  (void)state;
  static net n;
  static char text[NET_TEXT_BYTES];
  const char *unet =
      "conv:4,k=2x3,stride=1x2,pad=1,causal gru:10 unflatten:2 upconv:1,k=1x3,stride=1x2,pad=0x1";
  assert_int_equal(net_parse(unet, &n), DT_OK);
  assert_int_equal(net_infer_sequence(&n, 7, 9), DT_OK);
  net_format(&n, text);
  assert_string_equal(text, unet);
  assert_string_equal(shape_format(n.layers[0].out, text), "4x7x5");
  assert_string_equal(shape_format(n.layers[2].out, text), "2x7x5");
  assert_true(n.outputs == 9 && n.parameters == 28 + 30 * (20 + 10 + 2) + 7 && net_is_causal(&n));

  const char *refused[][2] = {{"conv:4,k=3", "every frame needs an output"},
                              {"conv:4,k=2,stride=2,causal", "every frame needs an output"},
                              {"upconv:4,k=2", "every frame needs an output"},
                              {"upconv:4,k=1,pad=0x5", "leaves nothing"},
                              {"maxpool:global dense:1", "one frame at a time"},
                              {"dense:7 unflatten:2", "7 values do not divide into 2 maps"}};
  for (size_t i = 0; i < sizeof refused / sizeof *refused; i++) {
    assert_int_equal(net_parse(refused[i][0], &n), DT_OK);
    assert_int_equal(net_infer_sequence(&n, 7, 9), DT_BAD_INPUT);
    assert_non_null(strstr(error_message(), refused[i][1]));
  }
  assert_refused("gru:4", flat, "set frames");
  assert_refused("dense:4 unflatten:2", flat, "set frames");
  assert_refused("conv:4,k=3,causal", digit, "set frames");
  assert_refused("conv:4,k=3,causal=true", digit, "[,causal]");
}

static void test_limits(void **state) {
  (void)state;
  assert_refused("dense:99999999999999999999", flat, "limit of 1048576");
  assert_refused("dense:1000000 dense:1000000", flat, "limit of 2000000000 parameters");
  assert_refused("conv:1000000,k=1,pad=4096", digit, "limit of 67108864");
  assert_refused("dense:1", (shape){1 << 30, 1 << 30, 4}, "too large");

  char text[8 * (NET_MAX_LAYERS + 1) + 1], *end = text;
  for (int i = 0; i < NET_MAX_LAYERS; i++) end = stpcpy(end, "dense:1 ");
  net n;
  assert_int_equal(make(text, flat, &n), DT_OK);
  stpcpy(end, "dense:1");
  assert_refused(text, flat, "limit of 1024");
}

/* `expected` has "operation input>output" for each stage, then +activation, then its inputs unless it reads
 * the stage before, then ~ and its dropout's layer. */
static void assert_lowered(const char *text, shape input, const char *expected) {
  static const char *const operations[] = {
      [STAGE_DENSE] = "dense",     [STAGE_CONV] = "conv", [STAGE_AVGPOOL] = "avg", [STAGE_MAXPOOL] = "max",
      [STAGE_STOCHPOOL] = "stoch", [STAGE_COPY] = "copy", [STAGE_ADD] = "add"};
  static const char *const activations[] = {"", "+sigmoid", "+tanh", "+relu"};
  net n;
  net_stages lowered;
  assert_int_equal(make(text, input, &n), DT_OK);
  net_lower(&n, &lowered);
  char found[1024], *end = found, in[SHAPE_TEXT_BYTES], out[SHAPE_TEXT_BYTES];
  end = stpcpy(end, lowered.input_dropout.threshold ? "~" : "");
  for (const stage *s = lowered.stages; s < lowered.stages + lowered.count; s++) {
    end += sprintf(end, "[%s %s>%s%s", operations[s->kind], shape_format(s->in, in),
                   shape_format(s->out, out), activations[s->activation.kind]);
    for (int k = 0; k < s->input_count; k++)
      if (s->input_count > 1 || s->inputs[k] != s - lowered.stages - 1)
        end += sprintf(end, " <%d", s->inputs[k]);
    end += s->dropout.threshold ? sprintf(end, "~%d]", s->dropout.layer) : sprintf(end, "]");
  }
  assert_string_equal(found, expected);
}

static void test_lowering(void **state) {
  (void)state;
  assert_lowered("flatten dropout:0.1 dense:5 relu dropout:0.2 dense:2", digit,
                 "~[dense 784>5+relu~4][dense 5>2]");
  assert_lowered("conv:2,k=5 maxpool:2 tanh flatten dropout:0.5 dense:3", digit,
                 "[conv 1x28x28>2x24x24][max 2x24x24>2x12x12+tanh~4][dense 2x12x12>3]");
  assert_lowered("tanh dense:5 dropout:0.5 relu sigmoid", flat,
                 "[copy 20>20+tanh][dense 20>5~2][copy 5>5+relu][copy 5>5+sigmoid]");
  assert_lowered("dropout:0.1 dropout:0.1 dense:5 dropout:0 relu dropout:0.5", flat,
                 "~[copy 20>20~1][dense 20>5+relu~5][copy 5>5]");
  assert_lowered("conv:2,k=27 sigmoid", digit, "[conv 1x28x28>2x2x2][copy 2x2x2>8+sigmoid]");
}

static void test_residuals(void **state) {
  (void)state;
  net n;
  char text[NET_TEXT_BYTES], name[LAYER_NAME_BYTES];
  assert_int_equal(make("dense:4 residual(dense:3,bias=false residual (relu)|\ndense:3) tanh", flat, &n),
                   DT_OK);
  net_format(&n, text);
  assert_string_equal(text, "dense:4 residual( dense:3,bias=false residual( relu ) | dense:3 ) tanh");
  const char *names[] = {"0.weight", "0.bias", "1.body.0.weight", "1.shortcut.0.weight", "1.shortcut.0.bias"};
  assert_int_equal(n.table_count, 5);
  for (int i = 0; i < 5; i++) assert_string_equal(net_parameter_name(&n, &n.table[i], name), names[i]);
  assert_string_equal(net_layer_name(&n, 4, name), "1.body.1.body.0");
  assert_string_equal(net_layer_name(&n, 6, name), "2");

  /* An activation inside must not join the stage that the shortcut reads. */
  assert_lowered("dense:5 residual( relu dense:5 ) tanh", flat,
                 "[dense 20>5][copy 5>5+relu][dense 5>5][add 5>5+tanh <2 <0]");
  assert_lowered("residual( dropout:0.5 dense:2 | dense:2 )", flat,
                 "[copy 20>20~1][dense 20>2][dense 20>2 <-1][add 2>2 <1 <2]");
  assert_lowered("conv:2,k=27 flatten residual( dense:8 )", digit,
                 "[conv 1x28x28>2x2x2][copy 2x2x2>8][dense 8>8][add 8>8 <2 <1]");

  assert_refused("residual( dense:3 )", flat, "its body gives 3 and its input is 20");
  assert_refused("residual( dense:20", flat, "lacks its \")\"");
  assert_refused("residual( dense:20 | )", flat, "empty branch");
  assert_refused("residual dense:20", flat, "write it as residual(");
  assert_refused("dense:3( relu )", flat, "write it as dense:N");
  assert_refused("dense:3 )", flat, "belongs to none");
  assert_refused("dense:9 residual( relu conv:2,k=1 )", flat, "layer 1.body.1, conv:2,k=1, does not fit");
}

static void test_dropout_scales(void **state) {
  (void)state;
  net n;
  net_stages lowered;
  assert_int_equal(make("dropout:0.75 dense:2 dropout:0.25,scale=test dense:1", flat, &n), DT_OK);
  net_lower(&n, &lowered);
  dropout up = lowered.input_dropout, down = lowered.stages[0].dropout;
  assert_true(up.threshold == 49152 && up.train_scale == 4 && up.eval_scale == 1);
  assert_true(down.threshold == 16384 && down.train_scale == 1 && down.eval_scale == 0.75f);
}

static void assert_columns(const char *text, bool channels_last, const int32_t expected[6]) {
  net n;
  int32_t *columns;
  assert_int_equal(make(text, (shape){2, 1, 3}, &n), DT_OK);
  assert_int_equal(net_gather_columns(&n, channels_last, &columns), DT_OK);
  if (expected)
    assert_memory_equal(columns, expected, 6 * sizeof *columns);
  else
    assert_null(columns);
  free(columns);
}

static void test_gather_columns(void **state) {
  (void)state;
  assert_columns("conv:1,k=1", false, (int32_t[]){0, 3, 1, 4, 2, 5});
  assert_columns("conv:1,k=1", true, NULL);
  assert_columns("dense:1", false, NULL);
  assert_columns("dense:1", true, (int32_t[]){0, 2, 4, 1, 3, 5});
}

static void test_initial_weights(void **state) {
  (void)state;
  enum { WEIGHTS = 40 * 30 * 9 };
  static float first[WEIGHTS + 40], again[WEIGHTS + 40 + 41];
  net n;
  assert_int_equal(make("conv:40,k=3", (shape){30, 3, 3}, &n), DT_OK);
  net_initialize(&n, 7, 2, -0.5, first);
  double bound = 2 * sqrt(6.0 / (270 + 360)), sum = 0, squares = 0;
  for (int i = 0; i < WEIGHTS; i++) {
    assert_true(fabsf(first[i]) <= (float)bound);
    sum += first[i] / bound;
    squares += first[i] / bound * (first[i] / bound);
  }
  assert_true(fabs(sum / WEIGHTS) < 0.02 && fabs(squares / WEIGHTS - 1.0 / 3) < 0.01);
  assert_true(first[WEIGHTS] == -0.5f && first[WEIGHTS + 39] == -0.5f);

  /* Later layers do not move an earlier one's weights; the seed does. */
  assert_int_equal(make("conv:40,k=3 dense:1", (shape){30, 3, 3}, &n), DT_OK);
  net_initialize(&n, 7, 2, -0.5, again);
  assert_memory_equal(first, again, sizeof first);
  net_initialize(&n, 8, 2, -0.5, again);
  assert_true(first[0] != again[0]);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(test_nets_print_in_their_shortest_spelling),
      cmocka_unit_test(test_shapes_and_parameters),
      cmocka_unit_test(test_bad_nets_name_their_cause),
      cmocka_unit_test(test_resnet152_and_resnext101),
      cmocka_unit_test(test_folding),
      cmocka_unit_test(test_folding_an_upconv),
      cmocka_unit_test(test_sequences),
      cmocka_unit_test(test_limits),
      cmocka_unit_test(test_lowering),
      cmocka_unit_test(test_residuals),
      cmocka_unit_test(test_dropout_scales),
      cmocka_unit_test(test_gather_columns),
      cmocka_unit_test(test_initial_weights),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
