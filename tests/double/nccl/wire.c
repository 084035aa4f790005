#include "wire.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "../double.h"
#include "common/base/text.h"

enum { SOCKET_TYPE = SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC };

typedef union {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
} attachment;

void require(bool succeeded, const char *what)
{
    if (!succeeded) double_violation("nccl-system", "%s: %s", what, strerror(errno));
}

static int open_socket(el_token token, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    el_format(address->sun_path + 1, sizeof address->sun_path - 1, "cuda-double-%" PRId64, token);
    int fd = socket(AF_UNIX, SOCKET_TYPE, 0);
    require(fd >= 0, "socket");
    return fd;
}

int wire_listen(el_token token)
{
    struct sockaddr_un address;
    int fd = open_socket(token, &address);
    require(bind(fd, (struct sockaddr *)&address, sizeof address) == 0, "bind");
    require(listen(fd, 2 * MAX_RANKS) == 0, "listen");
    return fd;
}

int wire_connect(el_token token)
{
    struct sockaddr_un address;
    int fd = open_socket(token, &address);
    if (connect(fd, (struct sockaddr *)&address, sizeof address) != 0) {
        require(errno == ECONNREFUSED || errno == ECONNRESET, "connect");
        wire_close(&fd);
    }
    return fd;
}

void wire_pair(int ends[2])
{
    require(socketpair(AF_UNIX, SOCKET_TYPE, 0, ends) == 0, "socketpair");
}

/* The socket cannot fill up, as no rank gets more than one collective ahead of another. */
void wire_send(int fd, const message *sent, int attached)
{
    if (fd < 0) return;
    message copy = *sent;
    struct iovec part = {&copy, sizeof copy};
    struct msghdr header = {.msg_iov = &part, .msg_iovlen = 1};
    attachment control = {.bytes = {0}};
    if (attached >= 0) {
        control.header.cmsg_len = CMSG_LEN(sizeof attached);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(control.bytes + CMSG_LEN(0), &attached, sizeof attached);
        header.msg_control = &control;
        header.msg_controllen = sizeof control;
    }
    require(sendmsg(fd, &header, MSG_NOSIGNAL) >= 0 || errno == EPIPE || errno == ECONNRESET,
            "sendmsg");
}

wire_result wire_receive(int fd, message *received, int *attached)
{
    struct iovec part = {received, sizeof *received};
    attachment control = {.bytes = {0}};
    struct msghdr header = {.msg_iov = &part,
                            .msg_iovlen = 1,
                            .msg_control = &control,
                            .msg_controllen = sizeof control};
    *attached = -1;
    ssize_t got = recvmsg(fd, &header, MSG_CMSG_CLOEXEC);
    /* A reset is reported once, ahead of the messages that were sent before it. */
    if (got < 0 && errno == ECONNRESET) got = recvmsg(fd, &header, MSG_CMSG_CLOEXEC);
    if (got < 0 && errno == EAGAIN) return WIRE_NOTHING;
    if (got == 0 || (got < 0 && errno == ECONNRESET)) return WIRE_CLOSED;
    require(got == (ssize_t)sizeof *received && !(header.msg_flags & MSG_CTRUNC), "recvmsg");
    if (header.msg_controllen > 0) memcpy(attached, control.bytes + CMSG_LEN(0), sizeof *attached);
    return WIRE_MESSAGE;
}

void wire_close(int *fd)
{
    if (*fd >= 0) close(*fd);
    *fd = -1;
}
