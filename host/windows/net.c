#include "host/net_private.h"

#include "host/descriptor.h"
#include "host/socket.h"
#include "host/windows/system.h"

const int net_send_flags = 0;

int net_last_error(void)
{
    return uv_translate_sys_error(WSAGetLastError());
}

static int socket_prepare(SOCKET socket)
{
    if (socket == INVALID_SOCKET)
        return net_last_error();
    SetHandleInformation((HANDLE)socket, HANDLE_FLAG_INHERIT, 0);
    ioctlsocket(socket, (long)FIONBIO, &(u_long){1});
    return (int)socket;
}

int net_open(int family, int type, int protocol)
{
    return socket_prepare(socket(family, type, protocol));
}

int net_accept(int listener)
{
    return socket_prepare(accept((SOCKET)listener, NULL, NULL));
}

/* Windows allows that anyway, and its SO_REUSEADDR would take over another program's port. */
void net_allow_rebinding(int socket)
{
    (void)socket;
}

void host_net_close(int socket)
{
    closesocket((SOCKET)socket);
}

uv_file host_net_to_file(int socket)
{
    return descriptor_of_copy((HANDLE)(SOCKET)socket);
}

/* A bare copy of the handle would not be among the sockets that Winsock knows in this process. */
int host_net_from_file(uv_file file)
{
    WSAPROTOCOL_INFOW description;
    if (WSADuplicateSocketW((SOCKET)uv_get_osfhandle(file), GetCurrentProcessId(), &description))
        return -1;
    SOCKET copy = WSASocketW(FROM_PROTOCOL_INFO, FROM_PROTOCOL_INFO, FROM_PROTOCOL_INFO,
                             &description, 0, WSA_FLAG_OVERLAPPED);
    return copy == INVALID_SOCKET ? -1 : socket_prepare(copy);
}

int host_net_pair(uv_file pair[2])
{
    uv_os_sock_t ends[2];
    int status = host_socket_pair(ends);
    if (status)
        return status;
    for (unsigned i = 0; i < 2; i++) {
        setsockopt(ends[i], IPPROTO_TCP, TCP_NODELAY, (char *)&(BOOL){TRUE}, sizeof(BOOL));
        pair[i] = host_net_to_file((int)ends[i]);
        closesocket(ends[i]);
    }
    if (pair[0] >= 0 && pair[1] >= 0)
        return 0;
    descriptor_close(pair[0]);
    descriptor_close(pair[1]);
    return UV_EMFILE;
}
