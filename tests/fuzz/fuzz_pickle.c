/* Puts the pickle into a sound archive, as no mutation would get past an entry's checksum. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/text.h"
#include "reading.h"
#include "storage/torch/zip_writer.h"

enum { STORAGES = 24, STORAGE_BYTES = 256 };

bool fuzz_one(const uint8_t *data, size_t size)
{
    el_error err;
    el_atomic_file draft = {.fd = memfd_create("archive", MFD_CLOEXEC)};
    el_zip_writer zip = {.draft = &draft};
    EL_ASSERT(el_zip_add(&zip, "a/data.pkl", data, size, &err) == EL_OK);
    for (int i = 0; i < STORAGES; i++) {
        char name[16];
        el_format(name, sizeof name, "a/data/%d", i);
        EL_ASSERT(el_zip_add(&zip, name, (char[STORAGE_BYTES]){1}, STORAGE_BYTES, &err) == EL_OK);
    }
    EL_ASSERT(el_zip_finish(&zip, &err) == EL_OK);
    void *archive = mmap(NULL, zip.offset, PROT_READ, MAP_SHARED, draft.fd, 0);
    EL_ASSERT(archive != MAP_FAILED);
    bool accepted = fuzz_read_weights(archive, zip.offset);
    EL_ASSERT(munmap(archive, zip.offset) == 0 && close(draft.fd) == 0);
    free(zip.directory.bytes);
    return accepted;
}
