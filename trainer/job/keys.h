/* The job file's keys: their values, their defaults, and which go together. */
#ifndef EL_TRAINER_JOB_KEYS_H
#define EL_TRAINER_JOB_KEYS_H

#include "trainer/job/field.h"
#include "trainer/job/job_file.h"

enum { EL_JOB_FILE_KEYS_LIMIT = 128 };

/* Their members are el_job_file's. A key has at most one dot, and those of a section stand
 * together. */
extern const el_field el_job_file_keys[];
extern const size_t el_job_file_key_count;

/* False for a key of another optimizer or schedule than the job's. */
bool el_job_file_key_applies(const el_job_file *job, const char *key);
/* Once all keys are set: checks them against each other, and fills in defaults that depend on
 * others. */
el_status el_job_file_keys_settle(el_job_file *job, el_error *err);

#endif
