#include "storage/source/format.h"

#include <string.h>

#include "common/base/text.h"

enum { HEAD_BYTES = 512, TAR_MAGIC_OFFSET = 257, LEGACY_MAGIC_REACH = 48 };

typedef struct {
    char bytes[HEAD_BYTES + 1];
    size_t count;
} head;

static bool has_at(const head *h, size_t offset, const char *magic)
{
    return memcmp(h->bytes + offset, magic, strlen(magic)) == 0;
}

/* It starts with a pickle of a long number, in binary or in decimal. */
static bool is_legacy(const head *h)
{
    const char *const magics[] = {"\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19",
                                  "L119547037146038801333356"};
    for (size_t i = 0; i < EL_COUNT(magics); i++)
        if (memmem(h->bytes, LEGACY_MAGIC_REACH, magics[i], strlen(magics[i]))) return true;
    return false;
}

static bool is_text(const head *h)
{
    for (size_t i = 0; i < h->count; i++) {
        unsigned char c = (unsigned char)h->bytes[i];
        if (c < ' ' && c != '\t' && c != '\r' && c != '\n') return false;
    }
    return true;
}

static const char *skip_blanks(const char *text)
{
    if (el_starts_with(text, "\xef\xbb\xbf")) text += 3;
    return text + strspn(text, " \t\r\n");
}

/* Its pickle starts with the name of its class. */
static bool is_distributed(const head *h)
{
    const char *module = "torch.distributed.checkpoint.metadata";
    return has_at(h, 0, "\x80") && memmem(h->bytes, 2 * strlen(module), module, strlen(module));
}

static const char *describe_text(const char *text)
{
    text = skip_blanks(text);
    if (el_starts_with(text, "version https://git-lfs"))
        return "a Git LFS pointer, not the file that it stands for; run `git lfs pull`";
    if (strstr(text, "/annex/objects/"))
        return "a git-annex pointer, not the file that it stands for; run `git annex get`";
    if (*text == '<')
        return "an HTML or XML page, such as a server sends for an error or a login; download the "
               "file itself";
    if (*text == '[') return "JSON text, not weights";
    return "text, not weights";
}

static const char *describe(const head *h)
{
    static const char *const kinds[][2] = {
        {"\x1f\x8b", "compressed with gzip; unpack it first"},
        {"BZh", "compressed with bzip2; unpack it first"},
        {"\xfd"
         "7zXZ",
         "compressed with xz; unpack it first"},
        {"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it first"},
        {"\x89HDF", "an HDF5 file, as Keras writes, not a PyTorch or safetensors file"},
        {"GGUF", "a GGUF file, not a PyTorch or safetensors file"},
        {"\x93NUMPY", "a NumPy array, not a PyTorch or safetensors file"},
        {"PK\5\6", "an empty zip archive"},
    };
    if (h->count == 0) return "empty";
    for (size_t i = 0; i < EL_COUNT(kinds); i++)
        if (has_at(h, 0, kinds[i][0])) return kinds[i][1];
    if (is_text(h)) return describe_text(h->bytes);
    if (h->count < 16) return "truncated: too short to be weights";
    if (has_at(h, 0, "\x80") && h->bytes[1] >= 2)
        return "a plain pickle, which torch.save did not write";
    return "not a PyTorch or safetensors file";
}

el_status el_file_format_detect(el_input *input, const el_file_format **out, el_error *err)
{
    static const el_file_format zip = {"PyTorch zip", el_torch_read_zip, false};
    static const el_file_format legacy = {"PyTorch legacy", el_torch_read_legacy, false};
    static const el_file_format tar = {"PyTorch tar", el_torch_read_tar, false};
    static const el_file_format safetensors = {"safetensors", NULL, false};
    static const el_file_format distributed = {"torch.distributed.checkpoint",
                                               el_torch_read_distributed, false};
    static const el_file_format index = {"shards with an index", NULL, true};
    head h = {.count = EL_MIN(HEAD_BYTES, el_input_bytes(input))};
    EL_TRY(el_input_read(input, (el_region){0, h.count}, 0, h.bytes, h.count, err));
    if (has_at(&h, 0, "PK\3\4"))
        *out = &zip;
    else if (is_legacy(&h))
        *out = &legacy;
    else if (has_at(&h, sizeof(uint64_t), "{") && !is_text(&h))
        *out = &safetensors;
    else if (has_at(&h, TAR_MAGIC_OFFSET, "ustar"))
        *out = &tar;
    else if (is_distributed(&h))
        *out = &distributed;
    else if (is_text(&h) && *skip_blanks(h.bytes) == '{')
        *out = &index;
    else
        return el_fail(err, EL_DAMAGED, "it is %s", describe(&h));
    return EL_OK;
}
