/* The class names of the weights that --evaluate scores, by which the test set is then labelled.
 */
#ifndef EL_TRAINER_APP_TRAINED_CLASSES_H
#define EL_TRAINER_APP_TRAINED_CLASSES_H

#include "trainer/app/arguments.h"
#include "trainer/job/job_file.h"

/* Adds them to an empty list, if there are any. *is_ours is true for a checkpoint of ours. */
el_status el_trained_classes_read(const el_arguments *arguments, const el_job_file *file,
                                  el_name_list *out, bool *is_ours, el_error *err);

#endif
