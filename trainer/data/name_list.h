/* A long list of short texts, in two allocations. Zero is an empty one. */
#ifndef EL_TRAINER_DATA_NAME_LIST_H
#define EL_TRAINER_DATA_NAME_LIST_H

#include <stdbool.h>
#include <stdint.h>

#include "common/base/error.h"

typedef struct {
    uint64_t offset; /* in the text */
    uint32_t tag;    /* this and the flag are the caller's */
    bool flag;
} el_name;

typedef struct {
    el_name *items;
    size_t count, capacity;
    char *text;
    size_t text_bytes, text_capacity;
} el_name_list;

void el_name_list_deinit(el_name_list *list);
/* Empties it, and keeps its memory. */
void el_name_list_clear(el_name_list *list);
/* Texts that el_name_list_at has given may move. */
el_status el_name_list_add(el_name_list *list, const char *text, uint32_t tag, bool flag,
                           el_error *err);
const char *el_name_list_at(const el_name_list *list, size_t index);
/* Sorts by bytes, which for UTF-8 is Python's order. */
void el_name_list_sort(el_name_list *list);
/* In a sorted list; the count if it is not there. */
size_t el_name_list_find(const el_name_list *list, const char *text);
size_t el_name_list_bytes(const el_name_list *list);

#endif
