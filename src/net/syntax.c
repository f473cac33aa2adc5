/* Nets as text: layers separated by spaces, each spelt as its descriptor says. */
#include "base/memory.h"
#include "base/text.h"
#include "src/net/kind.h"

#include <stdarg.h>
#include <stdlib.h>
#include <strings.h>

#define LAYER_KIND_ADDRESS(kind) &(kind),
const layer_kind *const layer_kinds[] = {LAYER_KINDS(LAYER_KIND_ADDRESS) NULL};

/* ---- Reading a layer ---- */

dt_status layer_refuse_spelling(const layer *l) {
  return LAYER_REFUSE("write it as %s, and separate layers by spaces alone.", layer_usage(l->kind));
}

dt_status layer_read_size(const char *text, const char *what, int least, int most, int *size) {
  int64_t value;
  if (!text_to_integer(text, &value) || value < least || value > most)
    return LAYER_REFUSE("%s must be a whole number from %d to the limit of %d.", what, least, most);
  *size = (int)value;
  return DT_OK;
}

dt_status layer_read_pair(char *text, const char *what, int least, int *y, int *x) {
  const char *first = strsep(&text, "xX");
  DT_TRY(layer_read_size(first, what, least, NET_MAX_WINDOW, y));
  return layer_read_size(text ? text : first, what, least, NET_MAX_WINDOW, x);
}

dt_status layer_read_width(layer *l, char *text) {
  return layer_read_size(text, "the width", 1, NET_MAX_WIDTH, &l->width);
}

dt_status layer_read_stride(layer *l, char *text) {
  return layer_read_pair(text, "stride", 1, &l->window.stride_y, &l->window.stride_x);
}

dt_status layer_read_pad(layer *l, char *text) {
  return layer_read_pair(text, "pad", 0, &l->window.pad_y, &l->window.pad_x);
}

dt_status layer_read_bias(layer *l, char *text) {
  l->no_bias = strcasecmp(text, "false") == 0;
  return l->no_bias || strcasecmp(text, "true") == 0 ? DT_OK : LAYER_REFUSE("bias must be true or false.");
}

static dt_status read_kind(const char *name, layer *l) {
  nearest_word search = {.typed = name};
  for (const layer_kind *const *kind = layer_kinds; (l->kind = *kind); kind++) {
    if (strcasecmp(name, l->kind->name) == 0) return DT_OK;
    text_consider(&search, l->kind->name);
  }
  if (strcasecmp(name, "softmax") == 0)
    return LAYER_REFUSE("there is no such layer. Leave it out: loss=xent applies it.");
  if (strcasecmp(name, "linear") == 0) search.best = "dense";
  if (search.best) return LAYER_REFUSE("there is no such layer. Did you mean %s?", search.best);
  return LAYER_REFUSE(
      "there is no such layer. Separate layers by spaces, and put none inside one; dtrain train "
      "--help lists them.");
}

static dt_status read_option(layer *l, char *text) {
  const char *name = strsep(&text, "=");
  for (int i = 0; text && i < LAYER_MAX_OPTIONS && l->kind->options[i].name; i++)
    if (strcasecmp(name, l->kind->options[i].name) == 0) return l->kind->options[i].read(l, text);
  if (!text && l->kind->flag.name && strcasecmp(name, l->kind->flag.name) == 0)
    return l->kind->flag.read(l, NULL);
  if (l->kind->is_elementwise && name[0] >= '0' && name[0] <= '9')
    return LAYER_REFUSE("that looks like a decimal comma. Write the number with a point, as %s:0.5.",
                        l->kind->name);
  return layer_refuse_spelling(l);
}

static dt_status read_layer(layer *l, char *text) {
  char *head = strsep(&text, ","), fallback[LAYER_TEXT_BYTES];
  DT_TRY(read_kind(strsep(&head, ":"), l));
  if (!head && l->kind->default_argument)
    snprintf(head = fallback, sizeof fallback, "%s", l->kind->default_argument);
  if (!head != !l->kind->read_argument || (head && !*head)) return layer_refuse_spelling(l);
  if (head) DT_TRY(l->kind->read_argument(l, head));
  while (text) DT_TRY(read_option(l, strsep(&text, ",")));
  return l->kind->check ? l->kind->check(l) : DT_OK;
}

/* ---- Reading a net ---- */

#define SPACES " \t\r\n"

/* Takes `mark`, if it comes next. */
static bool take_mark(const char **text, char mark) {
  *text += strspn(*text, SPACES);
  if (**text != mark) return false;
  ++*text;
  return true;
}

static dt_status read_sequence(const char **text, net *n, int depth);

/* Returns why the branches are at fault, or else the layers inside them. */
static dt_status read_branches(const char **text, net *n, int index, int depth) {
  layer *l = &n->layers[index];
  const char *usage = layer_usage(l->kind);
  if (depth == NET_MAX_DEPTH)
    return LAYER_REFUSE("net: layers lie inside each other deeper than the limit of %d.", NET_MAX_DEPTH);
  DT_TRY(read_sequence(text, n, depth + 1));
  l->shortcut = n->count;
  bool has_shortcut = take_mark(text, '|');
  if (has_shortcut) DT_TRY(read_sequence(text, n, depth + 1));
  if (!take_mark(text, ')'))
    return LAYER_REFUSE("net: layer %d, %s, lacks its \")\", or has a second \"|\". Write it as %s.", index,
                        l->kind->name, usage);
  if (l->shortcut == index + 1 || (has_shortcut && n->count == l->shortcut))
    return LAYER_REFUSE("net: layer %d, %s, has an empty branch. Write it as %s.", index, l->kind->name,
                        usage);
  return DT_OK;
}

/* Replaces the last layer, a shorthand, by those that it stands for. */
static dt_status expand_last(net *n, int depth) {
  layer *l = &n->layers[--n->count];
  text_builder builder;
  char *expansion;
  DT_TRY(text_begin(&builder));
  l->kind->expand(l, builder.stream);
  DT_TRY(text_finish(&builder, &expansion));
  *l = (layer){0};
  dt_status status = read_sequence(&(const char *){expansion}, n, depth);
  free(expansion);
  return status;
}

/* Up to a "|", a ")" or the end. */
static dt_status read_sequence(const char **text, net *n, int depth) {
  for (size_t length; *text += strspn(*text, SPACES), (length = strcspn(*text, SPACES "(|)")) > 0;) {
    if (n->count == NET_MAX_LAYERS)
      return LAYER_REFUSE("net has more layers than the limit of %d. Use fewer.", NET_MAX_LAYERS);
    const char *spelling = *text;
    char *word = strndup(spelling, length);
    if (!word) return DT_FAIL(DT_FAILED, "out of memory");
    int index = n->count++;
    layer *l = &n->layers[index];
    dt_status status = read_layer(l, word);
    free(word);
    *text += length;
    if (status == DT_OK && take_mark(text, '(') != l->kind->has_branches) status = layer_refuse_spelling(l);
    if (status != DT_OK)
      return LAYER_REFUSE("net: layer %d, \"%.*s\": %s", index, length < 100 ? (int)length : 100, spelling,
                          error_message());
    if (l->kind->expand) {
      DT_TRY(expand_last(n, depth));
      continue;
    }
    l->shortcut = n->count;
    if (l->kind->has_branches) DT_TRY(read_branches(text, n, index, depth));
    l->end = n->count;
  }
  return DT_OK;
}

static dt_status read_net(const char *text, net *n) {
  DT_TRY(read_sequence(&text, n, 0));
  if (*text)
    return LAYER_REFUSE("net: the \"%c\" after %d layers belongs to none. Remove it, or write %s.", *text,
                        n->count, residual_kind.usage);
  for (int i = 0; i < n->count; i++)
    if (n->layers[i].kind->declare_parameters) return DT_OK;
  return LAYER_REFUSE(
      "net has nothing to train. Give it a dense or conv layer, as in net=\"dense:100 relu dense:10\".");
}

dt_status net_parse(const char *text, net *result) {
  memset(result, 0, sizeof *result);
  char *words;
  DT_TRY(DT_NEW(words, strlen(text) + 1));
  memcpy(words, text, strlen(text) + 1);
  for (char *at = words; (at = strstr(at, NO_BREAK_SPACE));) memset(at, ' ', strlen(NO_BREAK_SPACE));
  dt_status status = read_net(words, result);
  free(words);
  return status;
}

/* ---- Writing ---- */

void layer_append(char text[LAYER_TEXT_BYTES], const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text + strlen(text), LAYER_TEXT_BYTES - strlen(text), format, arguments);
  va_end(arguments);
}

void layer_format_width(const layer *l, char text[LAYER_TEXT_BYTES]) { layer_append(text, ":%d", l->width); }

void layer_append_pair(char text[LAYER_TEXT_BYTES], const char *prefix, int y, int x) {
  layer_append(text, "%s%d", prefix, y);
  if (x != y) layer_append(text, "x%d", x);
}

void layer_append_travel(char text[LAYER_TEXT_BYTES], const window *w, int stride_y, int stride_x) {
  if (w->stride_y != stride_y || w->stride_x != stride_x)
    layer_append_pair(text, ",stride=", w->stride_y, w->stride_x);
  if (w->pad_y != 0 || w->pad_x != 0) layer_append_pair(text, ",pad=", w->pad_y, w->pad_x);
}

const char *layer_format(const layer *l, char text[LAYER_TEXT_BYTES]) {
  snprintf(text, LAYER_TEXT_BYTES, "%s", l->kind->name);
  if (l->kind->format) l->kind->format(l, text);
  return text;
}

/* Returns the end of the text. */
static char *format_sequence(const net *n, int first, int end, char *text) {
  for (int i = first; i < end; i = n->layers[i].end) {
    const layer *l = &n->layers[i];
    if (i > first) *text++ = ' ';
    text += strlen(layer_format(l, text));
    if (!l->kind->has_branches) continue;
    text = format_sequence(n, i + 1, l->shortcut, stpcpy(text, "( "));
    if (l->shortcut < l->end) text = format_sequence(n, l->shortcut, l->end, stpcpy(text, " | "));
    text = stpcpy(text, " )");
  }
  return text;
}

void net_format(const net *n, char text[NET_TEXT_BYTES]) { *format_sequence(n, 0, n->count, text) = '\0'; }

const char *net_layer_name(const net *n, int index, char name[LAYER_NAME_BYTES]) {
  char *end = name;
  for (int i = 0, position = 0;;) {
    const layer *l = &n->layers[i];
    if (index >= l->end) {
      i = l->end, position++;
      continue;
    }
    end += sprintf(end, "%d", position);
    if (index == i) return name;
    end = stpcpy(end, index < l->shortcut ? ".body." : ".shortcut.");
    i = index < l->shortcut ? i + 1 : l->shortcut, position = 0;
  }
}

const char *net_parameter_name(const net *n, const parameter *p, char name[LAYER_NAME_BYTES]) {
  size_t used = strlen(net_layer_name(n, p->layer, name));
  snprintf(name + used, LAYER_NAME_BYTES - used, ".%s", p->name);
  return name;
}

const char *shape_format(shape s, char text[SHAPE_TEXT_BYTES]) {
  if (shape_is_image(s))
    snprintf(text, SHAPE_TEXT_BYTES, "%dx%dx%d", s.channels, s.height, s.width);
  else
    snprintf(text, SHAPE_TEXT_BYTES, "%d", s.channels);
  return text;
}
