#include "trainer/data/decode.h"

#include <stdbool.h>
#include <string.h>

#define FORMATS "a JPEG, PNG, WebP, BMP, TIFF or PPM image"

/* '?' stands for any byte. */
static const struct {
    const char *start;
    el_decoder *decode;
    const char *name; /* of what is not decoded */
} signatures[] = {
    {"\x89PNG\r\n\x1a\n", .decode = el_decode_png},
    {"RIFF????WEBP", .decode = el_decode_webp},
    {"BM", .decode = el_decode_bmp},
    {"II*", .decode = el_decode_tiff},
    {"MM?*", .decode = el_decode_tiff},
    {"II+", .decode = el_decode_tiff}, /* BigTIFF */
    {"MM?+", .decode = el_decode_tiff},
    {"GIF8", .name = "a GIF"},
    {"????ftyp", .name = "a HEIF, an AVIF or a video"},
    {"<", .name = "a web page"},
    {"version https://git-lfs", .name = "a Git LFS pointer"},
};

static bool starts_with(const uint8_t *bytes, size_t count, const char *start)
{
    if (count < strlen(start)) return false;
    for (size_t i = 0; start[i]; i++)
        if (start[i] != '?' && (uint8_t)start[i] != bytes[i]) return false;
    return true;
}

el_status el_decode(el_image *image, const uint8_t *bytes, size_t count, const el_crop_hint *hint,
                    el_error *err)
{
    if (count == 0) return el_fail(err, EL_DAMAGED, "it is empty");
    if (starts_with(bytes, count, "\xff\xd8\xff"))
        return el_decode_jpeg(image, bytes, count, hint, err);
    if (count >= 2 && bytes[0] == 'P' && bytes[1] >= '1' && bytes[1] <= '6')
        return el_decode_pnm(image, bytes, count, err);
    for (size_t i = 0; i < EL_COUNT(signatures); i++) {
        if (!starts_with(bytes, count, signatures[i].start)) continue;
        if (signatures[i].decode) return signatures[i].decode(image, bytes, count, err);
        return el_fail(err, EL_DAMAGED, "it looks like %s, not " FORMATS, signatures[i].name);
    }
    return el_fail(err, EL_DAMAGED, "it is not " FORMATS);
}
