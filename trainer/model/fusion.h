/* Finds the batch norms that can do the addition and the ReLU after them as well. Those layers cost
 * only their trips through memory, and the values in between then never go there. */
#ifndef EL_MODEL_FUSION_H
#define EL_MODEL_FUSION_H

#include "trainer/model/graph.h"

/* Sets every layer's `fusion`. */
void el_fuse_layers(el_graph *graph);

#endif
