#include "agent/supervise/command.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"

/* The length of $NAME or ${NAME} at the start of the text, or 0. */
static size_t match_name(const char *text, const char *name)
{
    bool braced = text[1] == '{';
    const char *start = text + 1 + braced;
    if (*text != '$' || !el_starts_with(start, name)) return 0;
    const char *end = start + strlen(name);
    bool whole = braced ? *end == '}' : !isalnum((unsigned char)*end) && *end != '_';
    return whole ? (size_t)(end + braced - text) : 0;
}

char *el_substitute(const char *text, const char *const *pairs)
{
    char *result = NULL;
    size_t bytes;
    FILE *out = open_memstream(&result, &bytes);
    if (!out) return NULL;
    bool written = true;
    while (*text && written) {
        const char *const *pair = pairs;
        size_t length = 0;
        while (*pair && !(length = match_name(text, *pair)))
            pair += 2;
        written = length > 0 ? fputs(pair[1], out) >= 0 : fputc(*text, out) >= 0;
        text += length > 0 ? length : 1 + (size_t)el_starts_with(text, "$$");
    }
    if (fclose(out) == 0 && written) return result;
    free(result);
    return NULL;
}

static EL_PRINTF(2) void set(el_command_line *line, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text;
    bool made = vasprintf(&text, format, args) >= 0;
    va_end(args);
    if (made) el_words_add(&line->variables, text);
    line->out_of_memory |= !made;
}

/* Even what was not given is set, so that nothing is inherited from an outer launcher. */
static void set_launch(el_command_line *line, const char *name, const char *value)
{
    set(line, "%s=%s", name, value ? value : "");
}

static void set_for_library(el_command_line *line, const el_agent_options *o)
{
    const el_start_options *start = &o->start;
    set_launch(line, EL_LAUNCH_WORK_DIR, o->real_work_dir.text); /* the script may change folder */
    set_launch(line, EL_LAUNCH_DEFAULT_WORK_DIR, o->script.work_dir_given ? NULL : "1");
    set_launch(line, EL_LAUNCH_RESUME, start->resume);
    set_launch(line, EL_LAUNCH_LOAD, start->load);
    set_launch(line, EL_LAUNCH_KEY, start->key);
    set_launch(line, EL_LAUNCH_ALLOW_MISMATCH, start->allow_mismatch);
    set_launch(line, EL_LAUNCH_EPOCHS_DONE,
               start->epochs_done >= 0 ? start->epochs_done_text : NULL);
    set_launch(line, EL_LAUNCH_OPTIMIZER_STATE, start->optimizer_state);
    set_launch(line, EL_LAUNCH_BEST, start->best ? "1" : NULL);
    set_launch(line, EL_LAUNCH_ACCEPT_CHANGES, start->accept_changes ? "1" : NULL);
    set_launch(line, EL_LAUNCH_EVALUATE, o->evaluate ? "1" : NULL);
}

static el_status show_one_gpu(el_command_line *line, size_t local_rank, el_error *err)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    const char *next = visible;
    for (size_t i = 0; next && i < local_rank; i++)
        if ((next = strchr(next, ','))) next += 1 + strspn(next + 1, " ");
    if (visible && !next)
        return el_fail(err, EL_INVALID,
                       "--virtual-local-rank: CUDA_VISIBLE_DEVICES=%s has no GPU for worker %zu",
                       visible, local_rank);
    if (visible)
        set(line, "CUDA_VISIBLE_DEVICES=%.*s", (int)strcspn(next, ", "), next);
    else
        set(line, "CUDA_VISIBLE_DEVICES=%zu", local_rank);
    return EL_OK;
}

static el_status set_for_node(el_command_line *line, const el_agent_options *o, size_t local_rank,
                              el_error *err)
{
    const el_script_options *script = &o->script;
    const char *signals = script->signal_names;
    set(line, "LOCAL_RANK=%zu", script->virtual_local_rank ? 0 : local_rank);
    set(line, "LOCAL_WORLD_SIZE=%" PRId64, o->worker_count);
    set(line, "ROLE_NAME=%s", script->role ? script->role : "default");
    set(line, "TORCHELASTIC_MAX_RESTARTS=%" PRId64, o->plain_max_restarts);
    set(line, "TORCHELASTIC_RUN_ID=%s", script->run_id);
    set(line, "TORCHELASTIC_SIGNALS_TO_HANDLE=%s",
        signals ? signals : "SIGTERM,SIGINT,SIGHUP,SIGQUIT");
    if (!getenv("TORCH_NCCL_ASYNC_ERROR_HANDLING")) set(line, "TORCH_NCCL_ASYNC_ERROR_HANDLING=1");
    if (o->threads > 0 || (o->worker_count > 1 && !getenv("OMP_NUM_THREADS")))
        set(line, "OMP_NUM_THREADS=%" PRId64, EL_MAX(o->threads, 1));
    if (o->device && el_same(o->device, "cpu")) {
        set(line, "CUDA_VISIBLE_DEVICES=");
        return EL_OK;
    }
    return script->virtual_local_rank ? show_one_gpu(line, local_rank, err) : EL_OK;
}

static void set_for_generation(el_command_line *line, const el_placing *placing, size_t local_rank)
{
    set(line, "RANK=%zu", placing->first_rank + local_rank);
    set(line, "ROLE_RANK=%zu", placing->first_rank + local_rank);
    set(line, "WORLD_SIZE=%zu", placing->world);
    set(line, "ROLE_WORLD_SIZE=%zu", placing->world);
    set(line, "GROUP_RANK=%zu", placing->node_rank);
    set(line, "GROUP_WORLD_SIZE=%zu", placing->nodes);
    set(line, "MASTER_ADDR=%s", placing->store.host);
    set(line, "MASTER_PORT=%d", placing->store.port);
    set(line, "TORCHELASTIC_RESTART_COUNT=%" PRId64, placing->restarts);
    /* Rank 0 then serves the store itself, so no key of an earlier generation can be read. */
    set(line, "TORCHELASTIC_USE_AGENT_STORE=False");
}

static void copy_arguments(el_command_line *line, char *const *arguments, size_t local_rank)
{
    char number[24];
    el_format(number, sizeof number, "%zu", local_rank);
    size_t count = 0;
    while (arguments[count])
        count++;
    line->arguments = calloc(count + 1, sizeof *line->arguments);
    line->out_of_memory |= !line->arguments;
    for (size_t i = 0; i < count && !line->out_of_memory; i++) {
        line->arguments[i] =
            el_substitute(arguments[i], (const char *[]){"local_rank", number, NULL});
        line->out_of_memory = !line->arguments[i];
    }
}

el_status el_command_line_init(el_command_line *line, const el_agent_options *options,
                               size_t local_rank, const el_placing *placing, const char *error_file,
                               el_error *err)
{
    *line = (el_command_line){0};
    el_program_add_words(&options->script.program, &line->argv);
    copy_arguments(line, options->script.program.arguments, local_rank);
    set_for_library(line, options);
    EL_TRY(set_for_node(line, options, local_rank, err));
    if (placing) set_for_generation(line, placing, local_rank);
    set(line, "TORCHELASTIC_ERROR_FILE=%s", error_file);
    line->spawn = (el_spawn_options){.argv = &line->argv,
                                     .arguments = line->arguments,
                                     .variables = &line->variables,
                                     .keeps_input = options->nodes.max == 1};
    return line->out_of_memory ? el_fail_nomem(err, "starting a worker") : EL_OK;
}

void el_command_line_deinit(el_command_line *line)
{
    for (size_t i = 0; i < line->variables.count; i++)
        free((char *)line->variables.items[i]);
    for (char **next = line->arguments; next && *next; next++)
        free(*next);
    free(line->arguments);
}
