/* A stand-in for Berth's agent, for tests of what the service does once an agent answers. It takes
 * every greeting, and ends every command with status 0 without running it. Its virtio-vsock driver
 * uses no interrupts, so poll it now and then. */
#pragma once

#include "common/agent_protocol.h"
#include "tests/guests/runtime/guest.h"

enum { RECEIVE, TRANSMIT, RING_SIZE = 8, DEVICE_WRITES = 2, STREAMS = 64, PAYLOAD_MAX = 1024 };
enum { HOST_ID = 2, GUEST_ID = 3, TYPE_STREAM = 1 };
enum { OP_REQUEST = 1, OP_RESPONSE, OP_RESET, OP_SHUTDOWN, OP_DATA };
enum { FEATURE_SELECT = 8, FEATURES = 12, STATUS = 20, QUEUE_SELECT = 22, QUEUE_LENGTH = 24 };
enum { QUEUE_ENABLE = 28, QUEUE_ADDRESSES = 32, NOTIFY = 0x3000 };

#define VSOCK_BAR 0xe0100000ull
#define VSOCK_REGISTER(bits, offset) (*(volatile uint##bits##_t *)(VSOCK_BAR + (offset)))

struct packet {
    uint64_t source, destination;
    uint32_t source_port, destination_port, size;
    uint16_t type, operation;
    uint32_t flags, room, consumed;
    uint8_t payload[PAYLOAD_MAX];
} __attribute__((packed));

enum { PACKET_HEADER_SIZE = offsetof(struct packet, payload) };

/* Descriptor N always stands for packet N, and the device uses them in order. */
static volatile struct virtqueue {
    _Alignas(16) struct {
        uint64_t address;
        uint32_t size;
        uint16_t flags, next;
    } descriptors[RING_SIZE];
    _Alignas(4) struct {
        uint16_t flags, index, ring[RING_SIZE], event;
    } available;
    _Alignas(4) struct {
        uint16_t flags, index;
        uint32_t ring[RING_SIZE][2], event;
    } used;
    struct packet packets[RING_SIZE];
} virtqueues[2];

/* Where each stream is in its present frame, by the host's port. */
static struct stream {
    uint8_t header[AGENT_HEADER_SIZE];
    uint32_t position;
} streams[STREAMS];

static void queue_offer(unsigned index)
{
    virtqueues[index].available.index++;
    VSOCK_REGISTER(16, NOTIFY + 4 * index) = index;
}

static void queue_start(unsigned index)
{
    volatile struct virtqueue *queue = &virtqueues[index];
    for (unsigned i = 0; i < RING_SIZE; i++) {
        queue->descriptors[i].address = (uint64_t)&queue->packets[i];
        queue->descriptors[i].size = sizeof(struct packet);
        queue->descriptors[i].flags = index == RECEIVE ? DEVICE_WRITES : 0;
        queue->available.ring[i] = i;
    }
    VSOCK_REGISTER(16, QUEUE_SELECT) = index;
    VSOCK_REGISTER(16, QUEUE_LENGTH) = RING_SIZE;
    VSOCK_REGISTER(32, QUEUE_ADDRESSES) = (uint64_t)queue->descriptors;
    VSOCK_REGISTER(32, QUEUE_ADDRESSES + 8) = (uint64_t)&queue->available;
    VSOCK_REGISTER(32, QUEUE_ADDRESSES + 16) = (uint64_t)&queue->used;
    VSOCK_REGISTER(16, QUEUE_ENABLE) = 1;
}

static void stand_in_agent_start(void)
{
    enum { COMMAND = 1, BAR0 = 4, MEMORY_AND_DMA = 0x406, SLOT_WORDS = 0x2000, VSOCK = 0x10531af4 };
    enum { HAS_DRIVER = 3, FEATURES_OK = 8, DRIVER_OK = 4, VERSION_1 = 1 };
    volatile uint32_t *config = (volatile uint32_t *)0xb0000000;
    for (unsigned slot = 0; config[0] != VSOCK; slot++, config += SLOT_WORDS)
        check(slot < 32);
    config[BAR0] = VSOCK_BAR, config[COMMAND] = MEMORY_AND_DMA;
    VSOCK_REGISTER(8, STATUS) = HAS_DRIVER;
    VSOCK_REGISTER(32, FEATURE_SELECT) = 1;
    VSOCK_REGISTER(32, FEATURES) = VERSION_1;
    VSOCK_REGISTER(8, STATUS) = HAS_DRIVER | FEATURES_OK;
    queue_start(RECEIVE);
    queue_start(TRANSMIT);
    VSOCK_REGISTER(8, STATUS) = HAS_DRIVER | FEATURES_OK | DRIVER_OK;
    for (unsigned i = 0; i < RING_SIZE; i++)
        queue_offer(RECEIVE);
}

static void packet_send(uint32_t port, uint16_t operation, const uint8_t *bytes, unsigned size)
{
    volatile struct virtqueue *queue = &virtqueues[TRANSMIT];
    unsigned at = queue->available.index % RING_SIZE;
    volatile struct packet *packet = &queue->packets[at];
    packet->source = GUEST_ID, packet->destination = HOST_ID;
    packet->source_port = AGENT_PORT, packet->destination_port = port;
    packet->type = TYPE_STREAM, packet->operation = operation, packet->size = size;
    packet->room = INT32_MAX; /* so much that no credit has to be given later */
    for (unsigned i = 0; i < size; i++)
        packet->payload[i] = bytes[i];
    queue->descriptors[at].size = PACKET_HEADER_SIZE + size;
    queue_offer(TRANSMIT);
    while (queue->used.index != queue->available.index)
        relax();
}

static void stream_take(uint32_t port, uint8_t byte)
{
    static const uint8_t ready[12] = {AGENT_READY, [7] = 4, [11] = 1};
    static const uint8_t success[20] = {AGENT_EXIT, [7] = 12};
    struct stream *stream = &streams[port % STREAMS];
    if (stream->position < AGENT_HEADER_SIZE)
        stream->header[stream->position] = byte;
    stream->position++;
    if (stream->position < AGENT_HEADER_SIZE ||
        stream->position < AGENT_HEADER_SIZE + agent_header_size(stream->header))
        return;
    stream->position = 0;
    if (stream->header[0] == AGENT_EPOCH)
        packet_send(port, OP_DATA, ready, sizeof ready);
    else if (stream->header[0] == AGENT_START)
        packet_send(port, OP_DATA, success, sizeof success);
}

static void stand_in_agent_poll(void)
{
    volatile struct virtqueue *queue = &virtqueues[RECEIVE];
    while ((uint16_t)(queue->available.index - queue->used.index) < RING_SIZE) {
        volatile struct packet *packet = &queue->packets[queue->available.index % RING_SIZE];
        uint32_t port = packet->source_port;
        if (packet->operation == OP_REQUEST) {
            streams[port % STREAMS].position = 0;
            packet_send(port, OP_RESPONSE, NULL, 0);
        } else if (packet->operation == OP_SHUTDOWN) {
            packet_send(port, OP_RESET, NULL, 0);
        }
        for (unsigned i = 0; packet->operation == OP_DATA && i < packet->size; i++)
            stream_take(port, packet->payload[i]);
        queue_offer(RECEIVE);
    }
}
