/* Rank 1 of 4 is given a shared text. The input is a byte of flags, the text's length in 8 bytes,
 * and the text. It is what the parent sends, and what the child sends too. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fuzz.h"
#include "trainer/comm/tree.h"

#define WHAT "a text"

enum { UNTAGGED = 1, BLOCK_BYTES = 8 * 1024, STREAM_BYTES = 64 << 10 };

/* No mutation would guess the tags, so they are put in. */
static size_t add_tags(uint8_t *stream, const uint8_t *data, size_t size)
{
    uint64_t words = el_get_u64(data) / 8 + 1;
    el_put_u64(stream, el_random_named(el_random(1, 3 + EL_TREE_MAX), WHAT));
    memcpy(stream + 8, data, 8);
    size_t used = 16;
    for (size_t at = 8; at < size && used + 8 + BLOCK_BYTES <= STREAM_BYTES; at += BLOCK_BYTES) {
        size_t block = EL_MIN(size - at, BLOCK_BYTES);
        el_put_u64(stream + used, el_random_named(el_random(2, 3 * words + EL_TREE_SUM), WHAT));
        memcpy(stream + used + 8, data + at, block);
        used += 8 + block;
    }
    return used;
}

bool fuzz_one(const uint8_t *data, size_t size)
{
    if (size < 9) return false;
    uint8_t tagged[STREAM_BYTES];
    const uint8_t *stream = data[0] & UNTAGGED ? data + 1 : tagged;
    size_t bytes = data[0] & UNTAGGED ? size - 1 : add_tags(tagged, data + 1, size - 1);
    int parent[2], child[2];
    fuzz_socket(stream, bytes, parent);
    fuzz_socket(stream, bytes, child);
    el_links links = el_links_init(1, 4);
    links.connections[EL_LINK_PARENT].fd = parent[0];
    links.connections[EL_LINK_LEFT_CHILD].fd = child[0];

    el_error err;
    el_wait wait = el_wait_begin(WHAT, -1, 0);
    char *text = NULL;
    bool accepted = el_tree_share_text(&links, NULL, &text, &wait, &err) == EL_OK;
    EL_ASSERT(!accepted || strlen(text) < bytes);
    free(text);
    el_links_close(&links);
    close(parent[1]);
    close(child[1]);
    return accepted;
}
