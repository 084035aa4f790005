#include "toy_memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/log.h"
#include "common/base/module.h"
#include "trainer/backend/cuda.h"

static void require(el_status status, const el_error *err)
{
    if (status != EL_OK) _exit(el_report_error(err));
}

static void make_room(void *user)
{
    (void)user;
    EL_ASSERT(fputs("toy: making room\n", stderr) >= 0);
}

void toy_memory_init(toy_memory *memory, size_t count, elastic_config *config)
{
    *memory = (toy_memory){.kind = getenv(EL_MODULE_PATH_VARIABLE) ? ELASTIC_CUDA : ELASTIC_HOST};
    config->memory = memory->kind;
    if (memory->kind == ELASTIC_HOST) return;
    el_error err;
    const void *table;
    require(el_module_load(EL_CUDA_OPS_MODULE, &table, &err), &err);
    require(((const el_cuda_ops_module *)table)->create(0, EL_FP32, &memory->backend, &err), &err);
    require(memory->backend->ops->lane_create(memory->backend, 0, &memory->lane, &err), &err);
    require(el_backend_allocate_floats(memory->backend, count, &memory->buffer, &err), &err);
    config->cuda_stream = memory->backend->stream;
    config->make_room = make_room;
}

void toy_memory_deinit(toy_memory *memory)
{
    if (!memory->backend) return;
    memory->backend->ops->lane_destroy(memory->lane);
    memory->backend->ops->release(memory->backend, memory->buffer);
    el_backend_destroy(memory->backend);
}

const float *toy_offer(toy_memory *memory, const float *values, size_t count)
{
    if (!memory->backend) return values;
    el_error err;
    require(memory->backend->ops->upload(memory->lane, memory->buffer, values,
                                         count * sizeof *values, &err),
            &err);
    return memory->buffer;
}

void toy_read(toy_memory *memory, void *host, const void *from, elastic_memory kind, size_t bytes)
{
    el_error err;
    if (kind == ELASTIC_HOST)
        memcpy(host, from, bytes);
    else
        require(memory->backend->ops->download(memory->lane, host, from, bytes, &err), &err);
}
