/* Finds the folders and the labels files of an image folder's training and test sets. */
#ifndef EL_TRAINER_DATA_SPLIT_PATHS_H
#define EL_TRAINER_DATA_SPLIT_PATHS_H

#include "trainer/data/config.h"

/* Both are "" if there is no such set. */
typedef struct {
    el_path folder; /* "" if it is left to the labels file's paths to show */
    el_path labels; /* "" if each class has a folder */
} el_split_paths;

/* There is always a training set, unless the data is only for evaluating and has a test set. */
el_status el_split_paths_find(const el_data_config *config, el_split_paths out[EL_SPLITS],
                              el_error *err);

/* "data.train_dir" or "data.test_dir". */
const char *el_split_folder_key(el_split split);

#endif
