#include "common/base/net.h"

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/base/text.h"

static struct addrinfo *parse_address(const char *host, int port)
{
    char service[16];
    el_format(service, sizeof service, "%d", port);
    struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV,
                             .ai_socktype = SOCK_STREAM};
    struct addrinfo *found;
    return getaddrinfo(host, service, &hints, &found) == 0 ? found : NULL;
}

static void close_keeping_errno(int *fd)
{
    int cause = errno;
    el_close(fd);
    errno = cause;
}

static int without_delay(int fd)
{
    const int on = 1;
    if (fd >= 0 && setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0)
        close_keeping_errno(&fd);
    return fd;
}

static int open_socket(const struct addrinfo *address)
{
    return without_delay(socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

static bool reuse_address(int fd)
{
    const int on = 1;
    return setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0;
}

el_status el_listen(const char *host, int *out_fd, el_address *out_address, el_error *err)
{
    return el_listen_on_port(host, 0, out_fd, out_address, err);
}

el_status el_listen_on_port(const char *host, int port, int *out_fd, el_address *out_address,
                            el_error *err)
{
    struct addrinfo *address = parse_address(host, port);
    if (!address) return el_fail(err, EL_INVALID, "\"%s\" is not an IP address", host);
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } bound = {0};
    socklen_t length = sizeof bound;
    el_status status = EL_OK;
    int fd = open_socket(address);
    if (fd < 0 || (port != 0 && !reuse_address(fd)) ||
        bind(fd, address->ai_addr, address->ai_addrlen) != 0 || listen(fd, SOMAXCONN) != 0 ||
        getsockname(fd, &bound.any, &length) != 0) {
        el_status blame = errno == EADDRNOTAVAIL || port != 0 ? EL_INVALID : EL_IO;
        status = el_fail_errno(err, blame, "cannot listen on %s", host);
        el_close(&fd);
    } else {
        *out_fd = fd;
        el_copy(out_address->host, sizeof out_address->host, host);
        out_address->port =
            ntohs(address->ai_family == AF_INET ? bound.v4.sin_port : bound.v6.sin6_port);
    }
    freeaddrinfo(address);
    return status;
}

bool el_port_is_free(const el_address *address)
{
    struct addrinfo *parsed = parse_address(address->host, address->port);
    if (!parsed) return false;
    int fd = open_socket(parsed);
    bool is_free =
        fd >= 0 && reuse_address(fd) && bind(fd, parsed->ai_addr, parsed->ai_addrlen) == 0;
    el_close(&fd);
    freeaddrinfo(parsed);
    return is_free;
}

static bool is_at(const struct ifaddrs *interface, const struct sockaddr *wanted)
{
    const void *own = interface->ifa_addr;
    if (!own || interface->ifa_addr->sa_family != wanted->sa_family) return false;
    bool is_loopback = interface->ifa_flags & IFF_LOOPBACK;
    if (wanted->sa_family == AF_INET6) {
        const struct in6_addr *theirs = &((const struct sockaddr_in6 *)wanted)->sin6_addr;
        if (is_loopback) return IN6_IS_ADDR_LOOPBACK(theirs);
        return IN6_ARE_ADDR_EQUAL(&((const struct sockaddr_in6 *)own)->sin6_addr, theirs);
    }
    in_addr_t theirs = ((const struct sockaddr_in *)wanted)->sin_addr.s_addr;
    if (is_loopback) return ntohl(theirs) >> 24 == IN_LOOPBACKNET;
    return ((const struct sockaddr_in *)own)->sin_addr.s_addr == theirs;
}

bool el_interface_of(const char *host, char out[EL_INTERFACE_BYTES])
{
    struct addrinfo *wanted = parse_address(host, 0);
    struct ifaddrs *list;
    bool found = false;
    if (wanted && getifaddrs(&list) == 0) {
        for (const struct ifaddrs *next = list; next && !found; next = next->ifa_next) {
            found = is_at(next, wanted->ai_addr);
            if (found) el_copy(out, EL_INTERFACE_BYTES, next->ifa_name);
        }
        freeifaddrs(list);
    }
    if (wanted) freeaddrinfo(wanted);
    return found;
}

int el_accept(int listener)
{
    return without_delay(accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
}

int el_connect(const el_address *address)
{
    struct addrinfo *parsed = parse_address(address->host, address->port);
    if (!parsed) {
        errno = EINVAL;
        return -1;
    }
    int fd = open_socket(parsed);
    if (fd >= 0 && connect(fd, parsed->ai_addr, parsed->ai_addrlen) != 0 && errno != EINPROGRESS)
        close_keeping_errno(&fd);
    freeaddrinfo(parsed);
    return fd;
}

void el_set_low_water(int fd)
{
    const int bytes = 512;
    (void)setsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &bytes, sizeof bytes);
}

static bool name_end(int fd, bool far, char host[EL_HOST_BYTES])
{
    union {
        struct sockaddr any;
        struct sockaddr_storage room;
    } end = {0};
    socklen_t length = sizeof end;
    return (far ? getpeername(fd, &end.any, &length) : getsockname(fd, &end.any, &length)) == 0 &&
           getnameinfo(&end.any, length, host, EL_HOST_BYTES, NULL, 0, NI_NUMERICHOST) == 0;
}

bool el_is_loopback(int fd)
{
    char near[EL_HOST_BYTES];
    char far[EL_HOST_BYTES];
    return name_end(fd, false, near) && name_end(fd, true, far) &&
           (el_same(near, far) || el_same(far, "::1") || el_starts_with(far, "127.") ||
            el_starts_with(far, "::ffff:127."));
}

void el_tune_for_bulk(int fd)
{
    const int bytes = 320 << 10;
    static const char unpaced[] = "reno"; /* every kernel has it, and lets any user choose it */
    if (!el_is_loopback(fd)) return;
    (void)setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &bytes, sizeof bytes);
    (void)setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, unpaced, sizeof unpaced - 1);
}

bool el_is_retransmitting(int fd)
{
    struct tcp_info info = {0};
    socklen_t length = sizeof info;
    return getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &length) == 0 && info.tcpi_retransmits > 1;
}

bool el_send_some(int fd, const void *bytes, size_t count, size_t *done)
{
    if (*done == count) return true;
    ssize_t sent = send(fd, (const char *)bytes + *done, count - *done, MSG_NOSIGNAL);
    if (sent < 0) return errno == EAGAIN || errno == EINTR;
    *done += (size_t)sent;
    return true;
}

bool el_receive_some(int fd, void *bytes, size_t count, size_t *done)
{
    if (*done == count) return true;
    ssize_t got = recv(fd, (char *)bytes + *done, count - *done, 0);
    if (got < 0) return errno == EAGAIN || errno == EINTR;
    if (got == 0) errno = ECONNRESET;
    *done += (size_t)got;
    return got > 0;
}

void el_put_u64(uint8_t *bytes, uint64_t value)
{
    for (unsigned i = 0; i < 8; i++)
        bytes[i] = (uint8_t)(value >> (8 * i));
}

uint64_t el_get_u64(const uint8_t *bytes)
{
    uint64_t value = 0;
    for (unsigned i = 0; i < 8; i++)
        value |= (uint64_t)bytes[i] << (8 * i);
    return value;
}
