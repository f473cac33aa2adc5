/* Nets as text: `name[:argument][,option=value ...]` for each layer, separated by spaces. */
#include "base/memory.h"
#include "base/text.h"
#include "src/net/net.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define REFUSE(...) DT_FAIL(DT_BAD_INPUT, __VA_ARGS__)

static const struct {
  const char *name;
  const char *usage;
} kinds[] = {
    [LAYER_DENSE] = {"dense", "dense:N"},
    [LAYER_CONV] = {"conv", "conv:MAPS,k=K[,stride=S][,pad=P]"},
    [LAYER_AVGPOOL] = {"avgpool", "avgpool:K[,stride=S][,pad=P]"},
    [LAYER_MAXPOOL] = {"maxpool", "maxpool:K[,stride=S][,pad=P]"},
    [LAYER_STOCHPOOL] = {"stochpool", "stochpool:K[,stride=S][,pad=P]"},
    [LAYER_DROPOUT] = {"dropout", "dropout:P[,scale=test]"},
    [LAYER_SIGMOID] = {"sigmoid", "sigmoid"},
    [LAYER_TANH] = {"tanh", "tanh"},
    [LAYER_RELU] = {"relu", "relu"},
    [LAYER_FLATTEN] = {"flatten", "flatten"},
};
_Static_assert(sizeof kinds / sizeof *kinds == LAYER_KIND_COUNT, "every layer has a name");

const char *layer_usage(layer_kind kind) { return kinds[kind].usage; }

/* ---- Reading ---- */

static dt_status parse_kind(const char *name, layer_kind *kind) {
  nearest_word search = {.typed = name};
  for (*kind = 0; *kind < LAYER_KIND_COUNT; ++*kind) {
    if (strcasecmp(name, kinds[*kind].name) == 0) return DT_OK;
    text_consider(&search, kinds[*kind].name);
  }
  if (strcasecmp(name, "softmax") == 0)
    return REFUSE("there is no such layer. Leave it out: loss=xent applies it.");
  if (strcasecmp(name, "linear") == 0) search.best = "dense";
  if (search.best) return REFUSE("there is no such layer. Did you mean %s?", search.best);
  return REFUSE(
      "there is no such layer. Separate layers by spaces, and put none inside one; dtrain train --help "
      "lists them.");
}

static dt_status parse_size(const char *text, const char *what, int least, int most, int *size) {
  int64_t value;
  if (!text_to_integer(text, &value) || value < least || value > most)
    return REFUSE("%s must be a whole number from %d to the limit of %d.", what, least, most);
  *size = (int)value;
  return DT_OK;
}

/* "3", or height by width as "3x2". */
static dt_status parse_pair(char *text, const char *what, int least, int *y, int *x) {
  const char *first = strsep(&text, "xX");
  DT_TRY(parse_size(first, what, least, NET_MAX_WINDOW, y));
  return parse_size(text ? text : first, what, least, NET_MAX_WINDOW, x);
}

static dt_status parse_argument(char *text, layer *l) {
  window *w = &l->window;
  if (l->kind == LAYER_DROPOUT)
    return text_to_number(text, &l->rate) && l->rate >= 0 && l->rate < 1
               ? DT_OK
               : REFUSE("the rate must be at least 0 and below 1.");
  if (l->kind == LAYER_CONV) w->stride_y = w->stride_x = 1;
  if (layer_has_weights(l)) return parse_size(text, "the width", 1, NET_MAX_WIDTH, &l->width);
  DT_TRY(parse_pair(text, "the window", 1, &w->height, &w->width));
  w->stride_y = w->height;
  w->stride_x = w->width;
  return DT_OK;
}

static dt_status parse_option(char *text, layer *l) {
  window *w = &l->window;
  const char *name = strsep(&text, "=");
  bool has_window = l->kind == LAYER_CONV || layer_is_pool(l);
  if (text && l->kind == LAYER_CONV && strcasecmp(name, "k") == 0)
    return parse_pair(text, "k", 1, &w->height, &w->width);
  if (text && has_window && strcasecmp(name, "stride") == 0)
    return parse_pair(text, "stride", 1, &w->stride_y, &w->stride_x);
  if (text && has_window && strcasecmp(name, "pad") == 0)
    return parse_pair(text, "pad", 0, &w->pad_y, &w->pad_x);
  if (text && l->kind == LAYER_DROPOUT && strcasecmp(name, "scale") == 0) {
    l->scale_in_test = strcasecmp(text, "test") == 0;
    if (l->scale_in_test || strcasecmp(text, "train") == 0) return DT_OK;
  }
  if (l->kind == LAYER_DROPOUT && name[0] >= '0' && name[0] <= '9')
    return REFUSE("that looks like a decimal comma. Write the rate with a point, as dropout:0.5.");
  return REFUSE("write it as %s, and separate layers by spaces alone.", kinds[l->kind].usage);
}

static dt_status parse_layer(char *text, layer *l) {
  size_t name_bytes = strcspn(text, ":,");
  char separator = text[name_bytes], *rest = separator ? text + name_bytes + 1 : NULL;
  text[name_bytes] = '\0';
  DT_TRY(parse_kind(text, &l->kind));
  const char *usage = kinds[l->kind].usage;
  if (separator != (strchr(usage, ':') ? ':' : '\0') || (rest && *rest == '\0'))
    return REFUSE("write it as %s, and separate layers by spaces alone.", usage);
  if (rest) DT_TRY(parse_argument(strsep(&rest, ","), l));
  while (rest) DT_TRY(parse_option(strsep(&rest, ","), l));

  const window *w = &l->window;
  if (l->kind == LAYER_CONV && w->height == 0) return REFUSE("k is missing. Write it as %s.", usage);
  /* As in PyTorch, so that every window holds a cell of the image. */
  if (layer_is_pool(l) && (2 * w->pad_y > w->height || 2 * w->pad_x > w->width))
    return REFUSE("a pool's pad may be at most half its window.");
  return DT_OK;
}

/* Cuts up `words`, a copy of `text`. */
static dt_status parse_layers(const char *text, char *words, net *result) {
  bool has_weights = false;
  for (char *rest = words; rest;) {
    char *word = strsep(&rest, " \t\r\n");
    int length = (int)strnlen(word, 100);
    if (length == 0) continue;
    if (result->count == NET_MAX_LAYERS)
      return REFUSE("net has more layers than the limit of %d. Use fewer.", NET_MAX_LAYERS);
    layer *l = &result->layers[result->count];
    if (parse_layer(word, l) != DT_OK)
      return REFUSE("net: layer %d, \"%.*s\": %s", result->count, length, text + (word - words),
                    error_message());
    has_weights |= layer_has_weights(l);
    result->count++;
  }
  if (has_weights) return DT_OK;
  return REFUSE(
      "net has nothing to train. Give it a dense or conv layer, as in net=\"dense:100 relu dense:10\".");
}

dt_status net_parse(const char *text, net *result) {
  memset(result, 0, sizeof *result);
  char *words;
  DT_TRY(DT_NEW(words, strlen(text) + 1));
  memcpy(words, text, strlen(text) + 1);
  for (char *at = words; (at = strstr(at, NO_BREAK_SPACE));) memset(at, ' ', strlen(NO_BREAK_SPACE));
  dt_status status = parse_layers(text, words, result);
  free(words);
  return status;
}

/* ---- Writing ---- */

static void append_pair(char text[LAYER_TEXT_BYTES], const char *prefix, int y, int x) {
  size_t used = strlen(text);
  if (y == x)
    snprintf(text + used, LAYER_TEXT_BYTES - used, "%s%d", prefix, y);
  else
    snprintf(text + used, LAYER_TEXT_BYTES - used, "%s%dx%d", prefix, y, x);
}

static void append_window(char text[LAYER_TEXT_BYTES], const window *w, bool is_pool) {
  append_pair(text, is_pool ? ":" : ",k=", w->height, w->width);
  if (w->stride_y != (is_pool ? w->height : 1) || w->stride_x != (is_pool ? w->width : 1))
    append_pair(text, ",stride=", w->stride_y, w->stride_x);
  if (w->pad_y != 0 || w->pad_x != 0) append_pair(text, ",pad=", w->pad_y, w->pad_x);
}

const char *layer_format(const layer *l, char text[LAYER_TEXT_BYTES]) {
  const char *name = kinds[l->kind].name;
  char rate[NUMBER_TEXT_BYTES];
  if (l->kind == LAYER_DROPOUT)
    snprintf(text, LAYER_TEXT_BYTES, "%s:%s%s", name, text_from_number(l->rate, rate),
             l->scale_in_test ? ",scale=test" : "");
  else if (layer_has_weights(l))
    snprintf(text, LAYER_TEXT_BYTES, "%s:%d", name, l->width);
  else
    snprintf(text, LAYER_TEXT_BYTES, "%s", name);
  if (l->kind == LAYER_CONV || layer_is_pool(l)) append_window(text, &l->window, layer_is_pool(l));
  return text;
}

void net_format(const net *n, char text[NET_TEXT_BYTES]) {
  text[0] = '\0';
  for (int i = 0; i < n->count; i++) {
    if (i > 0) *text++ = ' ';
    text += strlen(layer_format(&n->layers[i], text));
  }
}

const char *shape_format(shape s, char text[SHAPE_TEXT_BYTES]) {
  if (shape_is_image(s))
    snprintf(text, SHAPE_TEXT_BYTES, "%dx%dx%d", s.channels, s.height, s.width);
  else
    snprintf(text, SHAPE_TEXT_BYTES, "%d", s.channels);
  return text;
}
