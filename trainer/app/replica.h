/* The state that every rank holds a copy of, as libelastic sees it: a model's tensors, and then its
 * optimizer's, which are named as in optimizer/conv1.weight/momentum_buffer. */
#ifndef EL_TRAINER_APP_REPLICA_H
#define EL_TRAINER_APP_REPLICA_H

#include "elastic.h"
#include "trainer/model/optimizer.h"

typedef struct el_replica el_replica;

/* Borrows both. */
el_status el_replica_create(el_model *model, const el_optimizer *optimizer, el_replica **out,
                            el_error *err);
void el_replica_destroy(el_replica *replica);

/* `adopt` checks all names, types and shapes before it copies anything. Optimizer state that is
 * missing starts from zero, and any that this replica has no use for is left out. */
elastic_callbacks el_replica_callbacks(el_replica *replica);
elastic_place el_replica_place;

#endif
