#include "storage/ckpt/display.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "common/base/files.h"
#include "common/base/text.h"

el_cell el_show_size(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double amount = (double)bytes;
    size_t unit = 0;
    for (; amount >= 1024 && unit + 1 < EL_COUNT(units); unit++)
        amount /= 1024;
    el_cell cell;
    el_format(cell.text, sizeof cell.text, "%.*f %s", unit > 0, amount, units[unit]);
    return cell;
}

el_cell el_show_time(double unix_seconds)
{
    const double year_10000 = 253402300800;
    el_cell cell = {"-"};
    if (unix_seconds <= 0 || unix_seconds >= year_10000) return cell;
    time_t whole = (time_t)unix_seconds;
    struct tm parts;
    if (gmtime_r(&whole, &parts))
        EL_ASSERT(strftime(cell.text, sizeof cell.text, "%Y-%m-%d %H:%M:%S", &parts) > 0);
    return cell;
}

uint64_t el_bytes_on_disk(const el_manifest *manifest)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < manifest->shard_count; i++)
        bytes += manifest->shards[i].bytes;
    return bytes;
}

void el_print_line(const char *format, ...)
{
    char line[2 * PATH_MAX];
    va_list args;
    va_start(args, format);
    el_vformat(line, sizeof line, format, args);
    va_end(args);
    el_make_printable(line);
    for (char *newline = strchr(line, '\n'); newline; newline = strchr(newline, '\n'))
        *newline = '?';
    printf("%s\n", line);
}

void el_print_class_names(const json_t *names)
{
    enum { SHOWN = 20 };
    char line[SHOWN * 64] = "";
    size_t count = json_array_size(names);
    for (size_t i = 0; i < EL_MIN(count, SHOWN); i++)
        el_append(line, sizeof line, "%s%.60s", i ? ", " : "",
                  json_string_value(json_array_get(names, i)));
    if (count > 0)
        el_print_line("classes     %zu: %s%s", count, line,
                      count > SHOWN ? ", ... (--json gives all)" : "");
}

void el_print_tensors(const el_layout *layout)
{
    int width = (int)strlen("TENSOR");
    for (size_t i = 0; i < layout->count; i++)
        width = EL_MAX(width, (int)strlen(layout->tensors[i].name));
    putchar('\n');
    el_print_line("%-*s  %-9s  %-7s  %10s  %s", width, "TENSOR", "ROLE", "TYPE", "SIZE", "SHAPE");
    for (size_t i = 0; i < layout->count; i++) {
        const el_tensor_info *tensor = &layout->tensors[i];
        el_print_line("%-*s  %-9s  %-7s  %10s  %s", width, tensor->name, el_role_name(tensor->role),
                      tensor->dtype, el_show_size(tensor->bytes).text, el_show_shape(tensor).text);
    }
}

el_status el_print_json(json_t *value, el_error *err)
{
    char *text = json_dumps(value, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    json_decref(value);
    if (!text) return el_fail_nomem(err, "describing it");
    printf("%s\n", text);
    free(text);
    return EL_OK;
}
