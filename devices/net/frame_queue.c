#include "devices/net/frame_queue.h"

#include <stdlib.h>
#include <string.h>

bool frame_queue_add(struct frame_queue *queue, const uint8_t *frame, const struct packet *packet)
{
    struct queued_frame *added = malloc(sizeof *added + packet->end);
    if (!added)
        return false;
    *added = (struct queued_frame){.packet = *packet};
    memcpy(added->bytes, frame, packet->end);
    *(queue->first ? &queue->last->next : &queue->first) = added;
    queue->last = added;
    queue->size += sizeof *added + packet->end;
    return true;
}

void frame_queue_drop_first(struct frame_queue *queue)
{
    struct queued_frame *first = queue->first;
    queue->first = first->next;
    queue->size -= sizeof *first + first->packet.end;
    free(first);
}

void frame_queue_clear(struct frame_queue *queue)
{
    while (queue->first)
        frame_queue_drop_first(queue);
}
