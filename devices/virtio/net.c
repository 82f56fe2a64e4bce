#include "devices/virtio/net.h"

#include <stdlib.h>
#include <string.h>

#include "devices/bytes.h"
#include "devices/net/nat.h"
#include "devices/virtio/virtio.h"

#define QUEUE_SIZE 1024
#define BUFFERS_PER_FRAME_MAX 64

enum { QUEUE_RECEIVE, QUEUE_TRANSMIT, QUEUE_COUNT };

enum {
    FEATURE_CSUM = 0,
    FEATURE_GUEST_CSUM = 1,
    FEATURE_MAC = 5,
    FEATURE_GUEST_TSO4 = 7,
    FEATURE_GUEST_TSO6 = 8,
    FEATURE_HOST_TSO4 = 11,
    FEATURE_HOST_TSO6 = 12,
    FEATURE_MERGED_BUFFERS = 15,
    FEATURE_STATUS = 16,
};

enum { FLAG_NEEDS_CHECKSUM = 1, FLAG_CHECKSUM_VALID = 2 };
enum { SEGMENTS_TCP4 = 1, SEGMENTS_TCP6 = 4 };
enum { STATUS_LINK_UP = 1 };

struct net_header {
    uint8_t flags, segmentation;
    uint16_t header_size, segment_size, checksum_start, checksum_offset, buffer_count;
};

struct net_config {
    uint8_t mac[MAC_SIZE];
    uint16_t status;
};

/* Locks nest in this order: the NAT, the transmit queue, the receive queue. */
struct net {
    struct virtio *virtio;
    struct nat *nat;
    uint8_t mac[MAC_SIZE];
    bool receiving;  /* the NAT's batch holds the receive queue's lock */
    bool is_running; /* guarded by the NAT's lock */
    struct virtio_chain empty[BUFFERS_PER_FRAME_MAX];
    struct virtio_chain full;
    uint8_t frame[FRAME_SIZE_MAX]; /* a copy, which the guest cannot change once it is judged */
};

static bool guest_takes_segments(const struct net *net, const struct packet *packet)
{
    return packet->protocol == PACKET_TCP &&
           virtio_has_feature(net->virtio, packet->ether_type == PACKET_IPV6 ? FEATURE_GUEST_TSO6
                                                                             : FEATURE_GUEST_TSO4);
}

static bool net_takes_segment(void *net, const struct packet *packet)
{
    return guest_takes_segments(net, packet);
}

static struct net_header header_for(const struct net *net, const struct packet *packet)
{
    struct net_header header = {0};
    if (virtio_has_feature(net->virtio, FEATURE_GUEST_CSUM))
        header.flags = FLAG_CHECKSUM_VALID;
    if (packet->end > ETHERNET_FRAME_MAX && guest_takes_segments(net, packet)) {
        header.segmentation = packet->ether_type == PACKET_IPV6 ? SEGMENTS_TCP6 : SEGMENTS_TCP4;
        header.header_size = (uint16_t)packet->payload_offset;
        header.segment_size = packet_ethernet_mss(packet);
    }
    return header;
}

static void frame_store(struct net *net, struct virtio_queue *queue, struct net_header header,
                        const uint8_t *frame, size_t size)
{
    struct board *board = virtio_board(net->virtio);
    for (unsigned i = 0; i < header.buffer_count; i++) {
        const struct dma_list *room = &net->empty[i].writable;
        size_t skip = i ? 0 : dma_list_write(room, board, 0, &header, sizeof header);
        size_t stored = dma_list_write(room, board, skip, frame, size);
        virtio_queue_push(queue, net->empty[i].head, (uint32_t)(skip + stored));
        frame += stored;
        size -= stored;
    }
}

static bool net_receive(void *context, const uint8_t *frame, const struct packet *packet)
{
    struct net *net = context;
    struct virtio_queue *queue = virtio_queue(net->virtio, QUEUE_RECEIVE);
    if (!net->receiving)
        virtio_queue_lock(queue);
    net->receiving = true;
    unsigned most =
        virtio_has_feature(net->virtio, FEATURE_MERGED_BUFFERS) ? BUFFERS_PER_FRAME_MAX : 1;
    struct net_header header = header_for(net, packet);
    for (uint64_t room = 0; room < sizeof header + packet->end; header.buffer_count++) {
        if (header.buffer_count == most ||
            !virtio_queue_pop(queue, &net->empty[header.buffer_count])) {
            virtio_queue_unpop(queue, header.buffer_count);
            return header.buffer_count == most; /* it will never fit, so it is lost */
        }
        room += net->empty[header.buffer_count].writable.size;
    }
    frame_store(net, queue, header, frame, packet->end);
    return true;
}

static void net_receive_end(void *context)
{
    struct net *net = context;
    if (net->receiving)
        virtio_queue_unlock(virtio_queue(net->virtio, QUEUE_RECEIVE));
    net->receiving = false;
}

/* libslirp sizes its segments by the guest's MSS. Only the usual one is raised, so that the size
 * given with each large segment is right should the guest route it on, as to a container. */
static bool mss_raise(struct net *net, const struct packet *packet)
{
    if (!(packet->tcp_flags & TCP_FLAG_SYN) || packet->fragment ||
        !guest_takes_segments(net, packet))
        return false;
    size_t at = packet_find_mss(net->frame, packet);
    if (!at || load_be16(net->frame + at) != packet_ethernet_mss(packet))
        return false;
    store_be16(net->frame + at, NAT_MSS_MAX);
    return true;
}

/* Large segments go on whole: the NAT needs no more than their checksum. */
static void frame_send(struct net *net, const struct dma_list *bytes)
{
    struct net_header header;
    struct packet packet;
    if (dma_list_read(bytes, 0, &header, sizeof header) < sizeof header ||
        !packet_parse(&packet, net->frame,
                      dma_list_read(bytes, sizeof header, net->frame, sizeof net->frame)))
        return;
    bool offloaded = header.flags & FLAG_NEEDS_CHECKSUM && !packet.fragment &&
                     (packet.protocol == PACKET_TCP || packet.protocol == PACKET_UDP);
    /* The checksum to fill may be that of a packet inside a tunnel. */
    size_t field = (size_t)header.checksum_start + header.checksum_offset;
    if (offloaded && header.checksum_start >= packet.payload_offset && field + 2 <= packet.end)
        store_le16(net->frame + field, ~packet_sum(net->frame + header.checksum_start,
                                                   packet.end - header.checksum_start));
    if (mss_raise(net, &packet) || offloaded)
        packet_fill_checksum(net->frame, &packet);
    nat_send(net->nat, net->frame, &packet);
}

/* Returns whether there may be more. The batch is bounded, because the guest sees its results only
 * at its end, and other vCPUs could keep the queue from ever running empty. */
static bool net_transmit(struct net *net)
{
    struct virtio_queue *queue = virtio_queue(net->virtio, QUEUE_TRANSMIT);
    bool more = true;
    virtio_queue_lock(queue);
    for (unsigned i = 0; i < QUEUE_SIZE && (more = virtio_queue_pop(queue, &net->full)); i++) {
        frame_send(net, &net->full.readable);
        virtio_queue_push(queue, net->full.head, 0);
    }
    virtio_queue_unlock(queue);
    return more;
}

/* The NAT's thread may wake at any time, even while a state is being loaded into the queues. */
static bool net_on_doorbell(void *context)
{
    struct net *net = context;
    net_receive_end(net); /* the transmit queue's lock comes first */
    return net->is_running && net_transmit(net);
}

static void net_set_running(struct net *net, bool is_running)
{
    nat_begin(net->nat);
    net->is_running = is_running;
    nat_end(net->nat);
}

static void net_pause(void *device)
{
    net_set_running(device, false);
}

static void net_resume(void *device)
{
    net_set_running(device, true);
}

static void net_notify(void *device, unsigned queue)
{
    struct net *net = device;
    for (bool more = true; more;) {
        nat_begin(net->nat);
        more = queue == QUEUE_TRANSMIT && net_transmit(net);
        nat_end(net->nat);
    }
}

static void net_config_read(void *device, void *bytes)
{
    struct net_config config = {.status = STATUS_LINK_UP};
    memcpy(config.mac, ((struct net *)device)->mac, MAC_SIZE);
    memcpy(bytes, &config, sizeof config);
}

static void net_plug(void *device)
{
    struct net *net = device;
    nat_plug(net->nat, &(struct nat_card){net_receive, net_receive_end, net_on_doorbell,
                                          net_takes_segment, net});
}

static void net_state(void *device, struct state *state)
{
    struct net *net = device;
    state_bytes(state, 1, net->mac, MAC_SIZE);
    if (state_enter(state, 2, 0)) {
        nat_state(net->nat, state);
        state_leave(state);
    }
}

static void net_destroy(void *device)
{
    struct net *net = device;
    nat_plug(net->nat, NULL);
    for (unsigned i = 0; i < BUFFERS_PER_FRAME_MAX; i++)
        virtio_chain_free(&net->empty[i]);
    virtio_chain_free(&net->full);
    free(net);
}

static const struct virtio_type net_type = {
    .name = "virtio-net",
    .id = 1,
    .pci_class = 0x020000,
    .features = 1 << FEATURE_CSUM | 1 << FEATURE_GUEST_CSUM | 1 << FEATURE_MAC |
                1 << FEATURE_GUEST_TSO4 | 1 << FEATURE_GUEST_TSO6 | 1 << FEATURE_HOST_TSO4 |
                1 << FEATURE_HOST_TSO6 | 1 << FEATURE_MERGED_BUFFERS | 1 << FEATURE_STATUS,
    .queue_count = QUEUE_COUNT,
    .queue_size = QUEUE_SIZE,
    .config_size = sizeof(struct net_config),
    .notify = net_notify,
    .config_read = net_config_read,
    .reset = net_plug,
    .pause = net_pause,
    .resume = net_resume,
    .state = net_state,
    .destroy = net_destroy,
};

struct device *virtio_net_create(struct board *board, struct pci_bus *bus, unsigned slot,
                                 struct nat *nat, const uint8_t mac[6], struct error *error)
{
    struct net *net = calloc(1, sizeof *net);
    if (!net) {
        error_set(error, ERR_OUT_OF_MEMORY, "out of memory for the network card");
        return NULL;
    }
    net->nat = nat;
    memcpy(net->mac, mac, MAC_SIZE);
    if (!(net->virtio = virtio_create(board, bus, slot, &net_type, net, error))) {
        free(net);
        return NULL;
    }
    net_plug(net);
    virtio_signal_queues(net->virtio, 0, nat_doorbell(nat));
    return virtio_device(net->virtio);
}
