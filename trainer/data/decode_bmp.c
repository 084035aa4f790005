/* Windows and OS/2 bitmaps, which no small, well-kept library reads. */
#include <inttypes.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "trainer/data/decode.h"
#include "trainer/data/little_endian.h"

enum { FILE_HEADER = 14, OS2_HEADER = 12, WINDOWS_HEADER = 40, LONGEST_HEADER = 124 };
enum { PLAIN, RUNS_OF_8, RUNS_OF_4, MASKED };
enum { END_OF_ROW, END_OF_IMAGE, JUMP };

typedef struct {
    const uint8_t *bytes;
    size_t count;
    size_t height, width;
    bool top_down;
    uint32_t depth, encoding;
    size_t start; /* of the pixels */
    uint32_t masks[EL_RGB];
    uint8_t palette[256][EL_RGB];
} bitmap;

static el_status truncated(el_error *err)
{
    return el_fail(err, EL_DAMAGED, "it is a truncated BMP");
}

static el_status read_palette(bitmap *self, size_t header, el_error *err)
{
    size_t entry_bytes = header == OS2_HEADER ? 3 : 4;
    size_t most = (size_t)1 << self->depth;
    size_t colours = header == OS2_HEADER ? 0 : el_little_endian(self->bytes + 46, 4);
    if (colours == 0 || colours > most) colours = most;
    size_t end = FILE_HEADER + header + colours * entry_bytes;
    if (end > self->count) return truncated(err);
    const uint8_t *entry = self->bytes + FILE_HEADER + header;
    for (size_t i = 0; i < colours; i++, entry += entry_bytes)
        for (size_t c = 0; c < EL_RGB; c++)
            self->palette[i][c] = entry[EL_RGB - 1 - c];
    /* Some writers forget the palette when they say where the pixels start. */
    if (self->start == FILE_HEADER + header) self->start = end;
    return EL_OK;
}

static el_status read_masks(bitmap *self, el_error *err)
{
    static const uint32_t usual[][EL_RGB] = {{0x7c00, 0x3e0, 0x1f}, {0xff0000, 0xff00, 0xff}};
    memcpy(self->masks, usual[self->depth > 16], sizeof self->masks);
    if (self->encoding != MASKED) return EL_OK;
    const size_t first = FILE_HEADER + WINDOWS_HEADER;
    if (first + sizeof self->masks > self->count) return truncated(err);
    for (size_t c = 0; c < EL_RGB; c++) {
        self->masks[c] = el_little_endian(self->bytes + first + 4 * c, 4);
        if (self->masks[c] == 0) return el_fail(err, EL_DAMAGED, "it is a BMP that lacks a colour");
    }
    return EL_OK;
}

static bool is_known(uint32_t encoding, uint32_t depth)
{
    bool direct = depth == 16 || depth == 24 || depth == 32;
    switch (encoding) {
    case PLAIN: return direct || depth == 1 || depth == 4 || depth == 8;
    case RUNS_OF_8: return depth == 8;
    case RUNS_OF_4: return depth == 4;
    case MASKED: return direct;
    default: return false;
    }
}

static el_status read_header(bitmap *self, el_error *err)
{
    const uint8_t *bytes = self->bytes;
    if (self->count < FILE_HEADER + OS2_HEADER) return truncated(err);
    size_t header = el_little_endian(bytes + FILE_HEADER, 4);
    bool old = header == OS2_HEADER;
    if (!old && (header < WINDOWS_HEADER || header > LONGEST_HEADER))
        return el_fail(err, EL_DAMAGED, "it is a damaged BMP (its header has %zu bytes)", header);
    if (FILE_HEADER + header > self->count) return truncated(err);
    size_t side_bytes = old ? 2 : 4;
    int64_t height = (int32_t)el_little_endian(bytes + 18 + side_bytes, side_bytes);
    self->start = EL_MAX(el_little_endian(bytes + 10, 4), FILE_HEADER + header);
    self->width = el_little_endian(bytes + 18, side_bytes);
    self->height = (size_t)llabs(height);
    self->top_down = height < 0;
    self->depth = el_little_endian(bytes + 20 + 2 * side_bytes, 2);
    self->encoding = old ? PLAIN : el_little_endian(bytes + 30, 4);
    if (!is_known(self->encoding, self->depth))
        return el_fail(err, EL_DAMAGED,
                       "it is an unusual BMP (%" PRIu32 " bits a pixel, compression %" PRIu32 ")",
                       self->depth, self->encoding);
    EL_TRY(el_image_check_size(self->height, self->width, err));
    EL_TRY(self->depth <= 8 ? read_palette(self, header, err) : read_masks(self, err));
    return self->start < self->count ? EL_OK : truncated(err);
}

/* `y` counts rows in the order of the file. */
static uint8_t *pixel_at(const bitmap *self, el_image *image, size_t y, size_t x)
{
    return image->owned + ((self->top_down ? y : self->height - 1 - y) * self->width + x) * EL_RGB;
}

static const uint8_t *colour_at(const bitmap *self, const uint8_t *indices, size_t x)
{
    size_t bit = x * self->depth;
    unsigned index = (unsigned)indices[bit / 8] >> (8 - self->depth - bit % 8);
    return self->palette[index & ((1U << self->depth) - 1)];
}

static void unmask(const bitmap *self, uint8_t *out, uint32_t pixel)
{
    for (size_t c = 0; c < EL_RGB; c++) {
        int shift = __builtin_ctz(self->masks[c]);
        uint64_t value = (pixel & self->masks[c]) >> shift;
        uint64_t highest = self->masks[c] >> shift;
        out[c] = (uint8_t)(highest == UINT8_MAX ? value : value * UINT8_MAX / highest);
    }
}

static el_status read_rows(const bitmap *self, el_image *image, el_error *err)
{
    size_t row_bits = self->width * self->depth;
    size_t stride = (row_bits + 31) / 32 * 4;
    if ((self->height - 1) * stride + (row_bits + 7) / 8 > self->count - self->start)
        return truncated(err);
    EL_TRY(el_image_init(image, (el_image_shape){EL_RGB, self->height, self->width}, err));
    size_t pixel_bytes = self->depth / 8;
    for (size_t y = 0; y < self->height; y++) {
        const uint8_t *row = self->bytes + self->start + y * stride;
        uint8_t *out = pixel_at(self, image, y, 0);
        for (size_t x = 0; x < self->width; x++, out += EL_RGB) {
            if (self->depth <= 8)
                memcpy(out, colour_at(self, row, x), EL_RGB);
            else
                unmask(self, out, el_little_endian(row + x * pixel_bytes, pixel_bytes));
        }
    }
    return EL_OK;
}

/* Pairs of a length and an index; after a length of 0, an order or that many literal pixels. With
 * no `image`, this only checks that the runs are complete. */
static el_status follow_runs(const bitmap *self, el_image *image, el_error *err)
{
    size_t at = self->start;
    for (size_t y = 0, x = 0; y < self->height;) {
        if (at + 2 > self->count) return truncated(err);
        const uint8_t *pair = self->bytes + at;
        bool literal = pair[0] == 0;
        size_t length = literal ? pair[1] : pair[0];
        if (literal && length == END_OF_IMAGE) break;
        size_t extra = length == JUMP ? 2 : (length * self->depth + 15) / 16 * 2;
        at += 2 + (literal ? extra : 0);
        if (at > self->count) return truncated(err);
        if (literal && length <= JUMP) {
            x = length == JUMP ? x + pair[2] : 0;
            y += length == JUMP ? pair[3] : 1;
            continue;
        }
        for (size_t i = 0; image && i < length && x + i < self->width; i++)
            memcpy(pixel_at(self, image, y, x + i),
                   literal ? colour_at(self, pair + 2, i)
                           : colour_at(self, pair + 1, i % (8 / self->depth)),
                   EL_RGB);
        x += length;
    }
    return EL_OK;
}

el_status el_decode_bmp(el_image *image, const uint8_t *bytes, size_t count, el_error *err)
{
    bitmap self = {.bytes = bytes, .count = count};
    EL_TRY(read_header(&self, err));
    if (self.encoding == PLAIN || self.encoding == MASKED) return read_rows(&self, image, err);
    EL_TRY(follow_runs(&self, NULL, err));
    EL_TRY(el_image_init(image, (el_image_shape){EL_RGB, self.height, self.width}, err));
    /* Runs may skip pixels. */
    for (size_t i = 0; i < self.height * self.width; i++)
        memcpy(image->owned + i * EL_RGB, self.palette[0], EL_RGB);
    return follow_runs(&self, image, err);
}
