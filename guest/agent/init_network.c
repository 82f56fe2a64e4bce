/* The guest's name and addresses. The NAT's addresses never change, so DHCP is not needed. */
#include "guest/agent/container.h"

#include <arpa/inet.h>
#include <limits.h>
#include <net/if.h>
#include <net/route.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define CARD "eth0"
#define DEFAULT_NAME "berth" /* which the service replaces with the VM's */

static struct sockaddr address_of(const char *text)
{
    union {
        struct sockaddr any;
        struct sockaddr_in ipv4;
    } address = {.ipv4 = {.sin_family = AF_INET, .sin_addr = {inet_addr(text)}}};
    return address.any;
}

static bool interface_raise(int control, struct ifreq request)
{
    if (ioctl(control, SIOCGIFFLAGS, &request) != 0)
        return false;
    request.ifr_flags |= IFF_UP;
    return ioctl(control, SIOCSIFFLAGS, &request) == 0;
}

static bool card_configure(int control)
{
    struct ifreq address = {.ifr_name = CARD, .ifr_addr = address_of("10.0.2.15")};
    struct ifreq mask = {.ifr_name = CARD, .ifr_netmask = address_of("255.255.255.0")};
    struct rtentry route = {.rt_dst = address_of("0.0.0.0"),
                            .rt_genmask = address_of("0.0.0.0"),
                            .rt_gateway = address_of("10.0.2.2"),
                            .rt_flags = RTF_UP | RTF_GATEWAY};
    if (ioctl(control, SIOCSIFADDR, &address) != 0 || ioctl(control, SIOCSIFNETMASK, &mask) != 0)
        return false;
    return interface_raise(control, address) && ioctl(control, SIOCADDRT, &route) == 0;
}

/* What an image has in these files is left from the container in which it was built. */
static bool files_write(void)
{
    folders_make("/etc");
    if (!init_write_file("/etc/hostname", DEFAULT_NAME "\n"))
        return false;
    if (!init_write_file("/etc/hosts", "127.0.0.1 localhost\n"
                                       "::1 localhost ip6-localhost ip6-loopback\n"))
        return false;
    return init_write_file("/etc/resolv.conf", "nameserver 10.0.2.3\n");
}

static void name_set(void)
{
    char name[HOST_NAME_MAX + 1] = DEFAULT_NAME;
    FILE *file = fopen("/etc/hostname", "re");
    if (file) {
        (void)!fscanf(file, "%64s", name);
        (void)fclose(file);
    }
    if (sethostname(name, strlen(name)) != 0)
        init_complain("set the host name");
}

void network_configure(void)
{
    if (access(IDENTITY_MARKER, F_OK) != 0 && !files_write())
        init_complain("write the network's files in /etc");
    name_set();
    int control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (!interface_raise(control, (struct ifreq){.ifr_name = "lo"}) ||
        (if_nametoindex(CARD) && !card_configure(control)))
        init_complain("set the network up");
    close(control);
}
