#include "storage/ckpt/commands.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "storage/catalog_source.h"
#include "storage/ckpt/display.h"
#include "storage/local_shards.h"

#define ROW_FORMAT "%9s  %5s  %6s  %6s  %10s  %-19s  %-13s  %s"

typedef struct {
    el_cell step, epoch, top1, shards, size, saved;
    const char *note;
    bool in_doubt;
} table_row;

static void quote_for_shell(char *out, size_t size, const char *path)
{
    const char *plain = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789/._-+,:@";
    const char *quote = path[strspn(path, plain)] ? "'" : "";
    el_copy(out, size, quote);
    for (const char *next = path; *next; next++)
        el_append(out, size, "%s%c", *next == '\'' ? "'\\'" : "", *next);
    el_append(out, size, "%s", quote);
}

static void fill_row(table_row *row, const el_manifest *manifest, size_t lacking)
{
    const size_t size = sizeof row->step.text;
    el_format(row->step.text, size, "%" PRIu64, manifest->step);
    el_format(row->epoch.text, size, "%" PRId64, el_json_integer(manifest->run, "epoch"));
    el_format(row->shards.text, size, "%zu", manifest->shard_count);
    row->size = el_show_size(el_bytes_on_disk(manifest));
    row->saved = el_show_time(manifest->time);
    row->note = el_json_flag(manifest->run, "finished") ? "finished" : "-";
    if (lacking > 0) {
        el_format(row->shards.text, size, "%zu/%zu", manifest->shard_count - lacking,
                  manifest->shard_count);
        row->note = el_json_flag(manifest->run, "finished") ? "final-part" : "part";
    }

    row->in_doubt = el_json_integer(manifest->run, "in_doubt_from") > 0;

    /* An earlier step's score is not a score of these weights. */
    const json_t *evaluation = json_object_get(manifest->run, "evaluation");
    if (json_is_number(json_object_get(evaluation, "top1")) &&
        (uint64_t)el_json_integer(evaluation, "step") == manifest->step)
        el_format(row->top1.text, size, "%.2f", el_json_real(evaluation, "top1"));
}

static void print_row(const el_store *store, const el_catalog_entry *entry, bool is_best)
{
    const char *name = entry ? entry->name.text : "";
    table_row row = {{"-"}, {"-"}, {"-"}, {"-"}, {"-"}, {"-"}, "damaged", false};
    if (entry) el_format(row.step.text, sizeof row.step.text, "%" PRIu64, entry->step);
    el_manifest manifest;
    el_error why;
    el_status status = el_manifest_get(store, name, &manifest, &why);
    if (status == EL_OK) {
        fill_row(&row, &manifest, el_remote_shards(store, name, &manifest).count);
        el_manifest_deinit(&manifest);
        row.in_doubt |= el_store_has(store, name, EL_DOUBT_NOTE_FILE);
        if (entry && entry->damaged) row.note = "damaged";
    } else if (el_store_lacks(store, name, NULL)) {
        return;
    } else if (status != EL_DAMAGED) {
        row.note = "unreadable";
        el_warn("%s", why.message);
    }
    char note[32];
    el_format(note, sizeof note, "%s%s", is_best ? "best," : "", row.note);
    if (el_same(note, "best,-")) el_copy(note, sizeof note, "best");
    if (el_same(note, "-") && row.in_doubt) *note = '\0';
    if (row.in_doubt) el_append(note, sizeof note, "%sin-doubt", *note ? "," : "");
    char quoted[2 * PATH_MAX];
    quote_for_shell(quoted, sizeof quoted, el_store_show(store, name, NULL).text);
    el_print_line(ROW_FORMAT, row.step.text, row.epoch.text, row.top1.text, row.shards.text,
                  row.size.text, row.saved.text, note, quoted);
}

static void print_heading(void)
{
    el_print_line(ROW_FORMAT, "STEP", "EPOCH", "TOP-1", "SHARDS", "SIZE", "SAVED (UTC)", "NOTE",
                  "PATH");
}

static void print_table(const el_store *store, const el_catalog *catalog)
{
    const el_catalog_entry *best = el_catalog_best(store, catalog, 0);
    print_heading();
    for (size_t i = 0; i < catalog->count; i++)
        print_row(store, &catalog->entries[i], &catalog->entries[i] == best);
}

el_status el_ckpt_list(const char *source, el_error *err)
{
    el_store store;
    bool single;
    EL_TRY(el_catalog_locate(source, &store, &single, err));
    if (single) {
        print_heading();
        print_row(&store, NULL, false);
        return EL_OK;
    }
    el_catalog catalog;
    EL_TRY(el_catalog_list(&store, &catalog, err));
    if (catalog.count > 0)
        print_table(&store, &catalog);
    else
        el_log("%s holds no checkpoint", source);
    if (catalog.set_aside > 0)
        el_log("not listed: %zu checkpoint%s that a rollback has set aside", catalog.set_aside,
               el_plural(catalog.set_aside));
    el_catalog_deinit(&catalog);
    return EL_OK;
}
