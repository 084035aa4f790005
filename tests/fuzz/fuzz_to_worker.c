/* The lines that an agent sends to its worker. */
#include <stdlib.h>
#include <unistd.h>

#include "common/base/text.h"
#include "fuzz.h"
#include "trainer/core/control/agent_line.h"

bool fuzz_one(const uint8_t *data, size_t size)
{
    int ends[2];
    char number[16];
    fuzz_socket(data, size, ends);
    el_format(number, sizeof number, "%d", ends[0]);
    EL_ASSERT(setenv(EL_AGENT_FD_VARIABLE, number, 1) == 0 &&
              setenv(EL_AGENT_HOST_VARIABLE, "127.0.0.1", 1) == 0);
    el_error err;
    el_agent_line line;
    EL_ASSERT(el_agent_line_init(&line, &err) == EL_OK);
    EL_ASSERT(pthread_join(line.thread, NULL) == 0); /* it ends with the input */
    line.listening = false;

    el_generation generation = {0};
    int64_t rank = -1;
    bool taken;
    EL_ASSERT(el_agent_line_take(&line, &generation, &rank, &taken, &err) == EL_OK);
    EL_ASSERT(line.leaving && rank < (int64_t)generation.world);
    el_generation_deinit(&generation);
    el_agent_line_deinit(&line);
    close(ends[0]);
    close(ends[1]);
    return rank >= 0;
}
