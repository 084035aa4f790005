#include "storage/source/url.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"

#define HUB_SCHEME "hf:"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

bool el_is_hub_url(const char *source)
{
    return el_starts_with(source, HUB_SCHEME);
}

void el_url_show(el_path *out, const char *address)
{
    const char *rest = el_is_hub_url(address) ? address : strstr(address, "//") + 2;
    int scheme_length = (int)(rest - address);
    const char *user_end = scheme_length ? memrchr(rest, '@', strcspn(rest, "/?#")) : NULL;
    if (user_end) rest = user_end + 1;
    el_format(out->text, sizeof out->text, "%.*s%.*s", scheme_length, address,
              (int)strcspn(rest, "?#"), rest);
}

const char *el_hub_file(size_t index)
{
    static const char *const names[] = {"model.safetensors",         "model.safetensors.index.json",
                                        "pytorch_model.bin",         "pytorch_model.bin.index.json",
                                        "adapter_model.safetensors", "adapter_model.bin"};
    return index < EL_COUNT(names) ? names[index] : NULL;
}

bool el_hub_url_parse(const char *address, el_hub_url *out)
{
    const char *next = address + strlen(HUB_SCHEME);
    next += strspn(next, "/");
    *out = (el_hub_url){.model = next, .revision = "main", .revision_length = sizeof "main" - 1};
    next += strspn(next, NAME_CHARACTERS);
    if (*next++ != '/' || strspn(next, NAME_CHARACTERS) == 0) return false;
    next += strspn(next, NAME_CHARACTERS);
    out->model_length = (int)(next - out->model);
    if (*next == '@') {
        out->revision = ++next;
        out->revision_length = (int)strspn(next, NAME_CHARACTERS "%");
        next += out->revision_length;
    }
    if (*next == '/' && next[1]) out->file = next + 1;
    return out->revision_length > 0 && !strstr(address, "..") &&
           (!*next || (*next == '/' && strspn(next, NAME_CHARACTERS "/") == strlen(next)));
}

static el_status hub_url(const char *address, size_t index, char out[EL_URL_BYTES], el_error *err)
{
    el_hub_url hub;
    if (!el_hub_url_parse(address, &hub))
        return el_fail(err, EL_INVALID, "expected hf:OWNER/NAME, then perhaps @REVISION and /FILE");
    const char *file = !hub.file ? el_hub_file(index) : index == 0 ? hub.file : NULL;
    if (!file) return EL_OK;
    const char *endpoint = getenv("HF_ENDPOINT");
    if (!endpoint || !*endpoint) endpoint = "https://huggingface.co";
    if (el_is_hub_url(endpoint) || !el_is_url(endpoint))
        return el_fail(err, EL_INVALID, "HF_ENDPOINT must start with https:// or http://");
    bool whole = el_format(out, EL_URL_BYTES, "%s%s%.*s/resolve/%.*s/%s", endpoint,
                           el_ends_with(endpoint, "/") ? "" : "/", hub.model_length, hub.model,
                           hub.revision_length, hub.revision, file);
    return whole ? EL_OK : el_fail(err, EL_INVALID, "its URL exceeds %d bytes", EL_URL_BYTES - 1);
}

el_status el_url_beside(const char *address, const char *commit, const char *name,
                        char out[EL_URL_BYTES], el_error *err)
{
    el_hub_url hub;
    bool whole = strspn(name, NAME_CHARACTERS "/") == strlen(name);
    if (el_is_hub_url(address) && el_hub_url_parse(address, &hub)) {
        const char *file = hub.file ? hub.file : "";
        whole &= el_format(out, EL_URL_BYTES, HUB_SCHEME "%.*s@%.*s/%.*s%s", hub.model_length,
                           hub.model, *commit ? (int)strlen(commit) : hub.revision_length,
                           *commit ? commit : hub.revision, (int)(el_path_name(file) - file), file,
                           name);
    } else {
        const char *host = strstr(address, "//") + 2;
        const char *query = host + strcspn(host, "?#");
        const char *slash = memrchr(host, '/', (size_t)(query - host));
        whole &= el_format(out, EL_URL_BYTES, "%.*s/%s%s", (int)((slash ? slash : query) - address),
                           address, name, query);
    }
    return whole ? EL_OK
                 : el_fail(err, EL_INVALID, "a file named %.200s cannot be downloaded", name);
}

el_status el_url_candidate(const char *address, size_t index, char out[EL_URL_BYTES], el_error *err)
{
    *out = '\0';
    if (el_is_hub_url(address)) return hub_url(address, index, out, err);
    if (index > 0 || el_copy(out, EL_URL_BYTES, address)) return EL_OK;
    return el_fail(err, EL_INVALID, "its URL exceeds %d bytes", EL_URL_BYTES - 1);
}
