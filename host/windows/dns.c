/* Windows' resolver takes no ready-made query, so its servers are asked directly. */
#include "host/net.h"

#include <iphlpapi.h>
#include <stdlib.h>
#include <string.h>

enum { DNS_PORT = 53, DNS_HEADER_SIZE = 12, DNS_TRUNCATED = 2, TIMEOUT_MS = 3000 };

static int stream_exchange(SOCKET server, const uint8_t *query, size_t size, uint8_t *answer,
                           size_t capacity)
{
    uint16_t length = htons((uint16_t)size);
    if (send(server, (char *)&length, sizeof length, 0) < 0 ||
        send(server, (const char *)query, (int)size, 0) < 0)
        return -1;
    if (recv(server, (char *)&length, sizeof length, MSG_WAITALL) != sizeof length ||
        ntohs(length) > capacity)
        return -1;
    int received = recv(server, (char *)answer, ntohs(length), MSG_WAITALL);
    return received == ntohs(length) ? received : -1;
}

static int server_ask(const char *name, int type, const uint8_t *query, size_t size,
                      uint8_t *answer, size_t capacity)
{
    struct sockaddr_in address;
    if (uv_ip4_addr(name, DNS_PORT, &address))
        return -1;
    int length = -1;
    SOCKET server = socket(AF_INET, type, 0);
    setsockopt(server, SOL_SOCKET, SO_RCVTIMEO, (char *)&(DWORD){TIMEOUT_MS}, sizeof(DWORD));
    bool is_connected = connect(server, (struct sockaddr *)&address, sizeof address) == 0;
    if (is_connected && type == SOCK_STREAM)
        length = stream_exchange(server, query, size, answer, capacity);
    else if (is_connected && send(server, (const char *)query, (int)size, 0) > 0)
        length = recv(server, (char *)answer, (int)capacity, 0);
    closesocket(server);
    bool has_same_id = length >= DNS_HEADER_SIZE && memcmp(answer, query, 2) == 0;
    return has_same_id ? length : -1;
}

int host_dns_exchange(const uint8_t *query, size_t size, uint8_t *answer, size_t capacity)
{
    ULONG room = 0;
    GetNetworkParams(NULL, &room);
    FIXED_INFO *network = malloc(room);
    const IP_ADDR_STRING *server =
        network && GetNetworkParams(network, &room) == NO_ERROR ? &network->DnsServerList : NULL;
    int length = -1;
    for (; server && length < 0; server = server->Next) {
        const char *name = server->IpAddress.String;
        length = server_ask(name, SOCK_DGRAM, query, size, answer, capacity);
        if (length > 0 && answer[2] & DNS_TRUNCATED)
            length = server_ask(name, SOCK_STREAM, query, size, answer, capacity);
    }
    free(network);
    return length < 0 ? UV_EAI_FAIL : length;
}
