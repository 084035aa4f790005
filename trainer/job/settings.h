/* What peers and checkpoints must agree on, beyond what libelastic records itself (epochs, seed,
 * batch sizes and sample counts). */
#ifndef EL_TRAINER_JOB_SETTINGS_H
#define EL_TRAINER_JOB_SETTINGS_H

#include "trainer/job/job_file.h"

/* A flat JSON object, the same for all spellings of a job and all places of its data, which must
 * have been loaded. Free the result. */
el_status el_job_file_settings(const el_job_file *job, const el_dataset_info *data, char **out,
                               el_error *err);

#endif
