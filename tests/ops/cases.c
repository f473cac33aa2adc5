/* The nets that the harness runs, and the ways it trains them. To test a fast path, add a case whose shapes
 * reach it, and name the path in `words`. Smooth nets are held to the tightest tolerance: where ReLU or a
 * pool decides, add an `exact` case too. */
#include "tests/ops/harness.h"

#define SIX_TIMES(text) text text text text text text
#define LENET "conv:6,k=5 sigmoid avgpool:2 conv:12,k=5 sigmoid avgpool:2 flatten dense:10 sigmoid"
#define ZEILER_BLOCK(pool) "conv:64,k=5,pad=2 relu " pool ":3,stride=2 "
#define ZEILER(pool) ZEILER_BLOCK(pool) ZEILER_BLOCK(pool) ZEILER_BLOCK(pool) "flatten dense:10"

/* A GPU takes a small net through one kernel if it starts with a convolution. This keeps one on
 * the layers'. */
#define BY_LAYERS "avgpool:1 "
#define PATHS(in_fp32, in_tf32, in_bf16) .words = {in_fp32, in_tf32, in_bf16}, .gpu_only = true
#define CONV_PATH(word) PATHS("conv-unfolded", word, word)
#define STEM_PATH PATHS("conv-unfolded", "conv-thin", "conv-stem")
#define ONE_PATH(word) PATHS(word, word, word)
#define DENSE_PATHS(in_tf32, in_bf16) PATHS("dense-cublas", in_tf32, in_bf16)
#define DENSE_PATH(word) DENSE_PATHS(word, word)
#define SMALL_NET_PATH .words = {"small-net", "small-net", "small-net"}
#define CHANNELS_PATH .words = {"gather-channels", "gather-channels", "gather-channels"}
#define FRAMES(count) .sequence = true, .context = (count)
#define DOWN(maps) "conv:" maps ",k=2x3,stride=1x2,pad=1,bias=false,causal batchnorm gelu "
#define UP(maps) "upconv:" maps ",k=1x3,stride=1x2,pad=0x1,bias=false batchnorm gelu "
#define MASK "upconv:1,k=1x3,stride=1x2,pad=0x1 sigmoid"
#define GRU_PATH .words = {NULL, NULL, "gru-cluster"}, .gpu_only = true
#define AUGMENTED .augment = {.crop = 2, .cutout = 3, .flip = true}

/* clang-format off */
const net_case net_cases[] = {
    /* Transposed convolutions, and sequences. */
    {"upconv", "conv:5,k=2 tanh upconv:3,k=3,stride=2,pad=1 gelu dropout:0.2 upconv:9,k=2x1,stride=1x3,bias=false tanh dense:4",
     {2, 4, 5}, .rows = 5},
    {"upconv-first", "upconv:2,k=4,stride=2,pad=1", {3, 3, 4}, .rows = 4},
    {"sequence-dense", "dropout:0.1 dense:13 tanh dropout:0.2 dense:70 gelu dense:3", {11}, .rows = 5, FRAMES(7),
     .normalized = true},
    {"sequence-one-frame", "dense:70 tanh dense:3", {75}, .rows = 4, FRAMES(1)},
    {"sequence-gru", "gru:5 tanh dropout:0.2 residual( gru:5 ) gru:11", {6}, .rows = 7, FRAMES(6), .every_mode = true},
    {"sequence-frozen", "gru:6 gru:9 dense:1 sigmoid", {4}, .rows = 4, FRAMES(5), .frozen = 1, .loss = LOSS_BCE,
     .labels = true, .class_weights = true, .bytes = true},
    {"sequence-labels", "dense:9 tanh conv:8,k=3x1,dilation=2,causal tanh dense:5", {6}, .rows = 5, FRAMES(8),
     .loss = LOSS_XENT, .labels = true, .class_weights = true, .label_smoothing = 0.1f},
    {"sequence-causal", "conv:6,k=3,pad=1,causal tanh conv:12,k=2x3,stride=1x2,causal tanh avgpool:1x2 "
     "conv:12,k=2,groups=12,causal flatten layernorm unflatten:3 dense:4", {17}, .rows = 4, FRAMES(7)},
    {"sequence-looks-ahead", "conv:4,k=3,pad=1 tanh residual( conv:4,k=5x1,pad=2x0 ) upconv:2,k=3,pad=1", {5}, .rows = 5,
     FRAMES(6)},
    {"sequence-strides", "conv:5,k=1x2 tanh conv:7,k=1x2,stride=1x3 tanh conv:40,k=3x4,stride=1x3,pad=1x4 tanh "
     "conv:50,k=2x3,stride=1x2,causal tanh upconv:12,k=1x5,stride=1x4,pad=0x2 tanh dense:3", {47}, .rows = 4, FRAMES(5)},
    {"sequence-unet", DOWN("4") "residual( " DOWN("6") "residual( dense:8 gru:8 dense:30 unflatten:6 ) " UP("4") ") " MASK,
     {17}, .rows = 5, FRAMES(6), .loss = LOSS_COMPRESSED, .normalized = true, .every_mode = true},
    {"sequence-gru-128", "gru:128 tanh dropout:0.1 dense:9", {20}, .rows = 11, FRAMES(9), GRU_PATH},
    {"sequence-gru-256", "gru:256 residual( gru:256 )", {40}, .rows = 17, FRAMES(34), GRU_PATH},
    {"sequence-speech", DOWN("16") "residual( " DOWN("32") "residual( " DOWN("64") "residual( " DOWN("64")
     "residual( dense:256 gru:256 dense:1088 unflatten:64 ) " UP("64") ") " UP("32") ") " UP("16") ") " MASK,
     {257}, .rows = 3, FRAMES(20), .loss = LOSS_COMPRESSED, .rule = RULE_ADAMW, GRU_PATH},

    /* Dense stages, activations and dropout. */
    {"dense-linear", "dense:7", {13}, .rows = 5},
    {"dense-one", "dense:1", {1}, .rows = 1, .rule = RULE_PLAIN},
    {"dense-sigmoid", "dense:37 sigmoid dense:5", {29}, .rows = 19, .rule = RULE_PLAIN},
    {"dense-relu", "dense:45 relu dense:33 relu dense:9", {21}, .rows = 23},
    {"dense-relu-exact", "dense:70 relu dropout:0.5 dense:41 relu dense:9", {35}, .rows = 33, .exact = true},
    {"dense-dropout", "dropout:0.1 dense:67 tanh dropout:0.2 dense:35 sigmoid dropout:0.3 dense:11", {43},
     .rows = 21, .every_mode = true},
    {"dense-dropout-test", "dropout:0.2,scale=test dense:19 dropout:0.4,scale=test dense:6", {17}, .rows = 11},
    {"dense-copies", "tanh dense:23 dropout:0.25 tanh sigmoid dense:9 tanh sigmoid", {15}, .rows = 9},
    {"dense-wide", "dense:523 tanh dropout:0.1 dense:210 tanh dense:13", {531}, .rows = 35, .rule = RULE_ADAMW},
    /* Many buckets, and a large one. */
    {"dense-deep", SIX_TIMES("dense:257 dense:257 dense:257 tanh ") "dense:5", {257}, .rows = 3, .rule = RULE_PLAIN},
    {"dense-sliced", "dense:1031 tanh dense:3", {2063}, .rows = 2, .rule = RULE_PLAIN},

    /* Further activations, in every kind of kernel that has an epilogue. */
    {"leakyrelu-dense", "dense:45 leakyrelu:0.25 dropout:0.5 dense:33 leakyrelu:0 dropout:0.5 dense:9 leakyrelu:0.5", {21},
     .rows = 23, .exact = true},
    {"leakyrelu-small-net", "conv:6,k=2 leakyrelu:0.25 maxpool:2 dense:4", {1, 9, 8}, .rows = 7, .exact = true, SMALL_NET_PATH},
    {"gelu-dense", "dense:70 gelu dropout:0.2 residual( dense:70 ) gelu gelu dense:9 gelu", {21}, .rows = 23, .every_mode = true},
    {"gelu-conv", "conv:11,k=2 gelu dropout:0.2 conv:70,k=3,pad=1 gelu avgpool:2 gelu flatten dense:4", {2, 9, 8}, .rows = 5},
    {"gelu-large", "dense:2520 gelu dropout:0.2 dense:1100 gelu dense:1030", {1030}, .rows = 1030,
     DENSE_PATHS("forward-128x128-paired", "forward-128x256-paired")},
    {"silu", "conv:11,k=2 silu conv:9,k=2 silu dropout:0.2 dense:70 silu dense:9 silu", {2, 6, 5}, .rows = 9},

    /* Losses. */
    {"loss-mse", "dense:9 tanh", {11}, .rows = 13, .loss = LOSS_MSE},
    {"loss-mae", "dense:12 tanh dense:35", {11}, .rows = 13, .loss = LOSS_MAE},
    {"loss-huber", "dense:12 tanh dense:35", {11}, .rows = 13, .loss = LOSS_HUBER},
    {"loss-power", "dense:12 tanh dense:35", {11}, .rows = 13, .loss = LOSS_POWER},
    {"loss-sse", "dense:10 sigmoid", {11}, .rows = 13, .loss = LOSS_SSE, .labels = true},
    {"loss-bce", "dense:12 tanh dense:37 sigmoid", {11}, .rows = 13, .loss = LOSS_BCE},
    {"loss-bce-binary", "dense:12 tanh dense:1 sigmoid", {11}, .rows = 13, .loss = LOSS_BCE, .labels = true},
    {"loss-xent", "dense:12 tanh dense:43", {11}, .rows = 13, .loss = LOSS_XENT, .labels = true},
    {"loss-xent-soft", "dense:7 tanh", {11}, .rows = 13, .loss = LOSS_XENT},
    {"loss-bptrain", "dense:12 sigmoid dense:9 sigmoid", {11}, .rows = 13, .loss = LOSS_BPTRAIN},
    {"loss-likelihood", "dense:12 tanh dense:35", {11}, .rows = 41, .loss = LOSS_LIKELIHOOD},
    /* A bunch of one row divides each output by its own miss, and among many outputs some miss is all rounding. */
    {"loss-likelihood-modes", "dense:12 tanh dense:3", {11}, .rows = 41, .loss = LOSS_LIKELIHOOD, .every_mode = true},
    {"loss-likelihood-narrow", "conv:3,k=2 tanh dense:5", {2, 4, 4}, .rows = 13, .loss = LOSS_LIKELIHOOD},
    {"loss-smoothed", "dense:12 tanh dense:43", {11}, .rows = 13, .loss = LOSS_XENT, .labels = true, .label_smoothing = 0.2f},
    {"loss-weighted", "dense:12 tanh dense:7", {11}, .rows = 13, .loss = LOSS_XENT, .labels = true, .label_smoothing = 0.1f,
     .class_weights = true, .every_mode = true},
    {"loss-weighted-small-net", "conv:3,k=2 tanh dense:5", {2, 4, 4}, .rows = 300, .loss = LOSS_XENT, .labels = true,
     .class_weights = true},
    {"loss-weighted-soft", "dense:7 tanh", {11}, .rows = 13, .loss = LOSS_XENT, .label_smoothing = 0.1f, .class_weights = true},
    {"loss-weighted-binary", "dense:12 tanh dense:1 sigmoid", {11}, .rows = 13, .loss = LOSS_BCE, .labels = true,
     .class_weights = true},

    /* The gather. */
    {"gather-context", "dropout:0.1 dense:9", {13}, .rows = 17, .context = 5, .normalized = true},
    {"gather-noise", "dense:9", {7}, .rows = 17, .context = 3, .noise_estimate = true},
    {"gather-bytes", "dense:9", {27}, .rows = 17, .bytes = true},
    {"gather-all", "dropout:0.3 dense:9", {10}, .rows = 17, .context = 11, .noise_estimate = true, .bytes = true,
     .permuted = true},
    {"gather-image", "dropout:0.2 dense:6", {3, 5, 4}, .rows = 7, .normalized = true, .permuted = true},
    {"gather-channels", "dropout:0.2 conv:4,k=3 tanh avgpool:8 dense:3", {3, 35, 33}, .rows = 5, .bytes = true, .by_channel = true,
     .planar = true, CHANNELS_PATH},

    /* Augmentation: of either order of frames, by channels or by tables, and for an image or a flat row. */
    {"augment-planar", "conv:4,k=3 tanh dense:3", {3, 7, 9}, .rows = 11, .bytes = true, .by_channel = true, .planar = true,
     AUGMENTED, .every_mode = true, CHANNELS_PATH},
    {"augment-interleaved", "dropout:0.2 conv:4,k=3 tanh avgpool:8 dense:3", {4, 33, 35}, .rows = 5, .normalized = true,
     .by_channel = true, AUGMENTED, CHANNELS_PATH},
    {"augment-grey", "conv:4,k=3 tanh dense:3", {1, 6, 5}, .rows = 9, .augment = {.flip = true}, CHANNELS_PATH},
    {"augment-tables", "dropout:0.2 conv:4,k=3 tanh avgpool:4 dense:3", {11, 23, 25}, .rows = 5, .bytes = true, .planar = true,
     AUGMENTED},
    {"augment-flat", "dropout:0.2 dense:6", {3, 7, 9}, .rows = 7, .normalized = true, .permuted = true, AUGMENTED},

    /* Convolutions. The one below takes the gradient that the one under test passes down. */
    {"conv-alone", "conv:5,k=3 flatten", {2, 6, 5}, .rows = 5},
    {"conv-padded", "conv:3,k=1 tanh conv:7,k=3,pad=1 tanh dense:4", {2, 7, 6}, .rows = 6},
    {"conv-strided", "conv:5,k=2 conv:9,k=3x2,stride=2x3,pad=1x0 sigmoid dense:4", {3, 9, 12}, .rows = 7},
    {"conv-gaps", "conv:4,k=1 conv:6,k=2,stride=3 dense:3", {1, 10, 9}, .rows = 4, .rule = RULE_PLAIN},
    {"conv-overpadded", "conv:2,k=1 conv:3,k=2x3,pad=3x4 tanh dense:3", {2, 3, 2}, .rows = 3},
    {"conv-whole", "conv:9,k=1 conv:17,k=5x4 tanh dense:3", {3, 5, 4}, .rows = 9},
    {"conv-channels", "conv:24,k=3 tanh conv:35,k=3,pad=1 tanh dense:5", {11, 7, 8}, .rows = 9, .rule = RULE_ADAMW},
    {"conv-dropout", "dropout:0.1 conv:5,k=3 tanh dropout:0.3 tanh flatten dropout:0.2 dense:4", {3, 6, 7},
     .rows = 6},

    /* Pools. */
    {"pool-first", "maxpool:2 avgpool:2,stride=1 dense:4", {3, 7, 8}, .rows = 5},
    {"pool-average", "conv:5,k=2 avgpool:3x2,stride=2x1,pad=1 tanh dense:4", {2, 9, 8}, .rows = 5},
    {"pool-max", "conv:9,k=2 maxpool:3,stride=2,pad=1 dropout:0.2 dense:4", {2, 9, 10}, .rows = 5},
    {"pool-max-exact", "conv:6,k=2 relu maxpool:3x2,stride=2 conv:9,k=2 maxpool:2,stride=1 dense:4", {1, 11, 12},
     .rows = 7, .exact = true},
    {"pool-stochastic", "conv:5,k=2 stochpool:3,stride=2,pad=1 dense:4", {2, 9, 8}, .rows = 5},
    {"pool-stochastic-large", "conv:11,k=2 relu stochpool:5x4,stride=3x2,pad=2 dense:4", {2, 11, 9}, .rows = 5},
    {"pool-stochastic-exact", "conv:64,k=5,pad=2 relu stochpool:3,stride=2 conv:64,k=3 relu stochpool:2 dense:10",
     {1, 13, 15}, .rows = 6, .exact = true},
    {"pool-last", "conv:4,k=3 tanh avgpool:4", {2, 6, 6}, .rows = 7, .loss = LOSS_XENT, .labels = true},

    /* The table of parameters: layers without biases, and frozen ones. */
    {"table-no-bias", "conv:9,k=2,bias=false tanh conv:12,k=2,bias=false tanh dense:21,bias=false tanh dense:5,bias=false",
     {3, 5, 6}, .rows = 7, .every_mode = true},
    {"table-no-bias-split", "dense:200,bias=false tanh dense:40,bias=false", {30}, .rows = 4300, DENSE_PATH("gradient-64x64-parts")},
    {"table-frozen", "conv:5,k=2 tanh maxpool:2 dense:19 tanh dense:23 tanh dense:4", {2, 7, 7}, .rows = 9, .frozen = 4,
     .every_mode = true},

    /* Stages that name their inputs. */
    {"graph-dense", "dense:70 tanh dropout:0.2 residual( dense:90 tanh dense:70 ) tanh "
     "residual( dense:33 sigmoid | dense:33 ) dense:5", {21}, .rows = 10, .every_mode = true},
    {"graph-input", "residual( dense:40 tanh dense:13 | dense:13 ) residual( dropout:0.2 tanh ) sigmoid", {37}, .rows = 8,
     .every_mode = true},
    {"graph-nested", "dense:9 tanh residual( residual( residual( dense:9 ) tanh | dense:9 ) ) residual( dropout:0 ) dense:3",
     {5}, .rows = 6},
    {"graph-conv", "conv:12,k=3,pad=1 tanh residual( conv:12,k=3,pad=1 tanh conv:12,k=3,pad=1 ) tanh "
     "residual( conv:20,k=3,stride=2,pad=1 tanh | avgpool:2 conv:20,k=1 ) flatten residual( dense:240 ) dense:4", {3, 8, 6}, .rows = 7},
    {"graph-exact", "conv:8,k=2 relu residual( maxpool:3,stride=1,pad=1 conv:8,k=1 ) relu dense:4", {2, 7, 6}, .rows = 7,
     .exact = true},

    /* Normalisation. A bias before a batchnorm has no gradient to compare. */
    {"batchnorm-dense", "dense:70,bias=false batchnorm tanh dropout:0.2 dense:90 tanh batchnorm dense:9 tanh batchnorm", {81},
     .rows = 17, .every_mode = true},
    /* A norm nearly cancels the gradient of one before it, so those have a second way to the loss. */
    {"batchnorm-residual", "conv:12,k=3,pad=1,bias=false batchnorm tanh residual( conv:20,k=1,stride=2 | conv:20,k=3,stride=2,pad=1,"
     "bias=false batchnorm gelu residual( conv:20,k=3,pad=1,bias=false batchnorm ) ) tanh avgpool:global dense:4 scale:0.5",
     {3, 6, 5}, .rows = 7, .every_mode = true},
    {"batchnorm-first", "batchnorm tanh conv:5,k=2 tanh flatten residual( dense:60 | batchnorm tanh ) dense:4", {3, 4, 5}, .rows = 12},
    {"batchnorm-frozen", "conv:9,k=2 batchnorm tanh conv:11,k=2,bias=false batchnorm tanh dense:4", {2, 5, 6}, .rows = 7, .frozen = 3,
     .every_mode = true},
    {"batchnorm-large", "conv:72,k=3,pad=1,bias=false batchnorm tanh conv:300,k=1,stride=3,bias=false batchnorm tanh avgpool:global dense:3",
     {2, 29, 27}, .rows = 21, .gpu_only = true},
    {"layernorm-dense", "layernorm dense:300 layernorm gelu dropout:0.2 residual( layernorm dense:300 ) dense:9 layernorm", {21},
     .rows = 10, .every_mode = true},
    {"layernorm-image", "conv:13,k=2 tanh layernorm conv:8,k=2 layernorm tanh flatten layernorm dense:4", {2, 7, 6}, .rows = 9},
    {"lrn", "lrn:2,alpha=1 conv:21,k=2 tanh lrn:5,alpha=2 tanh dropout:0.2 conv:11,k=2 lrn:4,alpha=0.5,beta=0.6,k=2 dense:7 lrn:30,alpha=9",
     {3, 5, 6}, .rows = 7},

    /* Dilation, groups, global pools and a constant factor. */
    {"conv-dilated", "conv:9,k=2,dilation=2 tanh conv:12,k=3x2,stride=2x3,pad=3x1,dilation=2x3 tanh conv:5,k=2,pad=1,dilation=3 dense:4",
     {3, 11, 13}, .rows = 6},
    {"conv-groups", "conv:12,k=2,groups=3 tanh dropout:0.2 conv:22,k=3x2,stride=2x1,pad=1,dilation=1x2,groups=2,bias=false gelu "
     "conv:22,k=3,pad=1,groups=22 tanh conv:70,k=4x7,groups=2 tanh conv:140,k=1,groups=70 dense:4", {6, 8, 8}, .rows = 7, .every_mode = true},
    {"conv-depthwise", "conv:37,k=1 tanh conv:37,k=3x2,stride=2x1,pad=2x1,dilation=2x1,groups=37,bias=false tanh dropout:0.2 "
     "conv:37,k=3,groups=37 tanh dense:4", {2, 9, 8}, .rows = 9},
    {"pool-global", "conv:70,k=2 residual( maxpool:global | avgpool:global ) dense:4", {2, 5, 6}, .rows = 7},
    /* Its window has more cells than a byte could name. */
    {"pool-global-wide", "conv:10,k=2 tanh avgpool:global gelu dropout:0.2 dense:4", {2, 19, 18}, .rows = 5, ONE_PATH("pool-global")},
    {"scale", "scale:3 dense:19 scale:-0.4 dropout:0.3 tanh scale:2 dense:7 scale:0.125", {11}, .rows = 9, .loss = LOSS_XENT, .labels = true},

    /* A GPU's convolution and pooling layers. */
    {"conv-layer-thin", BY_LAYERS "conv:70,k=5x4,stride=2x1,pad=2x1 tanh dropout:0.2 dense:4", {3, 13, 11}, .rows = 9,
     CONV_PATH("conv-thin")},
    {"conv-stem", "conv:72,k=7,stride=2,pad=3 tanh dropout:0.2 avgpool:8 dense:3", {3, 67, 63}, .rows = 5, STEM_PATH},
    {"conv-stem-tiles", "conv:24,k=3,pad=1,bias=false avgpool:8 tanh dense:3", {4, 33, 35}, .rows = 75, STEM_PATH},
    {"conv-stem-grey", "conv:64,k=5x4,stride=1x2,pad=0x3 gelu avgpool:8 dense:3", {1, 40, 57}, .rows = 3, STEM_PATH},
    {"conv-layer-strided", BY_LAYERS "conv:5,k=2 tanh dropout:0.2 conv:9,k=3x2,stride=2x3,pad=1x0 sigmoid dense:4",
     {9, 9, 12}, .rows = 7, .every_mode = true, CONV_PATH("conv-implicit")},
    {"conv-layer-gaps", BY_LAYERS "conv:4,k=1 conv:6,k=2,stride=3 conv:3,k=2x3,pad=3x4 tanh dense:3", {1, 10, 9},
     .rows = 5, CONV_PATH("conv-implicit")},
    {"conv-layer-channels", "conv:150,k=1 tanh conv:100,k=3,pad=1 tanh conv:67,k=5x4 tanh conv:40,k=1 dense:3",
     {19, 5, 4}, .rows = 23, CONV_PATH("conv-implicit")},
    {"conv-layer-tiles", "conv:72,k=3,pad=1 tanh conv:24,k=3 tanh avgpool:8 dense:3", {2, 37, 35}, .rows = 45,
     CONV_PATH("conv-implicit")},
    {"conv-layer-wide-forward", "conv:40,k=1 tanh conv:100,k=3,pad=1 tanh dropout:0.2 avgpool:8 dense:3", {2, 29, 27},
     .rows = 79, CONV_PATH("conv-forward-256x128")},
    {"conv-layer-wide-backward", "conv:72,k=1 tanh dropout:0.2 conv:72,k=2x3,stride=2x1 tanh avgpool:8 dense:3",
     {2, 29, 27}, .rows = 79, CONV_PATH("conv-backward-256x128")},
    {"conv-layer-wide-relu", "conv:136,k=1 relu conv:136,k=2,pad=1 relu maxpool:8 dense:3", {1, 20, 21}, .rows = 33,
     .exact = true, CONV_PATH("conv-backward-256x128")},
    {"conv-layer-one-strip", "conv:70,k=1 tanh conv:9,k=1 tanh avgpool:8 dense:3", {2, 29, 27}, .rows = 9,
     CONV_PATH("conv-strips-1")},
    {"conv-layer-two-strips", "conv:70,k=1 tanh conv:450,k=5,pad=2 tanh dense:3", {2, 3, 4}, .rows = 23,
     CONV_PATH("conv-strips-2")},
    {"conv-layer-three-strips", "conv:70,k=1 tanh conv:70,k=5 tanh avgpool:8 dense:3", {2, 29, 27}, .rows = 37,
     CONV_PATH("conv-strips-3")},
    {"conv-layer-last", BY_LAYERS "conv:40,k=3 conv:24,k=3 flatten", {3, 12, 11}, .rows = 9, .many_outputs = true,
     CONV_PATH("conv-implicit")},
    {"conv-layer-long-lines", BY_LAYERS "conv:8,k=1 conv:8,k=3 tanh avgpool:2x16 dense:3", {1, 4, 150}, .rows = 3,
     CONV_PATH("conv-implicit")},
    {"conv-layer-one-slot", BY_LAYERS "conv:40,k=1 conv:8,k=3 tanh avgpool:2x16 dense:3", {1, 9, 100}, .rows = 3,
     CONV_PATH("conv-implicit")},
    /* In tf32, the transposed dy outgrows the usual workspace of the main stream and the first side stream. */
    {"conv-layer-workspaces", "conv:136,k=1 tanh conv:152,k=1 tanh avgpool:8 dense:3", {2, 29, 27}, .rows = 85,
     CONV_PATH("conv-implicit")},
    {"conv-layer-batches", "conv:8,k=1 conv:2,k=16,pad=8 tanh avgpool:8 dense:3", {1, 63, 63}, .rows = 17,
     CONV_PATH("conv-unfolded")},
    {"pool-layer-max", BY_LAYERS "conv:6,k=2 relu dropout:0.5 maxpool:3x2,stride=2 conv:9,k=2 maxpool:2,stride=1,pad=1 dense:4",
     {1, 11, 12}, .rows = 7, .exact = true, CONV_PATH("conv-implicit")},
    {"pool-layer-stochastic", BY_LAYERS "conv:11,k=2 stochpool:5x4,stride=3x2,pad=2 tanh dropout:0.2 dense:4", {2, 11, 9},
     .rows = 5, CONV_PATH("conv-thin")},
    {"pool-layer-wide", "conv:70,k=1 maxpool:17x16 dense:4", {2, 17, 16}, .rows = 5, .exact = true,
     .words = {"pool-wide", "pool-wide", "pool-wide"}},

    {"cudnn-epilogues", BY_LAYERS "conv:70,k=5x4,stride=2x1,pad=2x1 tanh dropout:0.2 conv:19,k=3,pad=1 gelu "
     "conv:12,k=2,stride=3,dilation=2 tanh dense:4", {3, 13, 11}, .rows = 9, .every_mode = true, .cudnn = true, ONE_PATH("cudnn-dgrad")},
    {"cudnn-residual", "conv:64,k=7,stride=2,pad=3,bias=false batchnorm tanh residual( conv:128,k=3,stride=2,pad=1,bias=false "
     "batchnorm | conv:128,k=1,stride=2,bias=false batchnorm ) tanh avgpool:global dense:4", {3, 24, 20}, .rows = 11, .cudnn = true,
     ONE_PATH("cudnn-wgrad")},
    {"cudnn-groups", "conv:32,k=1 tanh conv:32,k=3,pad=1,groups=8 tanh conv:32,k=3,groups=32 tanh dense:4", {2, 9, 8}, .rows = 7,
     .cudnn = true, ONE_PATH("cudnn-fprop")},

    /* Whole nets. */
    {"net-small-rounds", "conv:5,k=3 tanh dropout:0.2 avgpool:2 conv:9,k=2,pad=1 tanh dense:21 tanh dense:3", {2, 8, 9},
     .rows = 300, .gpu_only = true, SMALL_NET_PATH},
    {"net-small-cnn", "conv:6,k=3,pad=1 tanh avgpool:2 conv:10,k=3 tanh dropout:0.2 dense:21 tanh dense:10", {1, 12, 10},
     .rows = 11, .loss = LOSS_XENT, .labels = true, .bytes = true, .every_mode = true, SMALL_NET_PATH},
    {"net-lenet", LENET, {1, 28, 28}, .rows = 50, .loss = LOSS_SSE, .rule = RULE_PLAIN, .labels = true, .bytes = true,
     SMALL_NET_PATH},
    {"net-mlp", "dense:1000 sigmoid dense:10 sigmoid", {784}, .rows = 100, .loss = LOSS_SSE, .rule = RULE_PLAIN,
     .labels = true, .bytes = true, DENSE_PATHS("head", "gradient-overlapped")},

    /* Sizes at which a GPU's kernels work in many tiles. */
    {"large-128", "dropout:0.1 dense:1000 sigmoid dropout:0.2 dense:520 sigmoid dropout:0.2 dense:257", {77},
     .rows = 128, .context = 11, .normalized = true, DENSE_PATH("backward-64x64-split")},
    {"large-100", "dense:424 tanh dropout:0.2 dense:330 tanh dense:10", {300}, .rows = 100, .loss = LOSS_XENT,
     .labels = true, .every_mode = true, DENSE_PATH("head")},
    {"large-300", "dense:700 relu dropout:0.5 dense:459 relu dense:130", {613}, .rows = 300, .exact = true,
     .gpu_only = true},
    {"large-1100", "dense:777 tanh dropout:0.2 dense:650 sigmoid dense:257", {555}, .rows = 1100,
     .rule = RULE_ADAMW, .many_outputs = true, DENSE_PATH("forward-64x64")},
    {"large-short-sums", "dense:1100 tanh dropout:0.2 dense:1090 sigmoid dense:40", {70}, .rows = 1030,
     DENSE_PATH("forward-128x128-paired")},
    {"large-broad", "dense:1030 sigmoid dense:1990 tanh dropout:0.2 dense:1030", {9}, .rows = 1030,
     DENSE_PATHS("forward-128x128-paired", "forward-128x192-paired")},
    {"large-broad-in-rounds", "dense:1790 tanh dropout:0.2 dense:70 sigmoid dense:40", {1030}, .rows = 2310,
     DENSE_PATHS("forward-128x128-paired", "forward-128x192-paired")},
    {"large-broad-back-in-rounds", "dense:1790 silu dropout:0.2 dense:1030", {9}, .rows = 2310,
     DENSE_PATHS("backward-128x128-paired", "backward-128x192-paired")},
    {"large-one-wave", "dense:2520 tanh dropout:0.2 dense:1030", {9}, .rows = 1030, DENSE_PATH("backward-128x128-paired")},
    {"large-tiles-in-rounds", "dense:3700 tanh dropout:0.2 dense:70 sigmoid dense:40", {1030}, .rows = 1540,
     DENSE_PATHS("forward-128x128-paired", "forward-128x256-paired")},
    {"large-tiles-back-in-rounds", "dense:3700 sigmoid dropout:0.2 dense:1030", {9}, .rows = 1540,
     DENSE_PATHS("backward-128x128-paired", "backward-128x256-paired")},
    {"large-medium-in-rounds", "dense:3470 tanh dropout:0.2 dense:40", {1030}, .rows = 1540,
     DENSE_PATH("forward-128x128-paired")},
    {"large-tiles-few-rows", "dense:1100 tanh dense:1100 sigmoid dense:33", {1030}, .rows = 70, .rule = RULE_ADAMW,
     DENSE_PATH("gradient-128x128")},
    {"large-tiles-more-rows", "dense:1100 tanh dense:33", {1030}, .rows = 301, DENSE_PATH("gradient-128x128")},
    {"large-tiles-few-units", "dense:9 tanh dense:3", {17001}, .rows = 5, DENSE_PATH("gradient-128x128")},
    /* Other GPUs, and a build for them, take this one through short_wgrad.cu. */
    {"large-short-gradient", "dense:333 tanh dense:70 sigmoid dense:40", {290}, .rows = 203, .every_mode = true,
     PATHS("gradient-cublas", "gradient-64x64", "gradient-64x64")},
    /* In bf16, `clip` takes the first two gradients' norms from Gram matrices. */
    {"large-clipped", "dense:1030 tanh dropout:0.2 dense:530,bias=false tanh dense:40", {520}, .rows = 37, .every_mode = true,
     .gpu_only = true},
    {"large-many-rows", "dense:200 tanh dropout:0.1 dense:40", {30}, .rows = 4300, .every_mode = true,
     DENSE_PATH("gradient-64x64-parts")},
    /* In tf32, the transposed dy outgrows the second side stream's workspace. */
    {"large-workspace", "dense:40 tanh dense:2000 tanh dense:40", {30}, .rows = 4300, .gpu_only = true},
    {"large-conv", "conv:64,k=5,pad=2 tanh avgpool:3,stride=2 conv:64,k=5,pad=2 tanh conv:72,k=3 tanh dense:10",
     {1, 20, 18}, .rows = 37, .gpu_only = true},
    {"large-zeiler", ZEILER("maxpool"), {1, 28, 28}, .rows = 32, .loss = LOSS_XENT, .labels = true, .exact = true,
     .gpu_only = true},
    {"large-zeiler-stochastic", ZEILER("stochpool"), {1, 28, 28}, .rows = 21, .loss = LOSS_XENT, .labels = true,
     .bytes = true, .gpu_only = true},
};

const training_mode training_modes[] = {
    {"gradient", .every_case = true, .gradient_only = true, .rule = RULE_MOMENTUM},
    {"fused", .every_case = true},
    {"bucket", .every_case = true, .fake = FAKE_EAGER},
    {"plain", .rule = RULE_PLAIN},
    {"nesterov", .rule = RULE_NESTEROV},
    {"adamw", .rule = RULE_ADAMW},
    {"adamw-faint", .rule = RULE_ADAMW, .faint = true},
    {"empty", .empty_steps = true},
    {"empty-bucket", .fake = FAKE_EAGER, .empty_steps = true},
    {"captured", .rule = RULE_ADAMW, .fake = FAKE_CAPTURED},
    {"wire", .rule = RULE_PLAIN, .fake = FAKE_EAGER, .wire_bf16 = true},
    {"clip", .clip = 0.3f},
    {"clip-idle", .rule = RULE_PLAIN, .clip = 30},
    {"clip-bucket", .rule = RULE_ADAMW, .fake = FAKE_EAGER, .clip = 0.5f},
    {"clip-wire", .fake = FAKE_CAPTURED, .wire_bf16 = true, .clip = 0.3f},
    {"ranks", .fake = FAKE_THREADS},
    {"factors", .fake = FAKE_THREADS, .exchange = EXCHANGE_FACTORS},
    {"factors-empty", .rule = RULE_ADAMW, .fake = FAKE_THREADS, .exchange = EXCHANGE_FACTORS, .empty_steps = true},
    {"factors-clip", .fake = FAKE_THREADS, .exchange = EXCHANGE_FACTORS, .wire_bf16 = true, .clip = 0.3f},
    {"factors-captured", .fake = FAKE_CAPTURED, .exchange = EXCHANGE_FACTORS},
    {"sharded", .rule = RULE_ADAMW, .fake = FAKE_THREADS, .exchange = EXCHANGE_SHARDED},
    {"sharded-clip", .fake = FAKE_THREADS, .exchange = EXCHANGE_SHARDED, .wire_bf16 = true, .empty_steps = true, .clip = 0.3f},
    {"sharded-captured", .fake = FAKE_CAPTURED, .exchange = EXCHANGE_SHARDED, .clip = 0.3f},
    {"block", .fake = FAKE_EAGER, .exchange = EXCHANGE_BLOCK},
    {"block-alone", .rule = RULE_PLAIN, .exchange = EXCHANGE_BLOCK},
    {"block-clip", .rule = RULE_ADAMW, .fake = FAKE_EAGER, .exchange = EXCHANGE_BLOCK, .clip = 0.3f},
};
/* clang-format on */

const size_t net_case_count = COUNT_OF(net_cases), training_mode_count = COUNT_OF(training_modes);
