/* Makes the layer graph that a job's model.* keys describe. */
#ifndef EL_TRAINER_JOB_NETWORK_H
#define EL_TRAINER_JOB_NETWORK_H

#include "trainer/job/job_file.h"
#include "trainer/model/graph.h"

/* The graph is finished. An error starts with the key at fault. */
el_status el_job_file_network(const el_job_file *job, el_shape input, size_t classes,
                              el_graph **out, el_error *err);

#endif
