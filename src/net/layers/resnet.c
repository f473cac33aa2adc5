/* The published ResNets, as a shorthand for their layers. The stride is on a bottleneck's 3x3 convolution, as
 * in torchvision, timm and Hugging Face's models. */
#include "src/net/kind.h"

enum { LEVELS = 4, USUAL_WIDTH = 64, MOST_GROUPS = 1024, MOST_WIDTH = 1024 };

typedef struct {
  int depth, blocks[LEVELS];
  bool has_bottlenecks;
} resnet;

static const resnet resnets[] = {
    {18, {2, 2, 2, 2}, false},  {34, {3, 4, 6, 3}, false},  {50, {3, 4, 6, 3}, true},
    {101, {3, 4, 23, 3}, true}, {152, {3, 8, 36, 3}, true},
};

/* The layer holds the depth in `number`. NULL if there is no such net. */
static const resnet *resnet_of(const layer *l) {
  for (size_t i = 0; i < sizeof resnets / sizeof *resnets; i++)
    if (resnets[i].depth == (int)l->number) return &resnets[i];
  return NULL;
}

static dt_status read_depth(layer *l, char *text) {
  int depth = 0;
  dt_status status = layer_read_size(text, "the depth", 1, NET_MAX_LAYERS, &depth);
  l->number = depth, l->groups = 1, l->width = USUAL_WIDTH;
  return status == DT_OK && resnet_of(l) ? DT_OK : LAYER_REFUSE("the depth must be 18, 34, 50, 101 or 152.");
}

static dt_status read_groups(layer *l, char *text) {
  return layer_read_size(text, "groups", 1, MOST_GROUPS, &l->groups);
}

static dt_status read_width(layer *l, char *text) {
  return layer_read_size(text, "the width", 1, MOST_WIDTH, &l->width);
}

static dt_status check(const layer *l) {
  if (resnet_of(l)->has_bottlenecks || (l->groups == 1 && l->width == USUAL_WIDTH)) return DT_OK;
  return LAYER_REFUSE("groups and width are a bottleneck's, and those begin at a depth of 50.");
}

static void print_conv(FILE *text, int maps, int k, int stride, int groups, const char *then) {
  fprintf(text, "conv:%d,k=%d,stride=%d,pad=%d,bias=false,groups=%d batchnorm %s ", maps, k, stride, k / 2,
          groups, then);
}

static void print_body(FILE *text, const layer *l, int level, int stride, int maps) {
  if (resnet_of(l)->has_bottlenecks) {
    int inner = l->width * l->groups << level;
    print_conv(text, inner, 1, 1, 1, "relu");
    print_conv(text, inner, 3, stride, l->groups, "relu");
    print_conv(text, maps, 1, 1, 1, "");
  } else {
    print_conv(text, maps, 3, stride, 1, "relu");
    print_conv(text, maps, 3, 1, 1, "");
  }
}

static void expand(const layer *l, FILE *text) {
  const resnet *r = resnet_of(l);
  int channels = USUAL_WIDTH;
  print_conv(text, channels, 7, 2, 1, "relu maxpool:3,stride=2,pad=1");
  for (int level = 0; level < LEVELS; level++)
    for (int block = 0; block < r->blocks[level]; block++) {
      int maps = (r->has_bottlenecks ? 4 : 1) * USUAL_WIDTH << level,
          stride = level > 0 && block == 0 ? 2 : 1;
      fputs("residual( ", text);
      print_body(text, l, level, stride, maps);
      if (maps != channels) {
        fputs("| ", text);
        print_conv(text, maps, 1, stride, 1, "");
      }
      fputs(") relu ", text);
      channels = maps;
    }
  fputs("avgpool:global", text);
}

const layer_kind resnet_kind = {
    .name = "resnet",
    .usage = "resnet:DEPTH[,groups=G][,width=W]",
    .help =
        "Stands for the layers of torchvision's ResNet-18, 34, 50, 101 or 152, up to the global pool: add a "
        "dense layer. width=128 gives the wide ones, and groups=32,width=4 ResNeXt's 32x4d.",
    .read_argument = read_depth,
    .options = {{"groups", read_groups}, {"width", read_width}},
    .check = check,
    .expand = expand,
};
