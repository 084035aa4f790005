/* A TIFF's first page. libtiff undoes the compression, and the colours are worked out here: its own
 * conversion to RGBA multiplies by alpha and rounds 16 bits otherwise than Pillow. */
#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tiffio.h>

#include "common/base/text.h"
#include "trainer/data/decode.h"

enum { CMYK = 4, SAMPLE_LIMIT = 6, SPARE_BLOCK_PIXELS = 1 << 22 };

typedef struct {
    const uint8_t *bytes;
    uint64_t count, position;
    bool truncated;
    char cause[160]; /* libtiff's first error */
} source;

typedef struct {
    TIFF *tiff;
    uint32_t height, width;
    uint32_t block_height, block_width; /* of a strip or a tile */
    uint16_t photometric, bits, samples, orientation;
    bool planar, premultiplied;
    size_t used; /* the first samples of a pixel, on which its colour depends */
    uint16_t *palette[EL_RGB];
    size_t row_bytes, block_bytes; /* in one plane */
} page;

static tmsize_t on_read(thandle_t handle, void *out, tmsize_t wanted)
{
    source *self = handle;
    uint64_t start = EL_MIN(self->position, self->count);
    size_t count = EL_MIN((uint64_t)wanted, self->count - start);
    self->truncated |= count < (size_t)wanted;
    if (count > 0) memcpy(out, self->bytes + start, count);
    self->position = start + count;
    return (tmsize_t)count;
}

static tmsize_t on_write(thandle_t handle, void *bytes, tmsize_t count)
{
    (void)handle, (void)bytes, (void)count;
    return -1;
}

static toff_t on_seek(thandle_t handle, toff_t offset, int whence)
{
    source *self = handle;
    if (whence != SEEK_SET) offset += whence == SEEK_CUR ? self->position : self->count;
    return self->position = offset;
}

static int on_close(thandle_t handle)
{
    (void)handle;
    return 0;
}

static toff_t on_size(thandle_t handle)
{
    return ((const source *)handle)->count;
}

__attribute__((format(printf, 3, 0))) static void on_error(thandle_t handle, const char *module,
                                                           const char *format, va_list args)
{
    (void)module;
    source *self = handle;
    if (self && !*self->cause) el_vformat(self->cause, sizeof self->cause, format, args);
}

/* Before libtiff 4.5, the handlers are the whole process's. */
static void install_handlers(void)
{
    TIFFSetWarningHandler(NULL);
    TIFFSetErrorHandler(NULL);
    TIFFSetErrorHandlerExt(on_error);
}

static el_status damaged(const source *file, el_error *err)
{
    if (file->truncated) return el_fail(err, EL_DAMAGED, "it is a truncated TIFF");
    if (!*file->cause) return el_fail(err, EL_DAMAGED, "it is a damaged TIFF");
    return el_fail(err, EL_DAMAGED, "it is a damaged TIFF (%s)", file->cause);
}

static uint16_t short_field(TIFF *tiff, uint32_t tag)
{
    uint16_t value = 0;
    return TIFFGetFieldDefaulted(tiff, tag, &value) ? value : 0;
}

static uint32_t long_field(TIFF *tiff, uint32_t tag)
{
    uint32_t value = 0;
    return TIFFGetFieldDefaulted(tiff, tag, &value) ? value : 0;
}

/* Sets self->used, and says whether these are pixels that we know. */
static bool understand_colours(page *self)
{
    bool whole_bytes = self->bits == 8 || self->bits == 16;
    uint16_t extra_count = 0;
    const uint16_t *extras = NULL;
    switch (self->photometric) {
    case PHOTOMETRIC_MINISWHITE:
    case PHOTOMETRIC_MINISBLACK: self->used = 1; return self->samples <= 2 && self->bits <= 16;
    case PHOTOMETRIC_PALETTE:
        self->used = 1;
        return self->bits <= 8 && TIFFGetField(self->tiff, TIFFTAG_COLORMAP, &self->palette[0],
                                               &self->palette[1], &self->palette[2]);
    case PHOTOMETRIC_RGB:
        self->premultiplied =
            TIFFGetField(self->tiff, TIFFTAG_EXTRASAMPLES, &extra_count, &extras) &&
            extra_count > 0 && extras[0] == EXTRASAMPLE_ASSOCALPHA;
        self->used = (size_t)EL_RGB + self->premultiplied;
        return whole_bytes;
    case PHOTOMETRIC_SEPARATED: self->used = CMYK; return whole_bytes;
    case PHOTOMETRIC_YCBCR: self->used = EL_RGB; return self->bits == 8;
    default: return false;
    }
}

static el_status read_colours(page *self, el_error *err)
{
    TIFF *tiff = self->tiff;
    uint16_t compression = short_field(tiff, TIFFTAG_COMPRESSION);
    if (!TIFFIsCODECConfigured(compression))
        return el_fail(err, EL_DAMAGED, "it is a TIFF with a compression (%d) that libtiff lacks",
                       compression);
    uint16_t format = short_field(tiff, TIFFTAG_SAMPLEFORMAT);
    if (format != SAMPLEFORMAT_UINT && format != SAMPLEFORMAT_VOID)
        return el_fail(err, EL_DAMAGED,
                       "it is a TIFF of signed or floating-point values, which have no set range");
    self->photometric = short_field(tiff, TIFFTAG_PHOTOMETRIC);
    self->bits = short_field(tiff, TIFFTAG_BITSPERSAMPLE);
    self->samples = short_field(tiff, TIFFTAG_SAMPLESPERPIXEL);
    self->planar = short_field(tiff, TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE;
    if (self->photometric == PHOTOMETRIC_YCBCR && compression == COMPRESSION_JPEG &&
        !self->planar && TIFFSetField(tiff, TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB))
        self->photometric = PHOTOMETRIC_RGB;
    if (understand_colours(self) && self->bits > 0 && self->samples >= self->used &&
        self->samples <= SAMPLE_LIMIT)
        return EL_OK;
    return el_fail(err, EL_DAMAGED,
                   "it is an unusual TIFF (%d channel%s of %d bits, photometric interpretation %d)",
                   self->samples, el_plural(self->samples), self->bits, self->photometric);
}

static el_status read_geometry(page *self, el_error *err)
{
    TIFF *tiff = self->tiff;
    self->height = long_field(tiff, TIFFTAG_IMAGELENGTH);
    self->width = long_field(tiff, TIFFTAG_IMAGEWIDTH);
    self->orientation = short_field(tiff, TIFFTAG_ORIENTATION);
    EL_TRY(el_image_check_size(self->height, self->width, err));
    bool tiled = TIFFIsTiled(tiff);
    self->block_width = tiled ? long_field(tiff, TIFFTAG_TILEWIDTH) : self->width;
    self->block_height = long_field(tiff, tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP);
    if (!tiled) self->block_height = EL_MIN(self->block_height, self->height);
    uint64_t pixels = (uint64_t)self->block_height * self->block_width;
    if (pixels == 0 || pixels > 2 * (uint64_t)self->height * self->width + SPARE_BLOCK_PIXELS)
        return el_fail(err, EL_DAMAGED, "it is a TIFF with tiles of %" PRIu32 "x%" PRIu32 " pixels",
                       self->block_height, self->block_width);
    size_t samples = (size_t)self->block_width * (self->planar ? 1 : self->samples);
    self->row_bytes = (samples * self->bits + 7) / 8;
    self->block_bytes = self->row_bytes * self->block_height;
    return EL_OK;
}

/* From 5 on, the file's rows are the picture's columns. */
static bool is_transposed(const page *self)
{
    return self->orientation >= ORIENTATION_LEFTTOP;
}

/* Where a pixel of the file goes. Pillow turns a TIFF upright, though no other format. */
static uint8_t *pixel_at(const page *self, el_image *image, size_t y, size_t x)
{
    int turn = self->orientation;
    if (turn == ORIENTATION_TOPRIGHT || turn == ORIENTATION_BOTRIGHT ||
        turn == ORIENTATION_RIGHTBOT || turn == ORIENTATION_LEFTBOT)
        x = self->width - 1 - x;
    if (turn == ORIENTATION_BOTRIGHT || turn == ORIENTATION_BOTLEFT ||
        turn == ORIENTATION_RIGHTTOP || turn == ORIENTATION_RIGHTBOT)
        y = self->height - 1 - y;
    size_t place = is_transposed(self) ? x * self->height + y : y * self->width + x;
    return image->owned + place * EL_RGB;
}

/* libtiff has put 16-bit samples into the machine's byte order; others run from the highest bit. */
static unsigned sample_at(const uint8_t *row, size_t index, unsigned bits)
{
    if (bits == 8) return row[index];
    uint16_t value = 0;
    if (bits == 16)
        memcpy(&value, row + 2 * index, sizeof value);
    else
        for (size_t bit = index * bits; bit < (index + 1) * bits; bit++)
            value = (uint16_t)(value << 1 | (row[bit / 8] >> (7 - bit % 8) & 1));
    return value;
}

static void convert(const page *self, const uint8_t *row, size_t x, uint8_t out[EL_RGB])
{
    unsigned bits = self->bits;
    unsigned level[CMYK] = {0};
    for (size_t s = 0; s < self->used; s++) {
        level[s] = self->planar ? sample_at(row + s * self->block_bytes, x, bits)
                                : sample_at(row, x * self->samples + s, bits);
        if (self->photometric == PHOTOMETRIC_PALETTE) break;
        level[s] = bits >= 8 ? level[s] >> (bits - 8) : level[s] * 255 / ((1U << bits) - 1);
    }
    for (size_t c = 0; c < EL_RGB; c++) {
        unsigned value = level[c];
        switch (self->photometric) {
        case PHOTOMETRIC_MINISWHITE: value = 255 - level[0]; break;
        case PHOTOMETRIC_MINISBLACK: value = level[0]; break;
        case PHOTOMETRIC_PALETTE: value = self->palette[c][level[0]] >> 8U; break;
        case PHOTOMETRIC_SEPARATED: value = ((255 - value) * (255 - level[3]) + 127) / 255; break;
        default:
            if (self->premultiplied) value = level[3] ? EL_MIN(value * 255 / level[3], 255) : 0;
        }
        out[c] = (uint8_t)value;
    }
}

/* `block` has room for each plane in use. */
static bool read_block(const page *self, uint32_t top, uint32_t left, uint8_t *block,
                       el_image *image)
{
    TIFF *tiff = self->tiff;
    size_t rows = EL_MIN(self->block_height, self->height - top);
    size_t columns = EL_MIN(self->block_width, self->width - left);
    tmsize_t bytes = (tmsize_t)self->block_bytes;
    for (size_t s = 0; s < (self->planar ? self->used : 1); s++) {
        uint8_t *plane = block + s * self->block_bytes;
        /* Some codecs take a short block for whole, and leave the rest as it was. */
        memset(plane, 0, self->block_bytes);
        tmsize_t got =
            TIFFIsTiled(tiff)
                ? TIFFReadEncodedTile(tiff, TIFFComputeTile(tiff, left, top, 0, (uint16_t)s), plane,
                                      bytes)
                : TIFFReadEncodedStrip(tiff, TIFFComputeStrip(tiff, top, (uint16_t)s), plane,
                                       bytes);
        if (got < (tmsize_t)(rows * self->row_bytes)) return false;
    }
    for (size_t y = 0; y < rows; y++)
        for (size_t x = 0; x < columns; x++)
            convert(self, block + y * self->row_bytes, x, pixel_at(self, image, top + y, left + x));
    return true;
}

static el_status read_blocks(const page *self, const source *file, el_image *image, el_error *err)
{
    uint8_t *block = malloc(self->block_bytes * (self->planar ? self->used : 1));
    if (!block) return el_fail_nomem(err, "decoding it");
    bool sound = true;
    for (uint32_t top = 0; sound && top < self->height; top += self->block_height)
        for (uint32_t left = 0; sound && left < self->width; left += self->block_width)
            sound = read_block(self, top, left, block, image);
    free(block);
    return sound ? EL_OK : damaged(file, err);
}

/* Subsampled luma and chroma are left to libtiff, as Pillow leaves them. Asking for the file's own
 * orientation keeps the rows as they are stored. */
static el_status read_ycbcr(const page *self, const source *file, el_image *image, el_error *err)
{
    uint32_t *raster = calloc((size_t)self->height * self->width, sizeof *raster);
    if (!raster) return el_fail_nomem(err, "decoding it");
    bool sound = TIFFReadRGBAImageOriented(self->tiff, self->width, self->height, raster,
                                           self->orientation, true);
    const uint32_t *pixel = raster;
    for (size_t y = 0; sound && y < self->height; y++)
        for (size_t x = 0; x < self->width; x++, pixel++)
            for (size_t c = 0; c < EL_RGB; c++)
                pixel_at(self, image, y, x)[c] = (uint8_t)(*pixel >> 8 * c);
    free(raster);
    return sound ? EL_OK : damaged(file, err);
}

static el_status read_page(page *self, const source *file, el_image *image, el_error *err)
{
    if (!self->tiff || file->truncated) return damaged(file, err);
    EL_TRY(read_colours(self, err));
    EL_TRY(read_geometry(self, err));
    el_image_shape shape = is_transposed(self)
                               ? (el_image_shape){EL_RGB, self->width, self->height}
                               : (el_image_shape){EL_RGB, self->height, self->width};
    EL_TRY(el_image_init(image, shape, err));
    EL_TRY((self->photometric == PHOTOMETRIC_YCBCR ? read_ycbcr : read_blocks)(self, file, image,
                                                                               err));
    return file->truncated ? damaged(file, err) : EL_OK;
}

el_status el_decode_tiff(el_image *image, const uint8_t *bytes, size_t count, el_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_handlers);
    source file = {.bytes = bytes, .count = count};
    /* libtiff and its codecs tell a lack of memory from damage only in words, but malloc sets this.
     */
    errno = 0;
    page self = {.tiff = TIFFClientOpen("", "rm", &file, on_read, on_write, on_seek, on_close,
                                        on_size, NULL, NULL)};
    el_status status = read_page(&self, &file, image, err);
    bool starved = status == EL_DAMAGED && errno == ENOMEM && !file.truncated;
    if (self.tiff) TIFFClose(self.tiff);
    return starved ? el_fail_nomem(err, "decoding it") : status;
}
