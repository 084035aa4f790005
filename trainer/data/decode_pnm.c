/* Netpbm's PBM, PGM and PPM, in text (P1 to P3) and in binary (P4 to P6). libnetpbm ends the
 * process on a bad file. */
#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "trainer/data/decode.h"

enum { NUMBER_LIMIT = 1000000000 };

typedef struct {
    const uint8_t *at, *end;
    const char *name;
    bool is_text, is_bitmap;
    size_t channels, height, width;
    size_t white; /* the header's maxval */
} portable_map;

static el_status fail(const portable_map *self, el_error *err)
{
    return el_fail(err, EL_DAMAGED, "it is a %s %s", self->at < self->end ? "damaged" : "truncated",
                   self->name);
}

static bool is_space(uint8_t byte)
{
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

static void skip_comment(portable_map *self)
{
    if (self->at == self->end || *self->at != '#') return;
    while (self->at < self->end && *self->at != '\n' && *self->at != '\r')
        self->at++;
}

static void skip_space(portable_map *self)
{
    for (skip_comment(self); self->at < self->end && is_space(*self->at); skip_comment(self))
        self->at++;
}

/* Also takes the one space after it. Without that, a number may have been cut short, unless a
 * further digit would take it over `highest`. */
static bool read_number(portable_map *self, size_t highest, size_t *out)
{
    skip_space(self);
    const uint8_t *first = self->at;
    for (*out = 0; self->at < self->end && *self->at >= '0' && *self->at <= '9'; self->at++) {
        *out = *out * 10 + (size_t)(*self->at - '0');
        if (*out > highest) return false;
    }
    if (self->at == first) return false;
    if (self->at == self->end) return *out == 0 || *out * 10 > highest;
    skip_comment(self);
    return self->at == self->end || is_space(*self->at++);
}

static size_t least_pixel_bytes(const portable_map *self)
{
    size_t values = self->height * self->width * self->channels;
    if (self->is_text) return values;
    if (self->is_bitmap) return self->height * ((self->width + 7) / 8);
    return self->white > UINT8_MAX ? 2 * values : values;
}

static el_status read_header(portable_map *self, el_error *err)
{
    if (!read_number(self, NUMBER_LIMIT, &self->width) ||
        !read_number(self, NUMBER_LIMIT, &self->height) ||
        (!self->is_bitmap && !read_number(self, UINT16_MAX, &self->white)) || self->white == 0)
        return fail(self, err);
    EL_TRY(el_image_check_size(self->height, self->width, err));
    if (least_pixel_bytes(self) <= (size_t)(self->end - self->at)) return EL_OK;
    self->at = self->end;
    return fail(self, err);
}

/* In a bitmap 1 is black, and each binary row starts on a byte. */
static bool read_bit(portable_map *self, size_t x, size_t *out)
{
    if (!self->is_text) {
        *out = !(*self->at >> (7 - x % 8) & 1);
        self->at += x % 8 == 7 || x + 1 == self->width;
        return true;
    }
    skip_space(self);
    if (self->at == self->end || (*self->at != '0' && *self->at != '1')) return false;
    *out = *self->at++ == '0';
    return true;
}

static bool read_value(portable_map *self, size_t x, size_t *out)
{
    if (self->is_bitmap) return read_bit(self, x, out);
    if (self->is_text) return read_number(self, self->white, out);
    *out = *self->at++;
    if (self->white > UINT8_MAX) *out = *out << 8 | *self->at++;
    return true;
}

/* Rounds as Pillow does: the quotient first, and halves to even. */
static uint8_t scale(size_t value, size_t white)
{
    if (white == UINT8_MAX) return (uint8_t)value;
    return (uint8_t)lrint((double)EL_MIN(value, white) / (double)white * UINT8_MAX);
}

el_status el_decode_pnm(el_image *image, const uint8_t *bytes, size_t count, el_error *err)
{
    static const char *const names[] = {"PBM", "PGM", "PPM"};
    EL_ASSERT(count >= 2 && bytes[1] >= '1' && bytes[1] <= '6');
    int kind = (bytes[1] - '1') % 3;
    portable_map self = {.at = bytes + 2,
                         .end = bytes + count,
                         .name = names[kind],
                         .is_text = bytes[1] <= '3',
                         .is_bitmap = kind == 0,
                         .channels = kind == 2 ? EL_RGB : 1,
                         .white = 1};
    EL_TRY(read_header(&self, err));
    EL_TRY(el_image_init(image, (el_image_shape){EL_RGB, self.height, self.width}, err));
    uint8_t *out = image->owned;
    for (size_t y = 0; y < self.height; y++) {
        for (size_t x = 0; x < self.width; x++, out += EL_RGB) {
            for (size_t c = 0; c < self.channels; c++) {
                size_t value;
                if (!read_value(&self, x, &value)) return fail(&self, err);
                out[c] = scale(value, self.white);
            }
            if (self.channels == 1) out[1] = out[2] = out[0];
        }
    }
    return EL_OK;
}
