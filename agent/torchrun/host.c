#include "agent/torchrun/host.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "common/base/text.h"

static bool to_text(const struct sockaddr *address, socklen_t length, char out[EL_HOST_BYTES])
{
    return getnameinfo(address, length, out, EL_HOST_BYTES, NULL, 0, NI_NUMERICHOST) == 0;
}

static bool find_local(const char *name, int family, char out[EL_HOST_BYTES])
{
    struct addrinfo hints = {.ai_family = family, .ai_socktype = SOCK_STREAM};
    struct addrinfo *list;
    if (getaddrinfo(name, NULL, &hints, &list) != 0) return false;
    el_address address = {0};
    bool found = false;
    for (const struct addrinfo *next = list; next && !found; next = next->ai_next)
        found = to_text(next->ai_addr, next->ai_addrlen, address.host) && el_port_is_free(&address);
    freeaddrinfo(list);
    return found && el_copy(out, EL_HOST_BYTES, address.host);
}

bool el_host_local_address(const char *name, char out[EL_HOST_BYTES])
{
    return find_local(name, AF_INET, out) || find_local(name, AF_INET6, out);
}

bool el_host_is_own_name(const char *name)
{
    char own[256] = "";
    if (gethostname(own, sizeof own - 1) != 0) return false;
    size_t length = strcspn(own, ".");
    return strcspn(name, ".") == length && strncasecmp(name, own, length) == 0;
}

/* Leaves `out` empty if there is none. */
static void find_default_interface(char out[IF_NAMESIZE])
{
    *out = '\0';
    FILE *routes = fopen("/proc/net/route", "re");
    if (!routes) return;
    for (char line[256]; !*out && fgets(line, sizeof line, routes);) {
        size_t length = strcspn(line, "\t");
        if (el_starts_with(line + length, "\t00000000\t"))
            el_format(out, IF_NAMESIZE, "%.*s", (int)length, line);
    }
    (void)fclose(routes);
}

bool el_host_outward_address(char out[EL_HOST_BYTES])
{
    char wanted[IF_NAMESIZE];
    find_default_interface(wanted);
    struct ifaddrs *list;
    if (getifaddrs(&list) != 0) return false;
    bool found = false;
    for (const struct ifaddrs *next = list; next && !found; next = next->ifa_next)
        found = next->ifa_addr && next->ifa_addr->sa_family == AF_INET &&
                (next->ifa_flags & IFF_UP) && !(next->ifa_flags & IFF_LOOPBACK) &&
                (!*wanted || el_same(next->ifa_name, wanted)) &&
                to_text(next->ifa_addr, sizeof(struct sockaddr_in), out);
    freeifaddrs(list);
    return found;
}
