/* Training and validation rows that are mixed from a corpus on the device, slab by slab.
 *
 * An epoch hears every piece of speech `mixtures` times. The pieces are laid end to end in a random order,
 * that run of frames is cut into slabs, and each slab's rows are shuffled. Every rank mixes the whole slab.
 * Where rows are sequences, each is a piece, and a rank mixes only its own.
 *
 * The corpus must outlive whatever is opened on it. */
#pragma once

#include "src/data/loader/iterator.h"
#include "src/data/loader/source.h"
#include "src/data/mixtures/conditions.h"
#include "src/formats/model/norm.h"

typedef struct {
  int mixtures;
  conditions conditions;
  mix_target target;
  int offset;                /* the place in a row's window of the frame whose target it has */
  uint64_t seed, split_seed; /* of training's mixtures, and of validation's */
} mixture_options;

dt_status mixture_source_open(const corpus *c, const mixture_options *mixing, const source_options *options,
                              source **out);

/* The same mixtures every time, of the recordings that training does not hear, and not augmented. */
int64_t mixture_valid_rows(const corpus *c, const mixture_options *mixing);
dt_status mixture_iterator_open(const corpus *c, const mixture_options *mixing,
                                const iterator_options *options, iterator **out);

/* Of the features and of the targets, over the first mixtures of the first epoch. Either may be NULL. */
dt_status mixture_statistics(const corpus *c, const mixture_options *mixing, norm *inputs, norm *targets);
