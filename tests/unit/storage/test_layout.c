#include "fixture.h"

static void tensors_are_aligned_and_sized_by_type_and_shape(void **unused)
{
    (void)unused;
    el_snapshot state = make_state(1, 100);
    const size_t offsets[] = {0, 64, 64, 512, 576, 640};
    const size_t sizes[] = {30, 0, 400, 8, 60, 7};
    for (size_t i = 0; i < EL_COUNT(offsets); i++) {
        assert_int_equal(state.layout.tensors[i].offset, offsets[i]);
        assert_int_equal(state.layout.tensors[i].bytes, sizes[i]);
    }
    assert_int_equal(state.layout.total_bytes, 647);
    el_snapshot_deinit(&state);
}

static void a_bad_tensor_is_refused_and_changes_nothing(void **unused)
{
    (void)unused;
    char long_name[EL_TENSOR_NAME_LIMIT + 2] = "";
    memset(long_name, 'x', EL_TENSOR_NAME_LIMIT + 1);
    const struct {
        el_tensor_info tensor;
        const char *message;
    } cases[] = {
        {{"", "F32", .dims = 0}, "no name"},
        {{long_name, "F32", .dims = 0}, "at most 400 bytes"},
        {{"\xff", "F32", .dims = 0}, "not UTF-8"},
        {{"blob", "F32", .dims = 0}, "two tensors are named blob"},
        {{"a", "float", .dims = 0}, "unknown element type"},
        {{"a", "F32", .dims = EL_MAX_DIMS + 1}, "dimensions"},
        {{"a", "F32", .dims = 2, .shape = {UINT64_C(1) << 32, UINT64_C(1) << 32}}, "256 TiB"},
        {{"a", "U8", .dims = 2, .shape = {0, UINT64_MAX}}, "256 TiB"},
        {{"a", "U8", .dims = 1, .shape = {UINT64_C(1) << 48}}, "256 TiB"},
    };
    el_snapshot state = make_state(1, 100);
    for (size_t i = 0; i < EL_COUNT(cases); i++) {
        el_error err;
        assert_int_equal(el_layout_add(&state.layout, &cases[i].tensor, &err), EL_INVALID);
        assert_contains(err.message, cases[i].message);
        assert_int_equal(state.layout.count, 6);
    }
    el_snapshot_deinit(&state);
}

static void malformed_json_is_refused(void **unused)
{
    (void)unused;
    const char *const cases[] = {
        "{}",
        "[7]",
        "[{\"name\":\"a\",\"role\":\"model\",\"dtype\":\"U8\"}]",
        "[{\"name\":\"a\",\"role\":\"other\",\"dtype\":\"U8\",\"shape\":[]}]",
        "[{\"name\":\"a\",\"role\":\"model\",\"dtype\":\"U8\",\"shape\":[-1]}]",
        "[{\"name\":\"a\",\"role\":\"model\",\"dtype\":\"U8\",\"shape\":[1.5]}]",
        "[{\"name\":\"a\",\"role\":\"model\",\"dtype\":\"U8\",\"shape\":[1,1,1,1,1,1,1,1,1]}]",
    };
    for (size_t i = 0; i < EL_COUNT(cases); i++) {
        json_t *tensors = json_loads(cases[i], 0, NULL);
        assert_non_null(tensors);
        el_error err;
        el_layout layout;
        assert_int_equal(el_layout_from_json(tensors, &layout, &err), EL_INVALID);
        json_decref(tensors);
    }
}

static void shares_cover_the_state_evenly(void **unused)
{
    (void)unused;
    el_snapshot state = make_state(1, 100);
    for (size_t count = 1; count < 30; count++) {
        size_t covered = 0;
        for (size_t index = 0; index < count; index++) {
            size_t begin;
            size_t end;
            el_layout_share(&state.layout, index, count, &begin, &end);
            assert_int_equal(begin, covered);
            assert_true(end - begin <= state.layout.total_bytes / count + EL_TENSOR_ALIGNMENT);
            covered = end;
        }
        assert_int_equal(covered, state.layout.total_bytes);
    }
    el_snapshot_deinit(&state);
}

static el_digest digest_of(const el_snapshot *state)
{
    el_error err;
    el_digest digest;
    assert_ok(el_layout_digest(&state->layout, el_bytes_in_memory(state->bytes), &digest, &err));
    return digest;
}

static void the_digest_sees_the_model_and_nothing_else(void **unused)
{
    (void)unused;
    el_snapshot state = make_state(1, 100);
    el_tensor_info *tensors = state.layout.tensors;
    el_digest before = digest_of(&state);
    state.bytes[tensors[0].bytes] ^= 1; /* a gap */
    state.bytes[tensors[4].offset] ^= 1;
    state.bytes[tensors[5].offset] ^= 1;
    assert_string_equal(digest_of(&state).text, before.text);

    tensors[1].shape[1]++;
    assert_string_not_equal(digest_of(&state).text, before.text);
    tensors[1].shape[1]--;
    state.bytes[tensors[3].offset + 7] ^= 1;
    assert_string_not_equal(digest_of(&state).text, before.text);
    el_snapshot_deinit(&state);
}

static void the_hash_is_spelt_as_xxhsum_spells_it(void **unused)
{
    (void)unused;
    assert_string_equal(el_hash("", 0).text, "99aa06d3014798d86001c324468d497f");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tensors_are_aligned_and_sized_by_type_and_shape),
        cmocka_unit_test(a_bad_tensor_is_refused_and_changes_nothing),
        cmocka_unit_test(malformed_json_is_refused),
        cmocka_unit_test(shares_cover_the_state_evenly),
        cmocka_unit_test(the_digest_sees_the_model_and_nothing_else),
        cmocka_unit_test(the_hash_is_spelt_as_xxhsum_spells_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
