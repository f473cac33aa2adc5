#include "src/net/net.h"
#include "tests/fuzz/support.h"

#include <stdlib.h>
#include <string.h>

static void fold(const net *n) {
  static net folded;
  static const float zeros[1 << 16];
  float *values;
  if (n->parameters > sizeof zeros / sizeof *zeros) return;
  REQUIRE(net_fold(n, zeros, &folded, &values) == DT_OK);
  REQUIRE(folded.outputs == n->outputs && (folded.count < n->count) == net_can_fold(n));
  free(values);
}

static void lower(net *n, shape input) {
  static net_stages lowered;
  if (!fuzz_accepted(net_infer_shapes(n, input))) return;
  net_lower(n, &lowered);
  size_t parameters = 0;
  for (int i = 0; i < lowered.count; i++)
    for (int k = 0; k < lowered.stages[i].parameter_count; k++)
      parameters += n->table[lowered.stages[i].first_parameter + k].count;
  REQUIRE(parameters == n->parameters && parameters <= NET_MAX_PARAMETERS);
  fold(n);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static net parsed, again;
  static char spelled[NET_TEXT_BYTES], respelled[NET_TEXT_BYTES];
  char *text = strndup((const char *)data, size);
  REQUIRE(text);
  if (fuzz_accepted(net_parse(text, &parsed))) {
    net_format(&parsed, spelled);
    REQUIRE(net_parse(spelled, &again) == DT_OK);
    net_format(&again, respelled);
    REQUIRE(again.count == parsed.count && strcmp(spelled, respelled) == 0);
    lower(&parsed, (shape){784, 1, 1});
    lower(&parsed, (shape){3, 33, 20});
    lower(&parsed, (shape){1, 4096, 4096});
  }
  free(text);
  return 0;
}
