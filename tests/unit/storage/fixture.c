#include "fixture.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "common/base/json.h"
#include "common/base/machine.h"

el_snapshot make_state(uint64_t step, uint64_t weight_count)
{
    const el_tensor_info tensors[] = {
        {"conv1.weight", "F16", EL_ROLE_MODEL, .dims = 3, .shape = {3, 1, 5}},
        {"empty", "F32", EL_ROLE_MODEL, .dims = 2, .shape = {0, 4}},
        {"fc.weight", "F32", EL_ROLE_MODEL, .dims = 1, .shape = {weight_count}},
        {"bn.num_batches_tracked", "I64", EL_ROLE_MODEL, .dims = 0},
        {"conv1.weight@momentum", "F32", EL_ROLE_OPTIMIZER, .dims = 1, .shape = {15}},
        {"blob", "U8", EL_ROLE_BLOB, .dims = 1, .shape = {7}},
    };
    el_error err;
    el_snapshot state = {0};
    for (size_t i = 0; i < EL_COUNT(tensors); i++)
        assert_ok(el_layout_add(&state.layout, &tensors[i], &err));
    state.bytes = el_allocate_aligned(state.layout.total_bytes);
    for (size_t i = 0; i < state.layout.count; i++) {
        const el_tensor_info *tensor = &state.layout.tensors[i];
        for (size_t at = tensor->offset; at < tensor->offset + tensor->bytes; at++)
            state.bytes[at] = (uint8_t)el_random(step, at);
    }
    state.run = json_pack("{s:I, s:i, s:i, s:{s:I, s:f}, s:{s:f}}", "step", (json_int_t)step,
                          "epoch", 2, "evaluated_step", 0, "evaluation", "step", (json_int_t)step,
                          "top1", 88.5, "settings", "optimizer.lr", 0.1 + 0.2);
    return state;
}

void assert_same_state(const el_snapshot *actual, const el_snapshot *expected)
{
    json_t *actual_tensors = el_layout_to_json(&actual->layout);
    json_t *expected_tensors = el_layout_to_json(&expected->layout);
    assert_true(json_equal(actual_tensors, expected_tensors));
    json_decref(actual_tensors);
    json_decref(expected_tensors);
    assert_true(json_equal(actual->run, expected->run));
    assert_int_equal(memcmp(actual->bytes, expected->bytes, expected->layout.total_bytes), 0);
}

el_store store_of(const char *work_dir)
{
    el_error err;
    el_store store;
    assert_ok(el_work_dir_store(work_dir, &store, &err));
    return store;
}

el_path save_state(const char *work_dir, const el_snapshot *state, el_token token, size_t shards)
{
    el_error err;
    el_store store = store_of(work_dir);
    el_manifest manifest = {.step = (uint64_t)el_json_integer(state->run, "step"),
                            .run = state->run,
                            .layout = state->layout,
                            .shards = calloc(shards, sizeof(el_shard_info)),
                            .shard_count = shards};
    el_checkpoint_name name = el_checkpoint_named(manifest.step, token);
    atomic_bool cancelled = false;
    for (size_t i = 0; i < shards; i++) {
        assert_ok(el_shard_put(&store, name.text, &(el_shard){&state->layout, i, shards},
                               el_bytes_in_memory(state->bytes), &cancelled, &manifest.shards[i],
                               &err));
    }
    assert_ok(el_manifest_publish(&store, name.text, &manifest, &err));
    free(manifest.shards);
    return el_store_show(&store, name.text, NULL);
}

el_status load_newest(const char *work_dir, uint64_t min_step, el_loaded *out, el_error *err)
{
    el_store store = store_of(work_dir);
    el_load_request request = {.store = &store,
                               .wait = el_wait_begin("a checkpoint", -1, 60000),
                               .reads = true,
                               .is_only_store = true,
                               .min_order = min_step};
    *out = (el_loaded){0};
    EL_TRY(el_store_thread_create("read", &request.thread, err));
    el_status status = el_load(&request, out, err);
    assert_true(el_store_thread_destroy(request.thread, 60000, NULL));
    return status;
}

el_path save_step(const char *work_dir, uint64_t step)
{
    el_snapshot state = make_state(step, 100);
    el_path path = save_state(work_dir, &state, 1, 2);
    el_snapshot_deinit(&state);
    return path;
}

el_path path_in(const char *folder, const char *name)
{
    el_error err;
    el_path path;
    assert_ok(el_path_join(&path, folder, name, &err));
    return path;
}

bool has_file(const char *folder, const char *name)
{
    return el_exists(path_in(folder, name).text);
}

size_t count_files(const char *folder)
{
    DIR *stream = opendir(folder);
    if (!stream) stop_test(__FILE__, __LINE__, folder, "");
    size_t count = 0;
    while (readdir(stream))
        count++;
    closedir(stream);
    return count - 2;
}

char *read_text(const char *path)
{
    el_error err;
    char *text;
    size_t bytes;
    assert_ok(el_read_file(path, 1 << 24, EL_IO, &text, &bytes, &err));
    return text;
}

void flip_bit(const char *folder, const char *name, size_t bit)
{
    int fd = open(path_in(folder, name).text, O_RDWR | O_CLOEXEC);
    uint8_t byte = 0;
    assert_int_equal(pread(fd, &byte, 1, (off_t)(bit / 8)), 1);
    byte ^= (uint8_t)(1 << bit % 8);
    assert_int_equal(pwrite(fd, &byte, 1, (off_t)(bit / 8)), 1);
    close(fd);
}

void edit_manifest(const char *folder, const char *from, const char *to)
{
    el_error err;
    el_path path = path_in(folder, EL_MANIFEST_FILE);
    char *text;
    size_t bytes;
    assert_ok(el_read_file(path.text, 1 << 20, EL_IO, &text, &bytes, &err));
    assert_contains(text, from);
    const char *found = strstr(text, from);
    char *edited;
    int length = asprintf(&edited, "%.*s%s%s", (int)(found - text), text, to, found + strlen(from));
    assert_true(length > 0);
    size_t covered = (size_t)length - EL_DIGEST_DIGITS - strlen("\"\n}\n");
    memcpy(edited + covered, el_hash(edited, covered).text, EL_DIGEST_DIGITS);
    assert_ok(el_replace_file(path.text, edited, (size_t)length, &err));
    free(edited);
    free(text);
}

void mark_as_later_release(const char *folder)
{
    edit_manifest(folder, "\"format_version\": 2", "\"format_version\": 3");
}
