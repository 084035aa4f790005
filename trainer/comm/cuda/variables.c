#include "trainer/comm/cuda/variables.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/files.h"
#include "common/base/net.h"
#include "common/base/text.h"

enum { CONFIG_LIMIT_BYTES = 1 << 20 };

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

static bool is_in_config_file(const char *name)
{
    const char *given = getenv("NCCL_CONF_FILE");
    const char *home = getenv("HOME");
    el_path own;
    el_error ignored;
    if (file_sets("/etc/nccl.conf", name)) return true;
    if (given && *given) return file_sets(given, name);
    return home && el_path_join(&own, home, ".nccl.conf", &ignored) == EL_OK &&
           file_sets(own.text, name);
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
