/* Reads runs of bytes from a file, from the entries of a zip archive, or from memory. It holds
 * none of a file's bytes, and trusts none of its sizes. Errors do not name the file. */
#ifndef EL_WEIGHTS_INPUT_H
#define EL_WEIGHTS_INPUT_H

#include <stdbool.h>
#include <stdint.h>

#include "common/base/error.h"

typedef struct el_input el_input;

typedef struct {
    uint64_t start; /* an offset; in an archive, the index of the entry */
    uint64_t bytes;
} el_region;

/* Whether a file's name, as another file gives it, is relative and has no "..". Links are not
 * looked at: Hugging Face's cache is made of them. */
bool el_stays_in_folder(const char *name);

el_status el_input_open(const char *path, el_input **out, el_error *err);
/* The memory stays borrowed. */
el_status el_input_of_memory(const uint8_t *bytes, size_t count, el_input **out, el_error *err);
/* Of only those bytes of the file, which must have them. */
el_status el_input_open_part(const char *path, el_region part, el_input **out, el_error *err);

/* For regions that lie in no one place, and that someone else numbers and puts together. */
typedef struct {
    /* Writes all of the region's bytes. */
    el_status (*read)(void *user, el_region region, void *out, el_error *err);
    el_status (*check_all)(void *user, bool *checksummed, el_error *err);
    void (*destroy)(void *user);
} el_assembler;

/* From now on the assembler gives the regions, from files of `bytes` in all. The input owns `user`.
 */
void el_input_delegate(el_input *input, const el_assembler *assembler, void *user, uint64_t bytes);
void el_input_close(el_input *input);

/* Of the whole file. */
uint64_t el_input_bytes(const el_input *input);
/* The most that a file of this size may unpack to, by compression and by sharing storage. */
uint64_t el_input_unpacked_limit(const el_input *input);
/* EL_DAMAGED unless the region lies within the file. */
el_status el_input_region(const el_input *input, uint64_t start, uint64_t bytes, el_region *out,
                          el_error *err);

/* From now on, regions are the entries of the zip archive that the file is. */
el_status el_input_unzip(el_input *input, size_t *out_entries, el_error *err);
/* The name lives as long as the input. */
el_status el_input_entry(el_input *input, size_t index, const char **out_name, el_region *out,
                         el_error *err);

/* Whether an entry has a checksum. PyTorch can be told to leave them out. */
bool el_input_has_checksum(el_input *input, el_region entry);
/* Checks whatever has a checksum and has not been read. Clears *checksummed if anything has none.
 */
el_status el_input_check_all(el_input *input, bool *checksummed, el_error *err);

/* The first read of an entry checks all of it against its checksum. EL_DAMAGED once the
 * reads add up to many times the unpacked limit. */
el_status el_input_read(el_input *input, el_region region, uint64_t offset, void *out, size_t count,
                        el_error *err);

/* Reads a region from front to back, in small pieces. Set the first two fields, and zero the rest.
 */
typedef struct {
    el_input *input;
    el_region region;
    uint64_t position;
    uint64_t reads;
    uint64_t buffer_start, buffer_end;
    uint8_t buffer[16384];
} el_stream;

el_status el_stream_read(el_stream *stream, void *out, size_t count, el_error *err);
el_status el_stream_skip(el_stream *stream, uint64_t count, el_error *err);
/* An unsigned little-endian integer of up to 8 bytes. */
el_status el_stream_number(el_stream *stream, size_t bytes, uint64_t *out, el_error *err);

#endif
