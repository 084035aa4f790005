#include "storage/source/fetch.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "storage/hash.h"
#include "storage/source/download.h"
#include "storage/source/hub.h"
#include "storage/source/url.h"
#include "storage/weights/weights.h"

static el_status find_cache(el_path *out, el_error *err)
{
    static const char *const choices[][2] = {{"ELASTIC_CACHE_DIR", ""},
                                             {"XDG_CACHE_HOME", "/elastic-train"},
                                             {"HOME", "/.cache/elastic-train"}};
    for (size_t i = 0; i < EL_COUNT(choices); i++) {
        const char *folder = getenv(choices[i][0]);
        if (folder && *folder) return el_path_format(out, err, "%s%s", folder, choices[i][1]);
    }
    return el_fail(err, EL_INVALID, "there is no HOME for a cache; set ELASTIC_CACHE_DIR");
}

/* The end of the address, for people, and a hash of its first URL. */
static el_status name_file(const char *address, const char *folder, el_path *out, el_error *err)
{
    char url[EL_URL_BYTES];
    el_path shown;
    EL_TRY(el_url_candidate(address, 0, url, err));
    el_url_show(&shown, address);
    char name[64];
    el_copy(name, sizeof name, el_path_name(shown.text));
    for (char *next = name; *next; next++)
        if (!isalnum((unsigned char)*next) && !strchr("._-", *next)) *next = '_';
    return el_path_format(out, err, "%s/%.16s-%s", folder, el_hash(url, strlen(url)).text, name);
}

static el_status prepare_cache(const char *folder, el_error *err)
{
    EL_TRY(el_make_folder(folder, err));
    return access(folder, W_OK) == 0 ? EL_OK
                                     : el_fail_errno(err, EL_IO, "cannot write in %s", folder);
}

/* The holder's download has its own deadlines, and the holder removes the lock file when it is
 * done. Where there is no lock to be had, each downloads for itself. */
static int lock(const char *path, const char *shown)
{
    for (;;) {
        int fd = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
        if (fd < 0) return fd;
        if (flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
            el_log("waiting for another process that is downloading %s", shown);
            while (flock(fd, LOCK_EX) != 0 && errno == EINTR) {
            }
        }
        struct stat info;
        if (fstat(fd, &info) != 0 || info.st_nlink > 0) return fd;
        el_close(&fd);
    }
}

static el_status write_record(const char *path, const char *url, const char *commit, el_error *err)
{
    el_path record_path;
    EL_TRY(el_path_format(&record_path, err, "%s" EL_DOWNLOAD_RECORD_ENDING, path));
    json_t *record = json_pack("{s:s, s:s}", "file", el_path_name(url), "commit", commit);
    char *text = json_dumps(record, JSON_INDENT(2));
    json_decref(record);
    if (!text) return el_fail_nomem(err, "recording the download");
    el_status status = el_replace_file(record_path.text, text, strlen(text), err);
    free(text);
    return status;
}

static el_status read_record(el_fetched *out, el_error *err)
{
    el_path path;
    EL_TRY(el_path_format(&path, err, "%s" EL_DOWNLOAD_RECORD_ENDING, out->path.text));
    json_t *record = json_load_file(path.text, 0, NULL);
    el_copy(out->file, sizeof out->file, el_json_text(record, "file"));
    el_copy(out->commit, sizeof out->commit, el_json_text(record, "commit"));
    json_decref(record);
    return EL_OK;
}

static el_status download_url(el_download *request, const char *url, bool is_hub, const char *path,
                              el_error *err)
{
    el_atomic_file draft;
    const el_http_response *answer = &request->answer;
    EL_TRY(el_atomic_file_open(&draft, path, err));
    el_status status = el_download_run(request, url, &draft, err);
    if (status == EL_OK && is_hub) el_download_complete_answer(request, url);
    if (status == EL_OK && is_hub && *answer->hash)
        status = el_hub_check_hash(&draft, answer->hash, err);
    if (status == EL_OK && is_hub) status = write_record(path, url, answer->commit, err);
    return el_atomic_file_close(&draft, status, err);
}

static const char *advise(const el_http_response *answer, bool tried_all_names)
{
    if (answer->token_withheld)
        return "check its name; if it is private or gated, HF_ENDPOINT must be https://, as the "
               "token "
               "is never sent unencrypted";
    if (tried_all_names)
        return "check its name, or add /FILE if it has no model.safetensors, pytorch_model.bin, "
               "index of either, or adapter";
    return "check its name, and run `hf auth login` or set HF_TOKEN if it is private or gated";
}

static el_status download(const char *address, const char *shown, el_fetched *out, el_error *err)
{
    bool is_hub = el_is_hub_url(address);
    char token[EL_HUB_TOKEN_BYTES] = "";
    if (is_hub) EL_TRY(el_hub_token(token, err));
    el_download request = {.label = shown, .token = *token ? token : NULL};
    char url[EL_URL_BYTES];
    size_t tried = 0;
    for (;; tried++) {
        EL_TRY(el_url_candidate(address, tried, url, err));
        if (!*url) break;
        if (download_url(&request, url, is_hub, out->path.text, err) == EL_OK) return EL_OK;
        if (request.answer.http_status != EL_HTTP_NOT_FOUND) break;
    }
    out->is_missing = request.answer.http_status == EL_HTTP_NOT_FOUND;
    if (err->status == EL_INVALID && is_hub && request.answer.http_status >= 400)
        el_append(err->message, sizeof err->message, "; %s", advise(&request.answer, tried > 1));
    return err->status;
}

static el_status download_once(const char *address, const char *folder, el_fetched *out,
                               el_error *err)
{
    const char *path = out->path.text;
    el_path shown;
    el_path lock_path;
    el_url_show(&shown, address);
    if (el_is_hub_url(address) && el_hub_is_offline())
        return el_fail(err, EL_INVALID,
                       "it is in neither %s nor Hugging Face's cache, and HF_HUB_OFFLINE is set",
                       folder);
    EL_TRY(el_path_format(&lock_path, err, "%s.lock", path));
    el_status status = prepare_cache(folder, err);
    if (status != EL_OK) {
        el_append(err->message, sizeof err->message, "; ELASTIC_CACHE_DIR moves the cache");
        return err->status = EL_INVALID;
    }
    int lock_fd = lock(lock_path.text, shown.text);
    if (!el_exists(path)) {
        el_log("downloading %s to %s", shown.text, path);
        status = download(address, shown.text, out, err);
    }
    if (lock_fd >= 0) (void)unlink(lock_path.text);
    el_close(&lock_fd);
    return status;
}

bool el_is_fetched(const char *address)
{
    el_path folder;
    el_path path;
    el_error ignored;
    return find_cache(&folder, &ignored) == EL_OK &&
           name_file(address, folder.text, &path, &ignored) == EL_OK && el_exists(path.text);
}

el_status el_fetch(const char *address, el_fetched *out, el_error *err)
{
    el_path folder;
    EL_TRY(find_cache(&folder, err));
    EL_TRY(name_file(address, folder.text, &out->path, err));
    if (!el_exists(out->path.text)) EL_TRY(download_once(address, folder.text, out, err));
    return read_record(out, err);
}
