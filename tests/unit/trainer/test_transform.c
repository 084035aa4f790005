#include "support.h"

#include "common/base/random.h"
#include "trainer/data/transform.h"

static const uint8_t grey[] = {0, 51, 102, 153, 204, 255};
static const el_transform pad_one = {EL_TRANSFORM_PAD, .pixels = 1};
static const el_transform centre = {EL_TRANSFORM_NORMALIZE, .mean = {{0.5}, 1}, .std = {{0.25}, 1}};

/* The buffer has exactly the promised size, and starts as garbage. */
static float *transformed(const el_transforms *transforms, el_image_shape in, el_image_shape *shape)
{
    el_error err;
    assert_ok(el_transforms_shape(transforms, in, shape, &err));
    float *image = test_malloc(el_image_values(*shape) * sizeof *image);
    el_image stored = {.shape = {1, in.height, in.width}, .pixels = grey};
    assert_ok(el_transforms_apply(transforms, image, *shape, &stored, 0, &err));
    return image;
}

static void padding_frames_each_channel_with_zeros(void **state)
{
    (void)state;
    const float plane[4][5] = {{0}, {0, 0, 0.2F, 0.4F, 0}, {0, 0.6F, 0.8F, 1, 0}, {0}};
    el_image_shape shape;
    float *image = transformed(&(el_transforms){{pad_one}, 1}, (el_image_shape){3, 2, 3}, &shape);
    assert_true(shape.channels == 3 && shape.height == 4 && shape.width == 5);
    for (size_t channel = 0; channel < 3; channel++)
        assert_memory_equal(image + channel * 20, plane, sizeof plane);
    test_free(image);
}

static void only_padding_that_comes_first_is_normalized(void **state)
{
    (void)state;
    el_transforms transforms = {{pad_one, centre, pad_one}, 3};
    el_image_shape shape;
    float *image = transformed(&transforms, (el_image_shape){1, 2, 3}, &shape);
    const float row[] = {0, -2, (0.6F - 0.5F) / 0.25F, (0.8F - 0.5F) / 0.25F, 2, -2, 0};
    assert_int_equal(shape.width, EL_COUNT(row));
    assert_memory_equal(image + 3 * shape.width, row, sizeof row);
    test_free(image);
}

static void each_channel_has_its_own_mean(void **state)
{
    (void)state;
    el_transforms transforms = {{{EL_TRANSFORM_NORMALIZE, .mean = {{0, 3}, 2}, .std = {{2}, 1}}},
                                1};
    el_image_shape shape;
    float *image = transformed(&transforms, (el_image_shape){2, 2, 3}, &shape);
    assert_true(image[5] == 0.5F && image[11] == -1);
    test_free(image);

    el_error err;
    assert_int_equal(el_transforms_shape(&transforms, (el_image_shape){1, 2, 3}, &shape, &err),
                     EL_INVALID);
    assert_contains(err.message, "2 values in \"mean\", but the images have 1 channel");
}

static void padding_beyond_the_size_limit_is_refused(void **state)
{
    (void)state;
    el_error err;
    el_image_shape shape = {1, 2, EL_SIDE_LIMIT - 1};
    assert_int_equal(el_transforms_shape(&(el_transforms){{pad_one}, 1}, shape, &shape, &err),
                     EL_INVALID);
    assert_contains(err.message, "4x4097");
}

static void random_crops_and_flips_come_evenly_and_follow_the_key(void **state)
{
    (void)state;
    enum { DRAWS = 8000, OUTCOMES = 8 };
    const el_transforms transforms = {
        {centre, {EL_TRANSFORM_RANDOM_CROP, .size = {1, 2}}, {.op = EL_TRANSFORM_FLIP}}, 3};
    const el_image image = {.shape = {1, 2, 3}, .pixels = grey};
    const el_image_shape shape = {1, 1, 2};
    size_t seen[6][6] = {{0}};
    el_error err;
    for (uint64_t key = 0; key < DRAWS; key++) {
        float pair[2];
        float again[2];
        assert_ok(el_transforms_apply(&transforms, pair, shape, &image, key, &err));
        assert_ok(el_transforms_apply(&transforms, again, shape, &image, key, &err));
        assert_memory_equal(pair, again, sizeof pair);
        seen[(int)(pair[0] * 1.25F + 3)][(int)(pair[1] * 1.25F + 3)]++;
    }
    const size_t lefts[] = {0, 1, 3, 4};
    for (size_t i = 0; i < OUTCOMES; i++) {
        size_t count = seen[lefts[i / 2] + i % 2][lefts[i / 2] + 1 - i % 2];
        assert_in_range(count, DRAWS / OUTCOMES - 120, DRAWS / OUTCOMES + 120);
    }
}

static void a_random_crop_of_a_smaller_file_holds_all_of_it(void **state)
{
    (void)state;
    const el_transforms transforms = {{{EL_TRANSFORM_RANDOM_CROP, .size = {4, 0}}}, 1};
    const el_image image = {.shape = {1, 2, 3}, .pixels = grey};
    el_error err;
    for (uint64_t key = 0; key < 50; key++) {
        float out[16];
        assert_ok(
            el_transforms_apply(&transforms, out, (el_image_shape){1, 4, 4}, &image, key, &err));
        float sum = 0;
        for (size_t i = 0; i < EL_COUNT(out); i++)
            sum += out[i];
        assert_float_equal(sum, 3, 1e-6);
    }
}

static void transforms_that_cannot_work_are_refused(void **state)
{
    (void)state;
    const el_transform resize = {EL_TRANSFORM_RESIZE, .size = {8, 0}};
    const struct {
        el_transforms transforms;
        el_image_shape in;
        const char *cause;
    } cases[] = {
        {{.count = 0}, {3, 0, 0}, "do not give them one"},
        {{{resize, pad_one, centre}, 3}, {3, 0, 0}, "do not give them one"},
        {{{centre, resize}, 2}, {3, 4, 4}, "resize must come before normalize"},
        {{{{EL_TRANSFORM_RANDOM_CROP, .size = {4, 5}}}, 1}, {3, 4, 4}, "cannot cut 4x5 out of 4x4"},
    };
    for (size_t i = 0; i < EL_COUNT(cases); i++) {
        el_error err;
        el_image_shape shape;
        assert_int_equal(el_transforms_shape(&cases[i].transforms, cases[i].in, &shape, &err),
                         EL_INVALID);
        assert_contains(err.message, cases[i].cause);
    }
}

static void a_sliver_that_would_grow_huge_is_a_bad_image(void **state)
{
    (void)state;
    static const uint8_t row[4096];
    const el_transforms transforms = {
        {{EL_TRANSFORM_RESIZE, .size = {256, 0}}, {EL_TRANSFORM_CENTER_CROP, .size = {1, 0}}}, 2};
    const el_image image = {.shape = {1, 1, sizeof row}, .pixels = row};
    float out;
    el_error err;
    assert_int_equal(
        el_transforms_apply(&transforms, &out, (el_image_shape){1, 1, 1}, &image, 0, &err),
        EL_DAMAGED);
    assert_contains(err.message, "in resize: it has 256x1048576 pixels");
}

static void a_description_spells_out_every_channel(void **state)
{
    (void)state;
    char text[EL_TRANSFORMS_TEXT_BYTES];
    el_transforms_describe(text, &(el_transforms){{pad_one, centre}, 2}, 2);
    assert_string_equal(text, "pad(1) normalize(0.5/0.25, 0.5/0.25)");
    const el_transforms sized = {
        {{EL_TRANSFORM_RESIZE, .size = {8, 0}},
         {EL_TRANSFORM_RESIZE, .size = {8, 8}},
         {EL_TRANSFORM_CENTER_CROP, .size = {6, 0}},
         {.op = EL_TRANSFORM_FLIP},
         {EL_TRANSFORM_RANDOM_RESIZED_CROP, .size = {4, 5}, .scale = {0.5, 1}, .ratio = {1, 2}}},
        5};
    el_transforms_describe(text, &sized, 2);
    assert_string_equal(text, "resize(8) resize(8x8) center_crop(6x6) flip() "
                              "random_resized_crop(4x5, scale 0.5..1, ratio 1..2)");
}

static void no_pixel_outside_the_source_is_used(void **state)
{
    (void)state;
    enum { HEIGHT = 37, WIDTH = 50, SIDE = 9 };
    const el_transform shrink = {EL_TRANSFORM_RESIZE, .size = {16, 0}};
    const el_transform grow = {EL_TRANSFORM_RESIZE, .size = {90, 0}};
    const el_transform crop = {EL_TRANSFORM_RANDOM_CROP, .size = {SIDE, SIDE}};
    const el_transforms lists[] = {{{crop}, 1},
                                   {{shrink, crop}, 2},
                                   {{grow, crop}, 2},
                                   {{shrink, {EL_TRANSFORM_CENTER_CROP, .size = {SIDE, SIDE}}}, 2},
                                   {{{EL_TRANSFORM_RANDOM_RESIZED_CROP, .size = {SIDE, SIDE},
                                      .scale = {0.1, 0.5}, .ratio = {0.5, 2}}},
                                    1}};
    const el_image_shape in = {EL_RGB, HEIGHT, WIDTH};
    for (uint64_t key = 0; key < 20 * EL_COUNT(lists); key++) {
        const el_transforms *list = &lists[key % EL_COUNT(lists)];
        el_crop used = el_transforms_source(list, in, key);
        assert_true(used.height * used.width < (size_t)HEIGHT * WIDTH * 2 / 3);
        float out[2][EL_RGB * SIDE * SIDE];
        for (size_t run = 0; run < 2; run++) {
            uint8_t pixels[HEIGHT * WIDTH * EL_RGB];
            for (size_t i = 0; i < sizeof pixels; i++) {
                bool inside = i / EL_RGB / WIDTH - (size_t)used.top < used.height &&
                              i / EL_RGB % WIDTH - (size_t)used.left < used.width;
                pixels[i] = (uint8_t)el_random(inside ? 0 : run, i);
            }
            el_error err;
            assert_ok(el_transforms_apply(list, out[run], (el_image_shape){EL_RGB, SIDE, SIDE},
                                          &(el_image){.shape = in, .pixels = pixels}, key, &err));
        }
        assert_memory_equal(out[0], out[1], sizeof *out);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(padding_frames_each_channel_with_zeros),
        cmocka_unit_test(only_padding_that_comes_first_is_normalized),
        cmocka_unit_test(each_channel_has_its_own_mean),
        cmocka_unit_test(padding_beyond_the_size_limit_is_refused),
        cmocka_unit_test(random_crops_and_flips_come_evenly_and_follow_the_key),
        cmocka_unit_test(a_random_crop_of_a_smaller_file_holds_all_of_it),
        cmocka_unit_test(transforms_that_cannot_work_are_refused),
        cmocka_unit_test(a_sliver_that_would_grow_huge_is_a_bad_image),
        cmocka_unit_test(no_pixel_outside_the_source_is_used),
        cmocka_unit_test(a_description_spells_out_every_channel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
