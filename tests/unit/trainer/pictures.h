/* Small data sets on disk, for the tests of trainer/data. */
#ifndef EL_TESTS_PICTURES_H
#define EL_TESTS_PICTURES_H

#include "support.h"

#include "trainer/data/dataset.h"

el_path path_in(const char *folder, const char *name);
/* These two make any folders that are missing. */
void write_bytes(const char *folder, const char *name, const void *bytes, size_t count);
/* A BMP of 4x4 pixels, whose bytes count up from `first`. */
void write_picture(const char *folder, const char *name, uint8_t first);
/* Their first bytes are 0, 1, 2, ... in the order given. */
#define write_pictures(folder, ...) write_numbered(folder, (const char *const[]){__VA_ARGS__, NULL})
void write_numbered(const char *folder, const char *const *names);

/* For an image folder, with a centre crop to 4x4. */
el_data_config folder_config(const char *folder);
el_dataset *load_dataset(const el_data_config *config);
void assert_data_refused(const el_data_config *config, const char *cause);
/* Appends "LABEL:FIRST_BYTE ", or "- " for a sample that is left out. */
el_status take_sample(const el_dataset *dataset, el_split split, size_t index, char out[256],
                      el_error *err);
/* `expected` is that for each sample of the set. */
void assert_samples(const el_data_config *config, el_split split, const char *expected);

#endif
