#include "common/base/fault_point.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/files.h"
#include "common/base/text.h"

static const double LOOK_SECONDS = 0.001;

#define POINT_NAME(name, text) text,

const char *el_point_name(el_point point)
{
    static const char *const names[] = {EL_FAULT_POINTS(POINT_NAME)};
    return names[point];
}

/* NULL if there is no such file. The caller frees it. */
static char *read_small_file(const char *folder, const char *name, el_path *path)
{
    el_error absent;
    char *text;
    size_t bytes;
    if (el_path_join(path, folder, name, &absent) != EL_OK ||
        el_read_file(path->text, 256, EL_IO, &text, &bytes, &absent) != EL_OK)
        return NULL;
    return text;
}

/* If this fails, whoever armed the fault never sees it land, and says so. */
static void append_line(const char *folder, const char *name, const char *line)
{
    el_path path;
    el_error ignored;
    if (el_path_join(&path, folder, name, &ignored) != EL_OK) return;
    int fd = open(path.text, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (fd >= 0) (void)el_write_all(fd, line, strlen(line));
    el_close(&fd);
}

static el_fault_action trigger(const char *action, const char *folder, const char *path)
{
    if (el_starts_with(action, "pass")) return EL_NO_FAULT;
    if (el_starts_with(action, "slow")) return EL_SLOW_DOWN;
    bool blocks = el_starts_with(action, "block");
    bool fails = el_starts_with(action, "fail");
    /* Whoever armed it may have just taken it back. */
    if (!blocks && !fails && unlink(path) != 0) return EL_NO_FAULT;
    char line[24];
    el_format(line, sizeof line, "%d\n", (int)getpid());
    append_line(folder, EL_STRUCK_FILE, line);
    if (fails) return EL_FAIL_CALL;
    while (blocks && el_exists(path))
        el_sleep_seconds(LOOK_SECONDS);
    if (el_starts_with(action, "kill")) (void)raise(SIGKILL);
    if (el_starts_with(action, "exit")) _exit(EXIT_FAILURE);
    while (el_starts_with(action, "hang"))
        pause();
    if (el_starts_with(action, "nan")) return EL_GIVE_NAN;
    if (el_starts_with(action, "wrong")) return EL_GIVE_WRONG;
    if (el_starts_with(action, "poison")) return EL_POISON;
    if (el_starts_with(action, "stray")) return EL_STRAY;
    return el_starts_with(action, "flip") ? EL_FLIP_BIT : EL_NO_FAULT;
}

/* False unless that order names this point. */
static bool obey(const char *folder, const char *order, el_point point, el_fault_action *out)
{
    el_path path;
    char *armed = read_small_file(folder, order, &path);
    const char *name = el_point_name(point);
    size_t length = strlen(name);
    bool here = armed && el_starts_with(armed, name) && armed[length] == ' ';
    if (here) *out = trigger(armed + length + 1, folder, path.text);
    free(armed);
    return here;
}

el_fault_action el_fault_point(el_point point)
{
    const char *folder = getenv(EL_FAULT_DIR_VARIABLE);
    el_fault_action action = EL_NO_FAULT;
    if (!folder) return action;
    char own[24], parents[24];
    el_format(own, sizeof own, "%d", (int)getpid());
    el_format(parents, sizeof parents, "%d", (int)getppid());
    const char *const orders[] = {own, parents, EL_ORDER_FOR_ALL};
    for (size_t i = 0; i < EL_COUNT(orders); i++)
        if (obey(folder, orders[i], point, &action)) break;
    return action;
}

typedef struct {
    char text[48];
} poison_mark;

static poison_mark mark_of(uint64_t step, uint64_t micro)
{
    poison_mark mark;
    el_format(mark.text, sizeof mark.text, "%" PRIu64 " %" PRIu64 "\n", step, micro);
    return mark;
}

void el_fault_poison(uint64_t step, uint64_t micro)
{
    const char *folder = getenv(EL_FAULT_DIR_VARIABLE);
    if (folder) append_line(folder, EL_POISON_FILE, mark_of(step, micro).text);
    (void)raise(SIGKILL);
}

bool el_fault_is_poisoned(uint64_t step, uint64_t micro)
{
    const char *folder = getenv(EL_FAULT_DIR_VARIABLE);
    el_path path;
    char *marked = folder ? read_small_file(folder, EL_POISON_FILE, &path) : NULL;
    bool poisoned = marked && el_same(marked, mark_of(step, micro).text);
    free(marked);
    return poisoned;
}

static bool is_gate_closed(const char *folder, uint64_t step)
{
    el_path path;
    char *text = read_small_file(folder, EL_GATE_FILE, &path);
    int64_t last;
    bool closed = text && el_parse_integer(text, &last) && (int64_t)step > last;
    free(text);
    return closed;
}

void el_fault_gate(uint64_t step)
{
    const char *folder = getenv(EL_FAULT_DIR_VARIABLE);
    while (folder && is_gate_closed(folder, step))
        el_sleep_seconds(LOOK_SECONDS);
}
