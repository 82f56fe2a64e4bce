#include "host/net_private.h"

#include "host/socket.h"

static socklen_t address_size(const struct sockaddr *address)
{
    return address->sa_family == AF_INET6 ? sizeof(struct sockaddr_in6)
                                          : sizeof(struct sockaddr_in);
}

static void option_enable(int socket, int level, int name)
{
    setsockopt(socket, level, name, (const char *)&(int){1}, sizeof(int));
}

static int socket_abandon(int socket)
{
    int cause = net_last_error();
    host_net_close(socket);
    return cause;
}

int host_net_listen(const struct sockaddr *address, bool udp)
{
    int socket = net_open(address->sa_family, udp ? SOCK_DGRAM : SOCK_STREAM, 0);
    if (socket < 0)
        return socket;
    if (address->sa_family == AF_INET6)
        option_enable(socket, IPPROTO_IPV6, IPV6_V6ONLY);
    if (!udp)
        net_allow_rebinding(socket);
    if (bind(socket, address, address_size(address)) != 0)
        return socket_abandon(socket);
    return udp || listen(socket, SOMAXCONN) == 0 ? socket : socket_abandon(socket);
}

int host_net_connect(const struct sockaddr *address, bool udp)
{
    int socket = net_open(address->sa_family, udp ? SOCK_DGRAM : SOCK_STREAM, 0);
    if (socket < 0)
        return socket;
    if (!udp)
        option_enable(socket, IPPROTO_TCP, TCP_NODELAY);
    if (connect(socket, address, address_size(address)) == 0 || net_last_error() == UV_EAGAIN)
        return socket;
    return socket_abandon(socket);
}

int host_net_accept(int listener)
{
    int socket = net_accept(listener);
    if (socket >= 0)
        option_enable(socket, IPPROTO_TCP, TCP_NODELAY);
    return socket;
}

int host_net_open_ping6(void)
{
    return net_open(AF_INET6, SOCK_DGRAM, IPPROTO_ICMPV6);
}

static int size_or_error(int64_t result)
{
    return result < 0 ? net_last_error() : (int)result;
}

int host_net_send(int socket, const void *data, size_t size, const struct sockaddr *to)
{
    return size_or_error(sendto(socket, data, size, net_send_flags, to, to ? address_size(to) : 0));
}

int host_net_receive(int socket, void *data, size_t size, struct sockaddr_storage *from)
{
    socklen_t room = sizeof *from;
    return size_or_error(
        recvfrom(socket, data, size, 0, (struct sockaddr *)from, from ? &room : NULL));
}

int host_net_peek(int socket, void *data, size_t size)
{
    return size_or_error(recv(socket, data, size, MSG_PEEK));
}

void host_net_finish_sending(int socket)
{
    host_socket_finish_sending((uv_os_sock_t)socket);
}

bool host_net_has_finished_sending(int socket)
{
    int status = host_net_send(socket, "", 0, NULL);
    return status == UV_EPIPE || status == UV_ESHUTDOWN;
}

void host_net_set_abortive(int socket, bool is_abortive)
{
    struct linger linger = {.l_onoff = is_abortive};
    setsockopt(socket, SOL_SOCKET, SO_LINGER, (const char *)&linger, sizeof linger);
}

/* The port has the same place in the addresses of both families. */
uint16_t host_net_local_port(int socket)
{
    struct sockaddr_in6 address = {0};
    getsockname(socket, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    return ntohs(address.sin6_port);
}

uint16_t host_net_peer_port(int socket)
{
    struct sockaddr_in6 address = {0};
    getpeername(socket, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    return ntohs(address.sin6_port);
}
