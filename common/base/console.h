/* Standard output and error, each written by a thread of its own that starts with the first call. A
 * pipe that nobody reads, a stopped terminal, a full disk or a reader that has gone costs lines,
 * and never holds up or ends the caller. `fd` is STDOUT_FILENO or STDERR_FILENO. Thread-safe. */
#ifndef EL_COMMON_BASE_CONSOLE_H
#define EL_COMMON_BASE_CONSOLE_H

#include <stddef.h>
#include <stdint.h>

enum { EL_CONSOLE_PATIENCE_MS = 2000 };

/* For a program that must stay without threads: all later calls simply write. */
void el_console_stay_direct(void);
/* Only queues the bytes. */
void el_console_write(int fd, const char *bytes, size_t count);
/* For standard error. It has room when other output has none, and settles. */
void el_console_write_message(const char *bytes, size_t count);
/* Waits briefly for what is queued; see el_spool_settle. */
void el_console_settle(void);
/* Gives up on a stream once it has been stuck for so long. exit() does this too, but not _exit. */
void el_console_drain(uint64_t patience_ms);
/* The lines that were lost before the stream worked again, since the last call. */
uint64_t el_console_take_lost(int fd);

#endif
