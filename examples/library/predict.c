/* predict MODEL: reads rows of numbers from standard input, and prints each row's outputs. */
#include <dtrain.h>
#include <stdio.h>

int main(int argc, char **argv) {
  dtrain_model *model;
  dtrain_context *context;
  if (dtrain_model_open(argc > 1 ? argv[1] : "model.safetensors", &model) ||
      dtrain_context_create(model, &context))
    return fprintf(stderr, "%s\n", dtrain_last_error()), 1;
  if (dtrain_model_takes_sentences(model)) return fputs("This model needs a sentence a call.\n", stderr), 1;
  size_t inputs = dtrain_model_inputs(model), outputs = dtrain_model_outputs(model);
  float x[inputs], y[outputs];
  for (size_t count = 1; scanf("%f", &x[(count - 1) % inputs]) == 1; count++) {
    if (count % inputs != 0) continue;
    if (dtrain_predict(context, x, 1, y)) return fprintf(stderr, "%s\n", dtrain_last_error()), 1;
    for (size_t i = 0; i < outputs; i++) printf("%.9g%c", y[i], i + 1 < outputs ? ' ' : '\n');
  }
  dtrain_context_destroy(context);
  dtrain_model_close(model);
  if (!feof(stdin)) return fputs("Give numbers, with white space between them.\n", stderr), 1;
}
