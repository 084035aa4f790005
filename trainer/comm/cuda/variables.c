#include "trainer/comm/cuda/variables.h"

#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/base/net.h"
#include "common/base/text.h"

enum { CONFIG_LIMIT_BYTES = 1 << 20, USER_ENTRY_BYTES = 16 << 10 };

static bool file_sets(const char *path, const char *name)
{
    char *text;
    size_t bytes;
    el_error ignored; /* as NCCL ignores it */
    if (el_read_file(path, CONFIG_LIMIT_BYTES, EL_IO, &text, &bytes, &ignored) != EL_OK)
        return false;
    bool found = false;
    for (char *rest = text; rest && !found;) {
        const char *line = strsep(&rest, "\n");
        found = el_starts_with(line, name) && line[strlen(name)] == '=';
    }
    free(text);
    return found;
}

/* NCCL asks the user database for the home folder, and not $HOME. */
static bool users_file_sets(const char *name)
{
    struct passwd entry;
    struct passwd *user = NULL;
    char texts[USER_ENTRY_BYTES];
    el_path path;
    el_error ignored;
    return getpwuid_r(getuid(), &entry, texts, sizeof texts, &user) == 0 && user &&
           el_path_join(&path, user->pw_dir, ".nccl.conf", &ignored) == EL_OK &&
           file_sets(path.text, name);
}

static bool is_in_config_file(const char *name)
{
    const char *given = getenv("NCCL_CONF_FILE");
    if (file_sets("/etc/nccl.conf", name)) return true;
    return given && *given ? file_sets(given, name) : users_file_sets(name);
}

/* The environment overrides NCCL's files, and our default must not. */
static bool set_default(const char *name, const char *value)
{
    return is_in_config_file(name) || setenv(name, value, false) == 0;
}

/* NCCL would go by the interfaces' names, and might pick one that peers cannot reach. */
static bool choose_interface(const char *host)
{
    char exactly[1 + EL_INTERFACE_BYTES] = "=";
    if (!host || !el_interface_of(host, exactly + 1)) return true;
    return set_default("NCCL_SOCKET_IFNAME", exactly);
}

/* docs/gpu.md gives the reasons. */
el_status el_nccl_set_variables(const char *host, el_error *err)
{
    bool done = unsetenv("NCCL_COMM_BLOCKING") == 0 && unsetenv("NCCL_COMM_ID") == 0 &&
                set_default("NCCL_RAS_ENABLE", "0") && set_default("NCCL_NVLS_ENABLE", "0") &&
                set_default("NCCL_RUNTIME_CONNECT", "0") && choose_interface(host);
    return done ? EL_OK : el_fail_errno(err, EL_IO, "cannot set NCCL's variables");
}
