#include "common/base/fault_point.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/files.h"
#include "common/base/text.h"

static const double GATE_LOOK_SECONDS = 0.001;

#define POINT_NAME(name, text) text,

const char *el_point_name(el_point point)
{
    static const char *const names[] = {EL_FAULT_POINTS(POINT_NAME)};
    return names[point];
}

static el_fault_action trigger(const char *action, const char *path)
{
    if (el_starts_with(action, "slow")) return EL_SLOW_DOWN;
    if (el_starts_with(action, "fail")) return EL_FAIL_CALL;
    /* Whoever armed it may have just taken it back. */
    if (unlink(path) != 0) return EL_NO_FAULT;
    if (el_starts_with(action, "kill")) (void)raise(SIGKILL);
    while (el_starts_with(action, "hang"))
        pause();
    return el_starts_with(action, "flip") ? EL_FLIP_BIT : EL_NO_FAULT;
}

el_fault_action el_fault_point(el_point point)
{
    const char *folder = getenv(EL_FAULT_DIR_VARIABLE);
    el_path path;
    el_error unarmed;
    char *armed;
    size_t bytes;
    if (!folder || el_path_format(&path, &unarmed, "%s/%d", folder, (int)getpid()) != EL_OK ||
        el_read_file(path.text, 256, EL_IO, &armed, &bytes, &unarmed) != EL_OK)
        return EL_NO_FAULT;
    const char *name = el_point_name(point);
    size_t length = strlen(name);
    bool here = el_starts_with(armed, name) && armed[length] == ' ';
    el_fault_action action = here ? trigger(armed + length + 1, path.text) : EL_NO_FAULT;
    free(armed);
    return action;
}

static bool is_gate_closed(const char *folder, uint64_t step)
{
    el_path path;
    el_error absent;
    char *text;
    size_t bytes;
    if (el_path_join(&path, folder, EL_GATE_FILE, &absent) != EL_OK ||
        el_read_file(path.text, 32, EL_IO, &text, &bytes, &absent) != EL_OK)
        return false;
    int64_t last;
    bool closed = el_parse_integer(text, &last) && (int64_t)step > last;
    free(text);
    return closed;
}

void el_fault_gate(uint64_t step)
{
    const char *folder = getenv(EL_FAULT_DIR_VARIABLE);
    while (folder && is_gate_closed(folder, step))
        el_sleep_seconds(GATE_LOOK_SECONDS);
}
