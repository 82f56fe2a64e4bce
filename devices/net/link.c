#include "devices/net/link.h"

#include <stdlib.h>
#include <string.h>

#include "host/net.h"

/* One stalled peer must not take the room of all others. */
enum { QUEUED_PER_LINK_MAX = 8 << 20, QUEUED_MAX = 32 << 20 };

void link_update(struct link *link)
{
    link->socket.wanted = (link->owner->is_paused ? 0 : HOST_POLL_IN) |
                          (link->output.first || link->is_broken ? HOST_POLL_OUT : 0);
}

/* Returns how much has gone. */
static size_t bytes_send(struct link *link, const uint8_t *bytes, size_t size)
{
    int sent = host_net_send(link->socket.socket, bytes, size, NULL);
    link->is_broken |= sent < 0 && sent != UV_EAGAIN;
    return sent < 0 ? 0 : (size_t)sent;
}

void link_send(struct link *link, const uint8_t *frame, const struct packet *packet)
{
    if (link->is_broken)
        return;
    if (!link->output.first) {
        link->first_sent = bytes_send(link, frame, packet->end);
        if (link->first_sent == packet->end)
            return;
    } else if (link->output.size > QUEUED_PER_LINK_MAX || link->owner->queued > QUEUED_MAX) {
        return;
    }
    link->owner->queued -= link->output.size;
    link->is_broken |= !frame_queue_add(&link->output, frame, packet);
    link->owner->queued += link->output.size;
    link_update(link);
}

static void output_flush(struct link *link)
{
    link->owner->queued -= link->output.size;
    for (const struct queued_frame *first; (first = link->output.first);) {
        link->first_sent +=
            bytes_send(link, first->bytes + link->first_sent, first->packet.end - link->first_sent);
        if (link->first_sent < first->packet.end)
            break;
        frame_queue_drop_first(&link->output);
        link->first_sent = 0;
    }
    link->owner->queued += link->output.size;
}

/* Returns how many bytes were whole frames. The peer is not trusted. */
static size_t frames_pass_on(struct link *link)
{
    size_t at = 0;
    while (link->input_size - at >= PACKET_SIZE_PREFIX && !link->is_broken) {
        uint8_t *frame = link->input + at;
        size_t size = packet_frame_size(frame);
        if (size > link->input_size - at)
            break;
        struct packet packet;
        if (packet_parse(&packet, frame, size))
            link->owner->received(link->owner->context, link, frame, &packet);
        else
            link->is_broken = true;
        at += size;
    }
    return at;
}

static void input_read(struct link *link)
{
    int size = host_net_receive(link->socket.socket, link->input + link->input_size,
                                sizeof link->input - link->input_size, NULL);
    if (size <= 0) {
        link->is_broken |= size != UV_EAGAIN;
        return;
    }
    link->input_size += (size_t)size;
    size_t used = frames_pass_on(link);
    link->input_size -= used;
    memmove(link->input, link->input + used, link->input_size);
}

static void link_serve(struct stack_socket *socket, int ready)
{
    struct link *link = (struct link *)socket;
    if (ready & HOST_POLL_OUT)
        output_flush(link);
    if (ready & ~HOST_POLL_OUT)
        input_read(link);
    link_update(link);
    if (link->is_broken)
        link->owner->ended(link->owner->context, link);
}

struct link *link_create(struct link_owner *owner, int socket, const struct member_address *peer)
{
    struct link *link = malloc(sizeof *link);
    if (!link) {
        host_net_close(socket);
        return NULL;
    }
    /* The large input buffer is left untouched, so that an idle link takes no memory for it. */
    memset(link, 0, offsetof(struct link, input));
    link->socket = (struct stack_socket){.socket = socket, .serve = link_serve};
    link->owner = owner;
    link->peer = *peer;
    link_update(link);
    stack_add_socket(owner->stack, &link->socket);
    return link;
}

void link_destroy(struct link *link)
{
    link->owner->queued -= link->output.size;
    frame_queue_clear(&link->output);
    stack_remove_socket(link->owner->stack, &link->socket);
    free(link);
}
