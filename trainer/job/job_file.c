#include "trainer/job/job_file.h"

#include <string.h>

#include "common/base/json.h"
#include "common/base/text.h"
#include "trainer/job/document.h"
#include "trainer/job/keys.h"

enum { KEY_BYTES = 128 };

static const el_field *find_field(const char *key)
{
    return el_field_find(el_job_file_keys, el_job_file_key_count, key);
}

/* Writes the part of `key` before its first dot, or all of it. */
static void first_part(char out[KEY_BYTES], const char *key)
{
    el_format(out, KEY_BYTES, "%.*s", (int)strcspn(key, "."), key);
}

static const char *last_part(const char *key)
{
    const char *dot = strrchr(key, '.');
    return dot ? dot + 1 : key;
}

static bool in_section(const el_field *field, const char *section)
{
    return el_starts_with(field->key, section) && field->key[strlen(section)] == '.';
}

static bool is_section(const char *name)
{
    for (size_t i = 0; i < el_job_file_key_count; i++)
        if (in_section(&el_job_file_keys[i], name)) return true;
    return false;
}

static void append_section_keys(el_error *err, const char *section)
{
    size_t listed = 0;
    for (size_t i = 0; i < el_job_file_key_count; i++) {
        if (!in_section(&el_job_file_keys[i], section)) continue;
        if (listed++ == 0)
            el_append(err->message, sizeof err->message, " (%s has ", section);
        else
            el_append(err->message, sizeof err->message, ", ");
        el_append(err->message, sizeof err->message, "%s", last_part(el_job_file_keys[i].key));
    }
    if (listed > 0) el_append(err->message, sizeof err->message, ")");
}

/* Names from other trainers, which are spelt too differently for a near match. */
static const char *translate(const char *name)
{
    if (el_same(name, "learning_rate")) return "lr";
    if (el_same(name, "batch_size") || el_same(name, "size")) return "global";
    if (el_same(name, "workers") || el_same(name, "num_workers")) return "loader_threads";
    if (el_same(name, "max_norm") || el_same(name, "clip_grad_norm")) return "clip_norm";
    return name;
}

static el_status unknown_key(const char *key, el_error *err)
{
    char sections[EL_JOB_FILE_KEYS_LIMIT][KEY_BYTES];
    el_suggestion misspelt = {.typed = key};
    el_suggestion misplaced = {.typed = key};
    for (size_t i = 0; i < el_job_file_key_count; i++) {
        first_part(sections[i], el_job_file_keys[i].key);
        el_suggestion_offer(&misspelt, el_job_file_keys[i].key);
        if (!strchr(key, '.')) el_suggestion_offer(&misspelt, sections[i]);
        if (el_same(last_part(el_job_file_keys[i].key), translate(last_part(key))))
            el_suggestion_offer(&misplaced, el_job_file_keys[i].key);
    }
    el_error_set(err, EL_INVALID, "unknown key \"%.100s\"; did you mean \"%s\"?", key,
                 misplaced.best ? misplaced.best : misspelt.best);
    char section[KEY_BYTES];
    first_part(section, key);
    append_section_keys(err, section);
    return EL_INVALID;
}

static el_status set_field(el_job_file *job, const char *key, json_t *value, el_error *err)
{
    const el_field *field = find_field(key);
    if (!field) return unknown_key(key, err);
    EL_TRY(el_field_set(field, value, job, err));
    if (json_is_null(value))
        (void)json_object_del(job->given, key); /* fails only if it is not there */
    else if (json_object_set(job->given, key, value) != 0)
        return el_fail_nomem(err, "reading the job");
    return EL_OK;
}

/* Sets one key, or those keys of a section that `value` has. */
static el_status set(el_job_file *job, const char *name, json_t *value, el_error *err)
{
    if (!is_section(name)) return set_field(job, name, value, err);
    if (!json_is_object(value)) {
        el_status status = el_field_expected("an object, from { to }", value, err);
        el_error_prefix(err, "%s", name);
        append_section_keys(err, name);
        return status;
    }
    const char *inner_name;
    json_t *inner_value;
    json_object_foreach (value, inner_name, inner_value) {
        char key[KEY_BYTES];
        el_format(key, sizeof key, "%s.%s", name, inner_name);
        EL_TRY(set_field(job, key, inner_value, err));
    }
    return EL_OK;
}

static el_status anchor_path(el_path *path, const char *job_path, el_error *err)
{
    if (path->text[0] == '\0' || path->text[0] == '/' || !strchr(job_path, '/')) return EL_OK;
    el_path folder;
    el_path_parent(&folder, job_path);
    return el_path_join(path, folder.text, path->text, err);
}

static el_status apply_document(el_job_file *job, json_t *document, const char *path, el_error *err)
{
    if (!json_is_object(document))
        return el_fail(err, EL_INVALID, "expected one JSON object, from { to }");
    const char *name;
    json_t *value;
    json_object_foreach (document, name, value) {
        /* Allowing this spelling would let a key appear twice. */
        if (strchr(name, '.') && find_field(name))
            return el_fail(err, EL_INVALID, "write \"%s\" as \"%.*s\": {\"%s\": ...}", name,
                           (int)strcspn(name, "."), name, last_part(name));
        EL_TRY(set(job, name, value, err));
    }
    EL_TRY(anchor_path(&job->data.path, path, err));
    el_path *weights = &job->model.weights;
    return el_is_url(weights->text) ? EL_OK : anchor_path(weights, path, err);
}

static el_status apply_file(el_job_file *job, const char *path, const char *copy, el_error *err)
{
    json_t *document;
    EL_TRY(el_document_read(path, copy, &document, err));
    el_status status = apply_document(job, document, path, err);
    json_decref(document);
    if (status != EL_OK) el_error_prefix(err, "%s", path);
    return status;
}

/* JSON if it is that, and otherwise the number or the text that it plainly says. */
static el_status parse_value(const char *key, const char *text, json_t **out, el_error *err)
{
    const el_field *field = find_field(key);
    json_error_t problem;
    json_t *value = json_loads(text, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &problem);
    double number;
    if (field && el_field_is_text(field)) {
        /* A folder may well be called 2024, and its name need not be UTF-8. */
        bool is_off = field->read == el_field_text_or_false && json_is_false(value);
        if (!json_is_string(value) && !json_is_null(value) && !is_off) {
            json_decref(value);
            value = json_string_nocheck(text);
        }
    } else if (!value && (*text == '[' || *text == '{')) {
        return el_fail(err, EL_INVALID, "%s: column %d of the value: %s", key, problem.column,
                       problem.text);
    } else if (!value) {
        value = el_parse_real(text, &number) ? json_real(number) : el_json_string(text);
    }
    *out = value;
    return value ? EL_OK : el_fail_nomem(err, "reading it");
}

/* Several keys in one word, as an environment variable needs them. */
static el_status apply_object(el_job_file *job, const char *text, el_error *err)
{
    json_error_t problem;
    json_t *object = json_loads(text, JSON_REJECT_DUPLICATES, &problem);
    if (!object) return el_fail(err, EL_INVALID, "column %d: %s", problem.column, problem.text);
    el_status status = EL_OK;
    const char *name;
    json_t *value;
    json_object_foreach (object, name, value) {
        if (status == EL_OK) status = set(job, name, value, err);
    }
    json_decref(object);
    return status;
}

static el_status apply_override(el_job_file *job, const char *word, el_error *err)
{
    if (*word == '{') return apply_object(job, word, err);
    const char *equals = strchr(word, '=');
    if (!equals || equals == word)
        return el_fail(err, EL_INVALID,
                       "expected KEY=VALUE, such as optimizer.lr=0.1, not \"%.100s\"", word);
    char key[KEY_BYTES];
    el_format(key, sizeof key, "%.*s", (int)(equals - word), word);
    json_t *value;
    EL_TRY(parse_value(key, equals + 1, &value, err));
    el_status status = set(job, key, value, err);
    json_decref(value);
    return status;
}

static el_status load(el_job_file *job, const char *path, const char *copy,
                      const el_words *overrides, el_error *err)
{
    if (!job->given) return el_fail_nomem(err, "reading the job");
    el_format(job->data.origin, sizeof job->data.origin, "%s%s", path,
              overrides->count > 0 ? " with --set" : "");
    for (size_t i = 0; i < el_job_file_key_count; i++)
        EL_TRY(el_field_set(&el_job_file_keys[i], json_null(), job, err));
    EL_TRY(apply_file(job, path, copy, err));
    for (size_t i = 0; i < overrides->count; i++) {
        el_status status = apply_override(job, overrides->items[i], err);
        if (status != EL_OK) {
            el_error_prefix(err, "--set");
            return status;
        }
    }
    return el_job_file_keys_settle(job, err) == EL_OK ? EL_OK : el_job_file_prefix_error(job, err);
}

el_status el_job_file_load(el_job_file *out, const char *path, const char *copy,
                           const el_words *overrides, el_error *err)
{
    el_job_file job = {.given = json_object()};
    el_status status = load(&job, path, copy, overrides, err);
    if (status == EL_OK)
        *out = job;
    else
        el_job_file_deinit(&job);
    return status;
}

void el_job_file_deinit(el_job_file *job)
{
    json_decref(job->given);
}

/* Releases `value`; false if memory ran out. */
static bool put_in_section(json_t *document, const char *key, json_t *value)
{
    if (!strchr(key, '.')) return json_object_set_new(document, key, value) == 0;
    char name[KEY_BYTES];
    first_part(name, key);
    /* If this fails, so does the next. */
    if (!json_object_get(document, name)) (void)json_object_set_new(document, name, json_object());
    return json_object_set_new(json_object_get(document, name), last_part(key), value) == 0;
}

/* So that it means the same wherever the resolved job is saved. On failure it stays as it is. */
static void make_absolute(el_path *path)
{
    el_path resolved;
    el_error ignored;
    if (*path->text && !el_is_url(path->text) &&
        el_path_resolve(&resolved, path->text, &ignored) == EL_OK)
        *path = resolved;
}

json_t *el_job_file_resolve(const el_job_file *job, const el_dataset_info *data)
{
    el_job_file whole = *job;
    make_absolute(&whole.data.path);
    make_absolute(&whole.model.weights);
    whole.data.format = data->format;
    whole.data.classes = data->classes;
    whole.data.channels = data->shape.channels;
    json_t *document = json_object();
    for (const el_field *field = el_job_file_keys; field < el_job_file_keys + el_job_file_key_count;
         field++) {
        if (!el_job_file_key_applies(job, field->key)) continue;
        json_t *value = el_field_get(field, &whole);
        if (!value) value = json_incref(json_object_get(job->given, field->key));
        if (!value && field->fallback) value = json_loads(field->fallback, JSON_DECODE_ANY, NULL);
        if (value && !put_in_section(document, field->key, value)) {
            json_decref(document);
            return NULL;
        }
    }
    return document;
}

el_status el_job_file_prefix_error(const el_job_file *job, el_error *err)
{
    el_error_prefix(err, "%s", job->data.origin);
    return err->status;
}
