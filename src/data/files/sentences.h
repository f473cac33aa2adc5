/* Inputs and targets that are paired by the names of their sentences, as Kaldi's utterances are. */
#pragma once

#include "src/data/files/file_list.h"

bool sentences_have_names(const file_list *list);

/* Leaves both lists with the inputs' sentences that have targets, in the inputs' order, and warns of the
 * rest. Refuses a pair of different lengths. */
dt_status sentences_pair_by_name(file_list *inputs, file_list *targets);
