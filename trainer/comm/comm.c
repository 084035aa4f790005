#include "trainer/comm/comm.h"

el_status el_comm_poll(el_comm *comm, el_wait *wait, bool *done, el_error *err)
{
    return comm->ops->poll(comm, wait, done, err);
}

el_status el_comm_finish(el_comm *comm, el_wait *wait, el_error *err)
{
    bool done = false;
    while (!done)
        EL_TRY(el_comm_poll(comm, wait, &done, err));
    return EL_OK;
}

void el_comm_give_up(el_comm *comm, el_links *links)
{
    el_links_close(links);
    if (comm) comm->ops->abort(comm);
}
