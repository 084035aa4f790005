#include <png.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "trainer/data/decode.h"

typedef struct {
    const uint8_t *next;
    size_t left;
    bool starved; /* libpng tells a lack of memory from damage only in words */
    el_error *err;
} decoder;

static void on_error(png_structp png, png_const_charp cause)
{
    decoder *self = png_get_error_ptr(png);
    el_error_set(self->err, EL_DAMAGED, "it is a damaged PNG (%s)", cause);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, png_const_charp cause)
{
    (void)png;
    (void)cause;
}

static png_voidp allocate(png_structp png, png_alloc_size_t bytes)
{
    decoder *self = png_get_mem_ptr(png);
    void *memory = malloc(bytes);
    self->starved |= !memory;
    return memory;
}

static void release(png_structp png, png_voidp memory)
{
    (void)png;
    free(memory);
}

static void read_bytes(png_structp png, png_bytep out, size_t count)
{
    decoder *self = png_get_io_ptr(png);
    if (count > self->left) {
        el_error_set(self->err, EL_DAMAGED, "it is a truncated PNG");
        png_longjmp(png, 1);
    }
    memcpy(out, self->next, count);
    self->next += count;
    self->left -= count;
}

static el_status read_pixels(decoder *self, png_structp png, png_infop info, el_image *image)
{
    png_set_read_fn(png, self, read_bytes);
    /* Skips text, colour profiles and all else that the pixels do not need. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_read_info(png, info);
    el_image_shape shape = {EL_RGB, png_get_image_height(png, info),
                            png_get_image_width(png, info)};
    EL_TRY(el_image_init(image, shape, self->err));
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_strip_alpha(png);
    png_set_gray_to_rgb(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    if (png_get_rowbytes(png, info) != shape.width * EL_RGB) png_error(png, "unusual pixels");
    for (int pass = 0; pass < passes; pass++)
        for (size_t y = 0; y < shape.height; y++)
            png_read_row(png, image->owned + y * shape.width * EL_RGB, NULL);
    return EL_OK;
}

/* Has no variables of its own for the jump to spoil. */
static el_status guard(decoder *self, png_structp png, png_infop info, el_image *image)
{
    if (setjmp(png_jmpbuf(png)) != 0) return self->err->status;
    return read_pixels(self, png, info, image);
}

el_status el_decode_png(el_image *image, const uint8_t *bytes, size_t count, el_error *err)
{
    decoder self = {.next = bytes, .left = count, .err = err};
    png_structp png = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, &self, on_error, on_warning,
                                               &self, allocate, release);
    png_infop info = png ? png_create_info_struct(png) : NULL;
    el_status status = info ? guard(&self, png, info, image) : EL_NOMEM;
    png_destroy_read_struct(&png, &info, NULL);
    return !self.starved && status != EL_NOMEM ? status : el_fail_nomem(err, "decoding it");
}
