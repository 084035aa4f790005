/* Shows a worker's log file on the console as it grows. The file is the only buffer, so a console
 * that is not read holds up neither the worker nor the agent's heartbeats. */
#ifndef EL_AGENT_ECHO_H
#define EL_AGENT_ECHO_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

typedef struct {
    bool open;
    int file, console;
    off_t offset; /* of what has yet to be shown */
    bool mid_line;
    bool complete; /* the file will not grow, so its last line needs no end */
    char prefix[256];
    const char *filters; /* lines that hold one of these texts also go to `duplicates` */
    int duplicates;
} el_echo;

/* Shows whole lines for as long as the console takes them: a few, and more until that time. */
void el_echo_service(el_echo *echo, uint64_t until_ms);
/* Shows the rest, waiting for the console until the deadline, and closes the files. Returns whether
 * all was shown. */
bool el_echo_close(el_echo *echo, uint64_t deadline_ms);

#endif
