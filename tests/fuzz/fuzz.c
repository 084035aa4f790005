#include "fuzz.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/base/net.h"

static el_path folder;

void fuzz_socket(const void *data, size_t size, int ends[2])
{
    size_t sent = 0;
    EL_ASSERT(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    EL_ASSERT(el_send_some(ends[1], data, size, &sent) && shutdown(ends[1], SHUT_WR) == 0);
}

static void remove_folder(void)
{
    el_error err;
    EL_ASSERT(el_remove_tree(folder.text, &err) == EL_OK);
}

const char *fuzz_file(const char *name, const void *data, size_t size)
{
    el_error err;
    if (!*folder.text) {
        const char *parent = getenv("TMPDIR");
        EL_ASSERT(el_path_join(&folder, parent ? parent : "/tmp", "fuzz-XXXXXX", &err) == EL_OK);
        EL_ASSERT(mkdtemp(folder.text) && atexit(remove_folder) == 0);
    }
    el_path path;
    EL_ASSERT(el_path_join(&path, folder.text, name, &err) == EL_OK);
    (void)unlink(path.text); /* ext4 flushes a file that is truncated and written again */
    int fd = open(path.text, O_WRONLY | O_CREAT | O_EXCL, 0600);
    EL_ASSERT(fd >= 0 && el_write_all(fd, data, size) && close(fd) == 0);
    return folder.text;
}
