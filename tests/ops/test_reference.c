/* Checks of what the backends are checked against. */
#include "base/random.h"
#include "tests/ops/harness.h"

#include <math.h>

/* The known answers that come with Random123, the algorithm's own library. */
void test_philox(void **state) {
  (void)state;
  static const struct {
    uint64_t key;
    uint32_t counter[4], want[4];
  } answers[] = {
      {0, {0, 0, 0, 0}, {0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8}},
      {UINT64_MAX, {~0u, ~0u, ~0u, ~0u}, {0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD}},
      {0x299F31D0A4093822,
       {0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344},
       {0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1}},
  };
  for (size_t i = 0; i < COUNT_OF(answers); i++) {
    const uint32_t *c = answers[i].counter;
    random_block block = random_philox(answers[i].key, c[0], c[1], c[2], c[3]);
    assert_memory_equal(block.word, answers[i].want, sizeof block.word);
    assert_int_equal(random_half(block, 8 + 2), answers[i].want[1] & 0xFFFF);
    assert_int_equal(random_half(block, 7), answers[i].want[3] >> 16);
  }
}

static double loss_with(reference *r, const trial *t, size_t index, double shift) {
  double *weight = &r->state[PART_WEIGHTS][index], before = *weight;
  *weight += shift;
  double loss = reference_forward(r, &t->host, 0, t->steps[0].rows, &t->steps[0]) * t->steps[0].row_weight;
  *weight = before;
  return loss;
}

/* Central differences at a few parameters of each tensor. Draws are the same on both sides. */
void test_finite_differences(void **state) {
  enum { SAMPLES = 5 };
  const double shift = 1e-6;
  trial *t = trial_create(*state);
  reference *r = trial_reference(t, &t->start, (arithmetic){0});
  loss_with(r, t, 0, 0);
  reference_backward(r);
  tensor tensors[NET_MAX_TENSORS];
  int count = trial_tensors(t, PART_MOMENT, tensors);
  for (const tensor *part = tensors; part < tensors + count; part++) {
    if (!parameter_is_trained(&t->net.table[part - tensors])) continue;
    double size = root_mean_square(r->gradient + part->first, part->count);
    assert_true(size > 1e-6);
    for (size_t sample = 0; sample < SAMPLES; sample++) {
      size_t i = part->first + (part->count - 1) * sample / (SAMPLES - 1);
      double slope = (loss_with(r, t, i, shift) - loss_with(r, t, i, -shift)) / (2 * shift);
      if (!(fabs(slope - r->gradient[i]) <= 1e-5 * size))
        fail_msg("%s, value %zu: %.9g, but the loss's slope is %.9g", part->name, i - part->first,
                 r->gradient[i], slope);
    }
  }
  reference_destroy(r);
  trial_destroy(t);
}
