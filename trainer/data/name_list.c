#include "trainer/data/name_list.h"

#include <stdlib.h>
#include <string.h>

void el_name_list_deinit(el_name_list *list)
{
    free(list->items);
    free(list->text);
}

void el_name_list_clear(el_name_list *list)
{
    list->count = list->text_bytes = 0;
}

/* NULL, with nothing changed, if memory ran out. */
static void *grow(void *memory, size_t *capacity, size_t needed, size_t item_bytes)
{
    if (needed <= *capacity) return memory;
    size_t ample = needed + needed / 2;
    void *grown = reallocarray(memory, ample, item_bytes);
    if (grown) *capacity = ample;
    return grown;
}

el_status el_name_list_add(el_name_list *list, const char *text, uint32_t tag, bool flag,
                           el_error *err)
{
    size_t bytes = strlen(text) + 1;
    el_name *items = grow(list->items, &list->capacity, list->count + 1, sizeof *items);
    if (items) list->items = items;
    char *texts = grow(list->text, &list->text_capacity, list->text_bytes + bytes, 1);
    if (texts) list->text = texts;
    if (!items || !texts) return el_fail_nomem(err, "listing the images");
    items[list->count++] = (el_name){list->text_bytes, tag, flag};
    memcpy(texts + list->text_bytes, text, bytes);
    list->text_bytes += bytes;
    return EL_OK;
}

const char *el_name_list_at(const el_name_list *list, size_t index)
{
    EL_ASSERT(index < list->count);
    return list->text + list->items[index].offset;
}

static int compare(const void *a, const void *b, void *user)
{
    const char *text = user;
    return strcmp(text + ((const el_name *)a)->offset, text + ((const el_name *)b)->offset);
}

void el_name_list_sort(el_name_list *list)
{
    if (list->count == 0) return;
    qsort_r(list->items, list->count, sizeof *list->items, compare, list->text);
}

size_t el_name_list_find(const el_name_list *list, const char *text)
{
    for (size_t low = 0, high = list->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        int order = strcmp(el_name_list_at(list, middle), text);
        if (order == 0) return middle;
        if (order < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return list->count;
}

size_t el_name_list_bytes(const el_name_list *list)
{
    return list->count * sizeof *list->items + list->text_bytes;
}
