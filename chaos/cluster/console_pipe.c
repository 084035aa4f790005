#include "chaos/cluster/console_pipe.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

el_status el_console_pipe_open(el_console_pipe *console, const char *path, const char *log_path,
                               el_error *err)
{
    console->log_fd = open(log_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (console->log_fd < 0) return el_fail_errno(err, EL_IO, "cannot write %s", log_path);
    if (mkfifo(path, 0600) == 0) console->fd = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
    return console->fd >= 0 ? EL_OK : el_fail_errno(err, EL_IO, "cannot make the pipe %s", path);
}

void el_console_pipe_close(el_console_pipe *console)
{
    console->blocked = false;
    el_console_pipe_drain(console);
    el_close(&console->fd);
    el_close(&console->log_fd);
}

/* A log that cannot be written loses lines, as it would without the pipe. */
void el_console_pipe_drain(el_console_pipe *console)
{
    if (console->fd < 0 || console->blocked) return;
    char bytes[PIPE_BUF];
    for (ssize_t count; (count = read(console->fd, bytes, sizeof bytes)) > 0;) {
        size_t kept = 0;
        for (ssize_t i = 0; i < count; i++)
            if (bytes[i] != '\0') bytes[kept++] = bytes[i];
        (void)el_write_all(console->log_fd, bytes, kept);
    }
}

el_status el_console_pipe_block(el_console_pipe *console, el_error *err)
{
    static const char zeros[PIPE_BUF];
    EL_ASSERT(console->fd >= 0);
    console->blocked = true;
    for (size_t size = sizeof zeros; size > 0;) {
        if (write(console->fd, zeros, size) >= 0) continue;
        if (errno != EAGAIN) return el_fail_errno(err, EL_IO, "cannot fill a node's pipe");
        size /= 2;
    }
    return EL_OK;
}
