#include "devices/net/wire.h"

#include "devices/net/fragments.h"

/* libslirp takes a second to notice a lost segment, so frames wait here while the card is full. */
#define WAITING_BYTES_MAX (8 << 20)

/* Waiting frames are not saved, so the flow table notes a SYN, FIN or reset only once the card has
 * taken it. */
static bool card_give(struct wire *wire, const uint8_t *frame, const struct packet *packet)
{
    if (!wire->card.receive(wire->card.context, frame, packet))
        return false;
    flows_note_delivered(wire->flows, packet);
    return true;
}

static void frame_deliver(struct wire *wire, const uint8_t *frame, const struct packet *packet)
{
    bool is_given = !wire->waiting.first && card_give(wire, frame, packet);
    if (!is_given && wire->waiting.size < WAITING_BYTES_MAX)
        frame_queue_add(&wire->waiting, frame, packet);
}

static void segments_deliver(struct wire *wire, const uint8_t *frame, const struct packet *packet)
{
    for (size_t done = 0; done < packet->end - packet->payload_offset;) {
        uint8_t part[ETHERNET_FRAME_MAX];
        struct packet cut = packet_cut_segment(part, frame, packet, done);
        frame_deliver(wire, part, &cut);
        done += cut.end - cut.payload_offset;
    }
}

static void fragments_deliver(struct wire *wire, const uint8_t *frame, const struct packet *packet)
{
    wire->datagram_id++;
    for (size_t done = 0; done < packet->end - packet->transport_offset;) {
        uint8_t part[ETHERNET_FRAME_MAX];
        struct packet cut;
        done += fragment_cut(part, frame, packet, done, wire->datagram_id);
        if (packet_parse(&cut, part, sizeof part))
            frame_deliver(wire, part, &cut);
    }
}

void wire_deliver(struct wire *wire, const uint8_t *frame, const struct packet *packet)
{
    const struct nat_card *card = &wire->card;
    if (!card->receive)
        return;
    bool is_segment = packet->protocol == PACKET_TCP && !packet->fragment;
    if (packet->end <= ETHERNET_FRAME_MAX ||
        (is_segment && card->takes_segment && card->takes_segment(card->context, packet)))
        frame_deliver(wire, frame, packet);
    else if (is_segment)
        segments_deliver(wire, frame, packet);
    else
        fragments_deliver(wire, frame, packet);
}

void wire_inject(struct wire *wire, const struct packet *headers, const void *payload, size_t size)
{
    uint8_t frame[FRAME_SIZE_MAX];
    struct packet packet;
    if (packet_parse(&packet, frame, packet_build(frame, wire->guest_mac, headers, payload, size)))
        wire_deliver(wire, frame, &packet);
}

void wire_refuse(struct wire *wire, const struct packet *packet)
{
    if (packet->protocol != PACKET_TCP || packet->fragment || packet->tcp_flags & TCP_FLAG_RST)
        return;
    struct packet reset = packet_reset(packet);
    wire_inject(wire, &reset, NULL, 0);
}

void wire_flush(struct wire *wire)
{
    if (!wire->card.receive)
        return;
    struct frame_queue *waiting = &wire->waiting;
    while (waiting->first && card_give(wire, waiting->first->bytes, &waiting->first->packet))
        frame_queue_drop_first(waiting);
    wire->card.batch_end(wire->card.context);
}
