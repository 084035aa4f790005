#include <setjmp.h>
#include <stdbool.h>
#include <stdio.h>

#include <jpeglib.h>
/* This one needs the one above. */
#include <jerror.h>

#include "trainer/data/decode.h"

/* Each scan passes over the whole image, so a small file of many can take hours. */
enum { SCAN_LIMIT = 100, CMYK = 4 };
/* Colour is interpolated, and libjpeg takes the sides of a crop for those of the image. */
enum { MARGIN_PIXELS = 4 };

typedef struct {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    const el_crop_hint *hint;
    jmp_buf escape;
    el_error *err;
} decoder;

static void on_error(j_common_ptr jpeg)
{
    decoder *self = jpeg->client_data;
    char cause[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, cause);
    int code = jpeg->err->msg_code;
    if (code == JERR_OUT_OF_MEMORY || code == JERR_NO_BACKING_STORE)
        (void)el_fail_nomem(self->err, "decoding it");
    else if (code == JWRN_JPEG_EOF)
        el_error_set(self->err, EL_DAMAGED, "it is a truncated JPEG");
    else
        el_error_set(self->err, EL_DAMAGED, "it is a damaged or unusual JPEG (%s)", cause);
    longjmp(self->escape, 1);
}

/* libjpeg would fill the rest of a truncated image with grey. Its other warnings are common in
 * sound collections, and Pillow ignores them too. */
static void on_message(j_common_ptr jpeg, int level)
{
    if (level < 0 && jpeg->err->msg_code == JWRN_JPEG_EOF) on_error(jpeg);
}

static void on_progress(j_common_ptr jpeg)
{
    decoder *self = jpeg->client_data;
    if (self->jpeg.input_scan_number <= SCAN_LIMIT) return;
    el_error_set(self->err, EL_DAMAGED, "it is a JPEG of more than %d scans", SCAN_LIMIT);
    longjmp(self->escape, 1);
}

/* Files hold the inks inverted, as Photoshop writes them. */
static void convert_inks(uint8_t *rgb, const uint8_t *inks, size_t width)
{
    for (size_t x = 0; x < width; x++, inks += CMYK)
        for (size_t c = 0; c < EL_RGB; c++)
            *rgb++ = (uint8_t)((inks[c] * inks[CMYK - 1] + 127) / 255);
}

/* Within a scan of Huffman codes, the only error is to run out of bytes, and the decoder never
 * reads past the marker that ends the image. */
static bool has_end_marker(const struct jpeg_source_mgr *rest)
{
    const uint8_t *bytes = rest->next_input_byte;
    for (size_t end = rest->bytes_in_buffer; end >= 2; end--)
        if (bytes[end - 2] == 0xff && bytes[end - 1] == JPEG_EOI) return true;
    return false;
}

/* Rows may stay unread only if they cannot hide an error. Files of several scans have been read by
 * now, so they would gain little, and rare samplings are not worth the risk. */
static bool may_leave_out(struct jpeg_decompress_struct *jpeg)
{
    return !jpeg_has_multiple_scans(jpeg) && !jpeg->arith_code && jpeg->max_h_samp_factor <= 2 &&
           jpeg->max_v_samp_factor <= 2 && has_end_marker(jpeg->src);
}

/* Moves on to the hint, and returns the window that is then to be read. */
static el_crop narrow_down(decoder *self, el_image_shape shape)
{
    struct jpeg_decompress_struct *jpeg = &self->jpeg;
    if (!self->hint || !may_leave_out(jpeg)) return (el_crop){0, 0, shape.height, shape.width};
    el_crop part = self->hint->choose(self->hint->user, shape);
    size_t right = EL_MIN((size_t)part.left + part.width + MARGIN_PIXELS, shape.width);
    JDIMENSION left = (JDIMENSION)EL_MAX(part.left - MARGIN_PIXELS, 0);
    JDIMENSION width = (JDIMENSION)right - left;
    jpeg_crop_scanline(jpeg, &left, &width);
    if (part.top > 0) jpeg_skip_scanlines(jpeg, (JDIMENSION)part.top);
    return (el_crop){part.top, left, part.height, width};
}

static el_status read_pixels(decoder *self, el_image *image, const uint8_t *bytes, size_t count)
{
    struct jpeg_decompress_struct *jpeg = &self->jpeg;
    jpeg_create_decompress(jpeg);
    jpeg->progress = &self->progress;
    jpeg_mem_src(jpeg, bytes, count);
    jpeg_read_header(jpeg, TRUE);
    size_t width = jpeg->image_width;
    EL_TRY(el_image_init(image, (el_image_shape){EL_RGB, jpeg->image_height, width}, self->err));
    bool inked = jpeg->num_components == CMYK;
    jpeg->out_color_space = inked ? JCS_CMYK : JCS_RGB;
    jpeg->dct_method = JDCT_ISLOW;
    jpeg_start_decompress(jpeg);
    JSAMPARRAY inks =
        jpeg->mem->alloc_sarray((j_common_ptr)jpeg, JPOOL_IMAGE, jpeg->image_width * CMYK, 1);
    el_crop part = narrow_down(self, image->shape);
    while (jpeg->output_scanline < (size_t)part.top + part.height) {
        uint8_t *row = image->owned + (jpeg->output_scanline * width + (size_t)part.left) * EL_RGB;
        if (jpeg_read_scanlines(jpeg, inked ? inks : &row, 1) != 1)
            return el_fail(self->err, EL_DAMAGED, "it is a truncated JPEG");
        if (inked) convert_inks(row, inks[0], part.width);
    }
    return EL_OK;
}

/* Has no variables of its own for the jump to spoil. */
static el_status guard(decoder *self, el_image *image, const uint8_t *bytes, size_t count)
{
    if (setjmp(self->escape) != 0) return self->err->status;
    return read_pixels(self, image, bytes, count);
}

el_status el_decode_jpeg(el_image *image, const uint8_t *bytes, size_t count,
                         const el_crop_hint *hint, el_error *err)
{
    decoder self = {.progress.progress_monitor = on_progress, .hint = hint, .err = err};
    self.jpeg.client_data = &self;
    self.jpeg.err = jpeg_std_error(&self.errors);
    self.errors.error_exit = on_error;
    self.errors.emit_message = on_message;
    el_status status = guard(&self, image, bytes, count);
    jpeg_destroy_decompress(&self.jpeg);
    return status;
}
