/* tests/oracle/images.py compares the pixels with Pillow's. */
#include "support.h"

#include <glob.h>
#include <stdio.h>

#include <jpeglib.h>

#include "common/base/random.h"
#include "trainer/data/decode.h"

static size_t allocations_left = SIZE_MAX;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
void *__real_malloc(size_t bytes);
void *__wrap_malloc(size_t bytes);

void *__wrap_malloc(size_t bytes)
{
    return allocations_left-- == 0 ? NULL : __real_malloc(bytes);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

typedef struct {
    uint8_t *bytes;
    size_t count;
} file;

static file read_file(const char *path)
{
    el_error err;
    char *bytes;
    size_t count;
    assert_ok(el_read_file(path, 1 << 20, EL_IO, &bytes, &count, &err));
    return (file){(uint8_t *)bytes, count};
}

static void for_each_sound_file(void (*check)(file sound, const el_image *whole))
{
    glob_t found;
    assert_int_equal(glob(CORPUS "/valid-*", 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        el_error err;
        el_image whole = {0};
        file sound = read_file(found.gl_pathv[i]);
        assert_ok(el_decode(&whole, sound.bytes, sound.count, NULL, &err));
        check(sound, &whole);
        el_image_deinit(&whole);
        free(sound.bytes);
    }
    globfree(&found);
}

static void check_cuts(file sound, const el_image *whole)
{
    for (size_t count = 0; count < sound.count; count++) {
        uint8_t *cut = malloc(EL_MAX(count, 1)); /* so that ASan sees a read beyond its end */
        assert_non_null(cut);
        memcpy(cut, sound.bytes, count);
        el_error err;
        el_image image = {0};
        el_status status = el_decode(&image, cut, count, NULL, &err);
        if (status == EL_OK)
            assert_memory_equal(image.pixels, whole->pixels, el_image_values(whole->shape));
        else
            assert_int_equal(status, EL_DAMAGED);
        el_image_deinit(&image);
        free(cut);
    }
}

static void a_file_cut_at_any_byte_is_bad_unless_no_pixel_is_lost(void **state)
{
    (void)state;
    for_each_sound_file(check_cuts);
}

static void check_starving(file sound, const el_image *whole)
{
    (void)whole;
    el_status status = EL_NOMEM;
    size_t allowed = 0;
    for (; status == EL_NOMEM; allowed++) {
        el_error err;
        el_image image = {0};
        allocations_left = allowed;
        status = el_decode(&image, sound.bytes, sound.count, NULL, &err);
        allocations_left = SIZE_MAX;
        el_image_deinit(&image);
    }
    assert_true(status == EL_OK && allowed > 1);
}

static void a_lack_of_memory_never_makes_an_image_bad(void **state)
{
    (void)state;
    for_each_sound_file(check_starving);
}

/* Noise, so that any wrong neighbour shows in the interpolated colours. */
static file make_jpeg(int across, int down, unsigned restart_every, uint64_t key)
{
    enum { WIDTH = 83, HEIGHT = 61 };
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct jpeg = {.err = jpeg_std_error(&errors)};
    unsigned char *bytes = NULL;
    unsigned long count = 0;
    jpeg_create_compress(&jpeg);
    jpeg_mem_dest(&jpeg, &bytes, &count);
    jpeg.image_width = WIDTH;
    jpeg.image_height = HEIGHT;
    jpeg.input_components = EL_RGB;
    jpeg.in_color_space = JCS_RGB;
    jpeg_set_defaults(&jpeg);
    jpeg.comp_info[0].h_samp_factor = across;
    jpeg.comp_info[0].v_samp_factor = down;
    jpeg.restart_interval = restart_every;
    jpeg_start_compress(&jpeg, TRUE);
    for (size_t y = 0; y < HEIGHT; y++) {
        uint8_t row[WIDTH * EL_RGB];
        for (size_t x = 0; x < sizeof row; x++)
            row[x] = (uint8_t)el_random(key, y * sizeof row + x);
        assert_int_equal(jpeg_write_scanlines(&jpeg, &(JSAMPROW){row}, 1), 1);
    }
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    return (file){bytes, count};
}

static el_crop random_part(const void *user, el_image_shape shape)
{
    uint64_t key = *(const uint64_t *)user;
    size_t top = el_random(key, 0) % shape.height;
    size_t left = el_random(key, 1) % shape.width;
    return (el_crop){(ptrdiff_t)top, (ptrdiff_t)left, 1 + el_random(key, 2) % (shape.height - top),
                     1 + el_random(key, 3) % (shape.width - left)};
}

static void check_parts(file sound, const el_image *whole)
{
    size_t channels = whole->shape.channels;
    for (uint64_t key = 0; key < 300; key++) {
        el_error err;
        el_image image = {0};
        const el_crop_hint hint = {random_part, &key};
        assert_ok(el_decode(&image, sound.bytes, sound.count, &hint, &err));
        el_crop part = random_part(&key, whole->shape);
        for (size_t y = (size_t)part.top; y < (size_t)part.top + part.height; y++) {
            size_t at = (y * whole->shape.width + (size_t)part.left) * channels;
            assert_memory_equal(image.pixels + at, whole->pixels + at, part.width * channels);
        }
        el_image_deinit(&image);
    }
}

static void a_part_has_the_pixels_of_the_whole(void **state)
{
    (void)state;
    for_each_sound_file(check_parts);
    static const int samplings[][2] = {{1, 1}, {2, 1}, {1, 2}, {2, 2}, {4, 1}};
    for (size_t i = 0; i < 2 * EL_COUNT(samplings); i++) {
        el_error err;
        el_image whole = {0};
        file jpeg = make_jpeg(samplings[i / 2][0], samplings[i / 2][1], i % 2 ? 3 : 0, i);
        assert_ok(el_decode(&whole, jpeg.bytes, jpeg.count, NULL, &err));
        check_parts(jpeg, &whole);
        el_image_deinit(&whole);
        free(jpeg.bytes);
    }
}

static void a_truncated_jpeg_is_bad_whatever_part_is_wanted(void **state)
{
    (void)state;
    file jpeg = make_jpeg(2, 2, 0, 0);
    for (uint64_t key = 0; key < 50; key++) {
        el_error err;
        el_image image = {0};
        const el_crop_hint hint = {random_part, &key};
        assert_int_equal(el_decode(&image, jpeg.bytes, jpeg.count - 20, &hint, &err), EL_DAMAGED);
        el_image_deinit(&image);
    }
    free(jpeg.bytes);
}

static void the_cause_is_named(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {CORPUS "/bad-huge-bmp", "it has 60000x60000 pixels"},
        {CORPUS "/bad-huge-jpeg", "it has 60000x60000 pixels"},
        {CORPUS "/bad-huge-png", "it has 60000x60000 pixels"},
        {CORPUS "/bad-huge-ppm", "it has 60000x60000 pixels"},
        {CORPUS "/bad-huge-tiff", "it has 60000x60000 pixels"},
        {CORPUS "/bad-huge-tiles-tiff", "tiles of 60000x60000 pixels"},
        {CORPUS "/bad-floats-tiff", "floating-point values"},
        {CORPUS "/bad-bands-tiff", "unusual TIFF (5 channels"},
        {CORPUS "/bad-many-scans", "more than 100 scans"},
        {CORPUS "/bad-animated", "an animated WebP"},
        {CORPUS "/bad-gif", "it looks like a GIF"},
    };
    for (size_t i = 0; i < EL_COUNT(cases); i++) {
        el_error err;
        el_image image = {0};
        file bad = read_file(cases[i][0]);
        assert_int_equal(el_decode(&image, bad.bytes, bad.count, NULL, &err), EL_DAMAGED);
        assert_contains(err.message, cases[i][1]);
        el_image_deinit(&image);
        free(bad.bytes);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_cut_at_any_byte_is_bad_unless_no_pixel_is_lost),
        cmocka_unit_test(a_lack_of_memory_never_makes_an_image_bad),
        cmocka_unit_test(a_part_has_the_pixels_of_the_whole),
        cmocka_unit_test(a_truncated_jpeg_is_bad_whatever_part_is_wanted),
        cmocka_unit_test(the_cause_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
