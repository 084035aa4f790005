#include "common/cli/program.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/process.h"
#include "common/base/text.h"

static const char RUN_PATH[] =
    "import runpy, sys; del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')";

/* A job file may be a pipe, which must not be read here. */
static bool has_shebang(const char *path)
{
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode)) return false;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    char start[2];
    bool found = fd >= 0 && pread(fd, start, 2, 0) == 2 && memcmp(start, "#!", 2) == 0;
    el_close(&fd);
    return found;
}

bool el_program_claim(void *program, char **words)
{
    el_program *p = program;
    if (!p->module && !p->no_python && !p->run_path && !el_ends_with(*words, ".py") &&
        !el_ends_with(*words, ".pyc") && !el_ends_with(*words, ".pyz") && !has_shebang(*words))
        return false;
    p->path = *words;
    p->arguments = words + 1;
    return true;
}

static bool needs_python(const el_program *program)
{
    return program->run_path || !program->no_python;
}

static bool can_run(const char *name)
{
    return strchr(name, '/') ? access(name, X_OK) == 0 && !el_is_folder(name) : el_is_in_path(name);
}

el_status el_program_check(const el_program *program, el_error *err)
{
    const char *path = program->path;
    if (program->module && (program->no_python || program->run_path))
        return el_fail(err, EL_INVALID, "--module does not go with --no-python or --run-path");
    if (!needs_python(program)) {
        if (can_run(path)) return EL_OK;
        return el_fail(err, EL_INVALID, "%s is not a program %s", path,
                       strchr(path, '/') ? "that may be run" : "in PATH");
    }
    if (!program->module && access(path, R_OK) != 0)
        return el_fail_errno(err, EL_INVALID, "cannot read the script %s", path);
    if (can_run(el_python())) return EL_OK;
    return el_fail(err, EL_INVALID, "there is no %s to run %s with; set PYTHON_EXEC to a Python",
                   el_python(), path);
}

const char *el_python(void)
{
    const char *given = getenv("PYTHON_EXEC");
    if (given && *given) return given;
    return !el_is_in_path("python3") && el_is_in_path("python") ? "python" : "python3";
}

void el_program_add_words(const el_program *program, el_words *argv)
{
    if (needs_python(program)) el_words_add_option(argv, el_python(), "-u");
    if (program->module) el_words_add(argv, "-m");
    if (program->run_path) el_words_add_option(argv, "-c", RUN_PATH);
    el_words_add(argv, program->path);
}
