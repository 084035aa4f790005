#include "chaos/inject/orders.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/text.h"

static el_status order_path(const el_cluster *cluster, pid_t to, el_path *out, el_error *err)
{
    if (to == EL_TO_ALL) return el_path_join(out, cluster->fault_dir.text, EL_ORDER_FOR_ALL, err);
    return el_path_format(out, err, "%s/%d", cluster->fault_dir.text, to);
}

el_status el_order_give(const el_cluster *cluster, pid_t to, el_point point, const char *action,
                        el_error *err)
{
    el_path path;
    EL_TRY(order_path(cluster, to, &path, err));
    char order[64];
    el_format(order, sizeof order, "%s %s", el_point_name(point), action);
    return el_replace_file(path.text, order, strlen(order), err);
}

el_status el_order_withdraw(const el_cluster *cluster, pid_t to, bool *in_time, el_error *err)
{
    el_path path;
    EL_TRY(order_path(cluster, to, &path, err));
    bool removed = unlink(path.text) == 0;
    if (in_time) *in_time = removed;
    if (removed || errno == ENOENT) return EL_OK;
    return el_fail_errno(err, EL_IO, "cannot remove %s", path.text);
}

bool el_order_stands(const el_cluster *cluster, pid_t to)
{
    el_path path;
    el_error too_long;
    return order_path(cluster, to, &path, &too_long) == EL_OK && el_exists(path.text);
}

el_status el_orders_forget(const el_cluster *cluster, el_error *err)
{
    static const char *const names[] = {EL_STRUCK_FILE, EL_POISON_FILE};
    for (size_t i = 0; i < EL_COUNT(names); i++) {
        el_path path;
        EL_TRY(el_path_join(&path, cluster->fault_dir.text, names[i], err));
        EL_TRY(el_remove_tree(path.text, err));
    }
    return EL_OK;
}

pid_t el_orders_struck(const el_cluster *cluster, size_t earlier)
{
    el_path path;
    el_error too_long;
    if (el_path_join(&path, cluster->fault_dir.text, EL_STRUCK_FILE, &too_long) != EL_OK) return 0;
    FILE *file = fopen(path.text, "re");
    if (!file) return 0;
    char line[24];
    size_t count = 0;
    while (count <= earlier && fgets(line, sizeof line, file) && strchr(line, '\n'))
        count++;
    (void)fclose(file);
    return count > earlier ? (pid_t)strtol(line, NULL, 10) : 0;
}
