#include "devices/net/pings.h"

#include <string.h>

#include "devices/bytes.h"
#include "host/net.h"

/* RFC 4443, 4. */
enum { ECHO_REQUEST = 128, ECHO_REPLY = 129 };
enum { ECHO_NUMBERS = 4, ECHO_SEQUENCE = 6, ECHO_HEADER_SIZE = 8 };

static void reply_deliver(struct pings *pings, uint8_t *message, size_t size, const void *from)
{
    uint16_t sequence = load_be16(message + ECHO_SEQUENCE);
    const struct pending_ping *ping = &pings->pending[sequence % PINGS_PENDING_MAX];
    if (ping->sequence != sequence || memcmp(ping->peer, from, sizeof ping->peer) != 0)
        return;
    struct packet reply = {.ether_type = PACKET_IPV6, .protocol = PACKET_ICMPV6};
    memcpy(reply.source.address, ping->peer, sizeof ping->peer);
    memcpy(reply.destination.address, ping->guest, sizeof ping->guest);
    memcpy(message + ECHO_NUMBERS, ping->numbers, sizeof ping->numbers);
    wire_inject(pings->wire, &reply, message, size);
}

static void reply_read(struct stack_socket *socket, int ready __attribute__((unused)))
{
    uint8_t message[UINT16_MAX];
    struct sockaddr_storage from;
    int size = host_net_receive(socket->socket, message, sizeof message, &from);
    if (size >= ECHO_HEADER_SIZE && message[0] == ECHO_REPLY)
        reply_deliver((struct pings *)socket, message, (size_t)size,
                      &((struct sockaddr_in6 *)&from)->sin6_addr);
}

static bool socket_open(struct pings *pings)
{
    int socket = host_net_open_ping6();
    if (socket < 0)
        return false;
    pings->socket = (struct stack_socket){socket, HOST_POLL_IN, .serve = reply_read};
    stack_add_socket(pings->stack, &pings->socket);
    return true;
}

void pings_send(struct pings *pings, const uint8_t *frame, const struct packet *packet)
{
    uint8_t message[UINT16_MAX];
    size_t size = packet->end - packet->transport_offset;
    memcpy(message, frame + packet->transport_offset, size);
    if (size < ECHO_HEADER_SIZE || message[0] != ECHO_REQUEST ||
        (!pings->socket.serve && !socket_open(pings)))
        return;
    struct pending_ping *ping = &pings->pending[pings->next_sequence % PINGS_PENDING_MAX];
    ping->sequence = pings->next_sequence++;
    memcpy(ping->guest, packet->source.address, sizeof ping->guest);
    memcpy(ping->peer, packet->destination.address, sizeof ping->peer);
    memcpy(ping->numbers, message + ECHO_NUMBERS, sizeof ping->numbers);
    store_be16(message + ECHO_SEQUENCE, ping->sequence);
    struct sockaddr_in6 to = {.sin6_family = AF_INET6};
    memcpy(&to.sin6_addr, ping->peer, sizeof ping->peer);
    host_net_send(pings->socket.socket, message, size, (struct sockaddr *)&to);
}

void pings_close(struct pings *pings)
{
    if (pings->socket.serve)
        stack_remove_socket(pings->stack, &pings->socket);
    pings->socket.serve = NULL;
}
