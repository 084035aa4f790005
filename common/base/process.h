/* Starting and ending child processes. */
#ifndef EL_COMMON_BASE_PROCESS_H
#define EL_COMMON_BASE_PROCESS_H

#include <sys/types.h>

#include "common/base/files.h"
#include "common/cli/options.h"

enum { EL_PASSED_FD = 3 };

/* Zero is the default for every field but `argv`. */
typedef struct {
    const el_words *argv;      /* the first word is looked for in PATH */
    char *const *arguments;    /* any number of further words, up to a NULL */
    const char *program;       /* if set, runs in place of the first word, under that name */
    const el_words *variables; /* NAME=VALUE, added to our environment */
    const char *unset_prefix;  /* variables that start with this are left out */
    const char *output_path;   /* standard output and error are appended here */
    const int *stream_fds;     /* or each of the two goes here, unless that is 0 */
    int passed_fd;             /* becomes EL_PASSED_FD in the child */
    bool keeps_input;          /* otherwise its standard input is empty */
    bool outlives_us;          /* otherwise the kernel kills the child when we die */
    /* If set, el_spawn waits for no file, not even the program's. It leaves a descriptor here for
     * el_spawn_failure, which the caller must close. */
    int *out_report_fd;
} el_spawn_options;

/* The child leads a new session, so it gets no signals from our terminal. It starts with default
 * signal handling. Call this from the main thread. */
el_status el_spawn(const el_spawn_options *options, pid_t *out, el_error *err);
/* Once that child has ended: the errno for which its program never started, or 0. */
int el_spawn_failure(int report_fd);

/* Makes this process into that program instead, with `argv`, `arguments`, `program` and
 * `variables` only. Returns if it fails. */
el_status el_exec(const el_spawn_options *options, el_error *err);
/* Whether a program of that name is in PATH. */
bool el_is_in_path(const char *name);

/* Whether the child has ended, leaving it to be collected. */
bool el_has_ended(pid_t pid);
/* Collects a child that has ended, without blocking, and kills what is left of its process group.
 * *wait_status is as waitpid gives it. */
bool el_reap(pid_t pid, int *wait_status);
/* Waits for the child to end, and then does the same. Returns the wait status. */
int el_wait_for_exit(pid_t pid);
/* Kills the child with its process group, and collects it. */
void el_kill_and_reap(pid_t pid);
/* The same for a child that may be stuck in the kernel: it has until `kill_ms` to end by itself,
 * and is waited for until `deadline_ms`. After that a thread collects it. */
void el_end_child(pid_t pid, uint64_t kill_ms, uint64_t deadline_ms);

/* The exit code, or -1 if a signal ended the process. */
int el_exit_code_of(int wait_status);
/* The signal that ended it, also where a shell around it has made that an exit code; or 0. */
int el_signal_of(int wait_status);
/* "exited with code 1", or "was killed by signal 9 (Killed)". */
void el_describe_exit(char *out, size_t size, int wait_status);

/* The path of another of our programs: they are installed side by side. */
el_status el_sibling_program(el_path *out, const char *name, el_error *err);

/* Blocks the signals, and gives a non-blocking descriptor from which el_signal_take reads them. */
el_status el_signal_open(const int *signals, size_t count, int *out_fd, el_error *err);
/* The next pending signal, or 0. */
int el_signal_take(int fd);

#endif
