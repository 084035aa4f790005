#include "trainer/data/bad_samples.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/base/text.h"

enum { WORD_BITS = 64 };

struct el_ledger {
    const char *folder;
    char prefix[24]; /* of a note's name; the sample's number follows */
    size_t samples;
    pthread_mutex_t lock;
    size_t count;
    uint64_t noted[]; /* a bit for each sample */
};

el_status el_ledger_create(const char *folder, uint64_t digest, size_t samples, el_ledger **out,
                           el_error *err)
{
    el_ledger *ledger = calloc(1, sizeof *ledger + (samples / WORD_BITS + 1) * sizeof(uint64_t));
    if (!ledger) return el_fail_nomem(err, "loading the data");
    *ledger = (el_ledger){.folder = folder, .samples = samples, .lock = PTHREAD_MUTEX_INITIALIZER};
    el_format(ledger->prefix, sizeof ledger->prefix, "%016" PRIx64 "-", digest);
    *out = ledger;
    return EL_OK;
}

void el_ledger_destroy(el_ledger *ledger)
{
    free(ledger);
}

static bool has(const el_ledger *ledger, size_t sample)
{
    return ledger->noted[sample / WORD_BITS] >> sample % WORD_BITS & 1;
}

static void set(el_ledger *ledger, size_t sample, bool noted)
{
    if (has(ledger, sample) == noted) return;
    ledger->noted[sample / WORD_BITS] ^= UINT64_C(1) << sample % WORD_BITS;
    ledger->count = noted ? ledger->count + 1 : ledger->count - 1;
}

static bool find_note(const el_ledger *ledger, size_t sample, el_path *out)
{
    return *ledger->folder && el_format(out->text, sizeof out->text, "%s/%s%zu", ledger->folder,
                                        ledger->prefix, sample);
}

/* False only if another process was first. */
static bool write_note(const el_ledger *ledger, size_t sample, const char *message)
{
    el_path path;
    el_error ignored;
    if (!find_note(ledger, sample, &path) || el_make_folder(ledger->folder, &ignored) != EL_OK)
        return true;
    int fd = open(path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0) return errno != EEXIST;
    char line[EL_MESSAGE_BYTES + 1];
    el_format(line, sizeof line, "%s\n", message);
    el_make_printable(line);
    (void)el_write_all(fd, line, strlen(line)); /* the name is what counts */
    el_close(&fd);
    return true;
}

bool el_ledger_note(el_ledger *ledger, size_t sample, const char *message)
{
    EL_ASSERT(sample < ledger->samples);
    pthread_mutex_lock(&ledger->lock);
    bool is_new = !has(ledger, sample) && write_note(ledger, sample, message);
    set(ledger, sample, true);
    pthread_mutex_unlock(&ledger->lock);
    return is_new;
}

static void read_notes(el_ledger *ledger)
{
    DIR *folder = opendir(ledger->folder);
    if (!folder) return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        int64_t sample;
        if (el_starts_with(entry->d_name, ledger->prefix) &&
            el_parse_integer(entry->d_name + strlen(ledger->prefix), &sample) &&
            (uint64_t)sample < ledger->samples)
            set(ledger, (size_t)sample, true);
    }
    closedir(folder);
}

size_t el_ledger_count(el_ledger *ledger, bool (*is_mended)(void *user, size_t sample), void *user)
{
    pthread_mutex_lock(&ledger->lock);
    read_notes(ledger);
    for (size_t sample = 0; is_mended && sample < ledger->samples; sample++) {
        if (!has(ledger, sample) || !is_mended(user, sample)) continue;
        set(ledger, sample, false);
        el_path path;
        /* A note that stays is only checked again. */
        if (find_note(ledger, sample, &path)) (void)unlink(path.text);
    }
    size_t count = ledger->count;
    pthread_mutex_unlock(&ledger->lock);
    return count;
}
