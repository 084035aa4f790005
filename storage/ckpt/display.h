/* How elastic-ckpt shows things to people. */
#ifndef EL_STORAGE_DISPLAY_H
#define EL_STORAGE_DISPLAY_H

#include "storage/manifest.h"

/* Short enough to be returned by value, straight into a format's arguments. */
typedef struct {
    char text[32];
} el_cell;

el_cell el_show_size(uint64_t bytes);
/* In UTC; "-" for a time that has no date. */
el_cell el_show_time(double unix_seconds);
uint64_t el_bytes_on_disk(const el_manifest *manifest);

/* Prints one line, and a newline. Nothing in it can drive a terminal or start another line. */
void el_print_line(const char *format, ...) EL_PRINTF(1);
/* A line with the first few, unless there are none. */
void el_print_class_names(const json_t *names);
void el_print_tensors(const el_layout *layout);
/* Releases `value`, which is NULL if memory ran out. */
el_status el_print_json(json_t *value, el_error *err);

#endif
