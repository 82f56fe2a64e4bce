#include "host/net_private.h"

#include <errno.h>
#include <resolv.h>
#include <unistd.h>

#include "host/descriptor.h"

const int net_send_flags = MSG_NOSIGNAL;

int net_last_error(void)
{
    return errno == EINPROGRESS ? UV_EAGAIN : uv_translate_sys_error(errno);
}

int net_open(int family, int type, int protocol)
{
    int opened = socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol);
    return opened < 0 ? net_last_error() : opened;
}

int net_accept(int listener)
{
    int accepted = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    return accepted < 0 ? net_last_error() : accepted;
}

void net_allow_rebinding(int socket)
{
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
}

void host_net_close(int socket)
{
    close(socket);
}

uv_file host_net_to_file(int socket)
{
    return descriptor_duplicate(socket);
}

int host_net_from_file(uv_file file)
{
    return descriptor_duplicate(file);
}

int host_net_pair(uv_file pair[2])
{
    return uv_socketpair(SOCK_STREAM, 0, pair, UV_NONBLOCK_PIPE, UV_NONBLOCK_PIPE);
}

/* The resolver tries each server, and asks again over TCP for an answer that was cut short. */
int host_dns_exchange(const uint8_t *query, size_t size, uint8_t *answer, size_t capacity)
{
    struct __res_state resolver = {0};
    if (res_ninit(&resolver) != 0)
        return UV_EAI_FAIL;
    int length = res_nsend(&resolver, query, (int)size, answer, (int)capacity);
    res_nclose(&resolver);
    return length < 0 || (size_t)length > capacity ? UV_EAI_FAIL : length;
}
