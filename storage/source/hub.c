#include "storage/source/hub.h"

#include <ctype.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/base/text.h"
#include "storage/source/url.h"
#include "storage/weights/input.h"

#define BLANKS " \t\r\n"

enum { SHA1_DIGITS = 40 };

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static bool is_on(const char *name)
{
    static const char *const words[] = {"1", "on", "yes", "true"};
    const char *value = variable(name);
    for (size_t i = 0; value && i < EL_COUNT(words); i++)
        if (strcasecmp(value, words[i]) == 0) return true;
    return false;
}

bool el_hub_is_offline(void)
{
    return is_on("HF_HUB_OFFLINE") || is_on("TRANSFORMERS_OFFLINE");
}

/* What the variable names, or else that file of the client's folder. False if there is no home. */
static bool find_client_file(const char *override, const char *name, el_path *out)
{
    const char *const choices[][2] = {{override, NULL},
                                      {"HF_HOME", "/"},
                                      {"XDG_CACHE_HOME", "/huggingface/"},
                                      {"HOME", "/.cache/huggingface/"}};
    for (size_t i = 0; i < EL_COUNT(choices); i++) {
        const char *start = variable(choices[i][0]);
        if (!start) continue;
        const char *home = el_starts_with(start, "~/") ? variable("HOME") : NULL;
        return el_format(out->text, sizeof out->text, "%s%s%s%s", home ? home : "",
                         start + (home != NULL), i ? choices[i][1] : "", i ? name : "");
    }
    return false;
}

static el_status take_token(const char *text, const char *origin, char out[EL_HUB_TOKEN_BYTES],
                            el_error *err)
{
    if (el_starts_with(text, "\xef\xbb\xbf")) text += 3;
    text += strspn(text, BLANKS);
    int length = 0;
    while (isgraph((unsigned char)text[length]))
        length++;
    if (!text[length + (int)strspn(text + length, BLANKS)] &&
        el_format(out, EL_HUB_TOKEN_BYTES, "%.*s", length, text))
        return EL_OK;
    return el_fail(err, EL_INVALID, "%s holds something other than one token", origin);
}

el_status el_hub_token(char out[EL_HUB_TOKEN_BYTES], el_error *err)
{
    *out = '\0';
    if (is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return EL_OK;
    const char *given = variable("HF_TOKEN");
    if (given) return take_token(given, "HF_TOKEN", out, err);
    el_path path;
    if (!find_client_file("HF_TOKEN_PATH", "token", &path) || !el_exists(path.text)) return EL_OK;
    char *text;
    size_t bytes;
    EL_TRY(el_read_file(path.text, EL_HUB_TOKEN_BYTES, EL_INVALID, &text, &bytes, err));
    el_status status = take_token(text, path.text, out, err);
    free(text);
    return status;
}

/* The client keeps a file for each branch or tag, with its commit in it. */
static void resolve_revision(const char *repository, const el_hub_url *hub, el_path *out)
{
    el_format(out->text, sizeof out->text, "%.*s", hub->revision_length, hub->revision);
    for (char *slash; (slash = strcasestr(out->text, "%2F"));) {
        *slash = '/';
        memmove(slash + 1, slash + 3, strlen(slash + 3) + 1);
    }
    el_path reference;
    el_error ignored;
    char *commit;
    size_t bytes;
    if (el_path_format(&reference, &ignored, "%s/refs/%s", repository, out->text) != EL_OK ||
        el_read_file(reference.text, 256, EL_IO, &commit, &bytes, &ignored) != EL_OK)
        return;
    el_format(out->text, sizeof out->text, "%.*s", (int)strcspn(commit, BLANKS), commit);
    free(commit);
}

bool el_hub_find_snapshot(const char *address, el_path *out)
{
    el_hub_url hub;
    el_path repository;
    el_path commit;
    if (!el_hub_url_parse(address, &hub) || !find_client_file("HF_HUB_CACHE", "hub", &repository))
        return false;
    int owner_length = (int)strcspn(hub.model, "/");
    el_append(repository.text, sizeof repository.text, "/models--%.*s--%.*s", owner_length,
              hub.model, hub.model_length - owner_length - 1, hub.model + owner_length + 1);
    resolve_revision(repository.text, &hub, &commit);
    return el_format(out->text, sizeof out->text, "%s/snapshots/%s%s%s", repository.text,
                     commit.text, hub.file ? "/" : "", hub.file ? hub.file : "") &&
           el_exists(out->text);
}

static el_status has_hash(el_input *input, const EVP_MD *kind, bool as_git_blob, const char *hash,
                          bool *out, el_error *err)
{
    const el_region all = {0, el_input_bytes(input)};
    char header[32];
    el_format(header, sizeof header, "blob %" PRIu64, all.bytes);
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool working = context && EVP_DigestInit_ex(context, kind, NULL) &&
                   (!as_git_blob || EVP_DigestUpdate(context, header, strlen(header) + 1));
    el_status status = EL_OK;
    uint8_t piece[1 << 16];
    for (uint64_t done = 0; working && status == EL_OK && done < all.bytes; done += sizeof piece) {
        size_t count = EL_MIN(sizeof piece, all.bytes - done);
        status = el_input_read(input, all, done, piece, count, err);
        working = status != EL_OK || EVP_DigestUpdate(context, piece, count);
    }
    uint8_t digest[EVP_MAX_MD_SIZE];
    unsigned bytes = 0;
    working = working && EVP_DigestFinal_ex(context, digest, &bytes);
    EVP_MD_CTX_free(context);
    EL_TRY(status);
    if (!working) return el_fail(err, EL_IO, "OpenSSL cannot compute the download's hash");
    char digits[2 * sizeof digest + 1];
    *out = strcasecmp(sodium_bin2hex(digits, sizeof digits, digest, bytes), hash) == 0;
    return EL_OK;
}

el_status el_hub_check_hash(const el_atomic_file *draft, const char *hash, el_error *err)
{
    el_path path = draft->draft;
    if (draft->nameless) el_format(path.text, sizeof path.text, "/proc/self/fd/%d", draft->fd);
    el_input *input;
    EL_TRY(el_input_open(path.text, &input, err));
    /* The hub gives a small file the hash that Git does; some mirrors, that of its bytes alone. */
    bool is_sha1 = strlen(hash) == SHA1_DIGITS;
    bool matches = false;
    el_status status =
        has_hash(input, is_sha1 ? EVP_sha1() : EVP_sha256(), is_sha1, hash, &matches, err);
    if (status == EL_OK && is_sha1 && !matches)
        status = has_hash(input, EVP_sha1(), false, hash, &matches, err);
    el_input_close(input);
    if (status != EL_OK || matches) return status;
    return el_fail(err, EL_DAMAGED,
                   "the download is damaged: it does not have the hub's hash, %s; the next try "
                   "downloads it again",
                   hash);
}
