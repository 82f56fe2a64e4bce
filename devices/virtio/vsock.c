#include "devices/virtio/vsock.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "devices/bytes.h"
#include "devices/virtio/virtio.h"
#include "devices/virtio/vsock_stream.h"

#define HOST_ID 2
#define GUEST_ID 3
#define FIRST_HOST_PORT 0x40000000
#define QUEUE_SIZE 256
#define RESETS_MAX (VSOCK_STREAMS_MAX + QUEUE_SIZE)
#define PACKET_SIZE_MAX 65536

enum { QUEUE_RECEIVE, QUEUE_TRANSMIT, QUEUE_EVENTS, QUEUE_COUNT };
enum { TYPE_STREAM = 1, SHUTDOWN_RECEIVE = 1, SHUTDOWN_SEND = 2 };
enum { OP_NONE, OP_REQUEST, OP_RESPONSE, OP_RESET, OP_SHUTDOWN, OP_DATA, OP_CREDIT, OP_ASK_CREDIT };

struct vsock_header {
    uint64_t source, destination;
    uint32_t source_port, destination_port, size;
    uint16_t type, operation;
    uint32_t flags, room, consumed;
} __attribute__((packed));

struct vsock {
    struct virtio *virtio;
    uv_async_t wake;
    atomic_bool driven, was_reset;
    vsock_knock_handler *knocked;
    void *context;
    struct vsock_stream *streams;
    unsigned stream_count;
    uint64_t last_use_ns; /* when a user's stream last ended */
    uint32_t next_port;
    uint32_t reset_count;
    uint64_t resets[RESETS_MAX]; /* owed to the guest: the host's port, then the guest's */
    struct virtio_chain chain;
};

static void reset_owe(struct vsock *vsock, uint32_t host_port, uint32_t guest_port)
{
    if (vsock->reset_count < RESETS_MAX)
        vsock->resets[vsock->reset_count++] = (uint64_t)host_port << 32 | guest_port;
}

static void stream_end(struct vsock *vsock, struct vsock_stream *stream)
{
    if (stream->stage == VSOCK_CALLING || stream->stage == VSOCK_OPEN)
        reset_owe(vsock, stream->host_port, stream->guest_port);
    stream->stage = VSOCK_ENDED;
}

static void stream_take(struct vsock *vsock, struct vsock_stream *stream,
                        const struct vsock_header *header)
{
    stream->guest_room = header->room;
    stream->guest_consumed = header->consumed;
    if (header->operation == OP_RESET) {
        stream->stage = VSOCK_ENDED;
    } else if (header->operation == OP_RESPONSE && stream->stage == VSOCK_CALLING) {
        stream->stage = VSOCK_OPEN;
    } else if (stream->stage != VSOCK_OPEN) {
        stream_end(vsock, stream);
    } else if (header->operation == OP_DATA) {
        if (!vsock_stream_put(stream, &vsock->chain.readable, sizeof *header, header->size))
            stream_end(vsock, stream);
    } else if (header->operation == OP_SHUTDOWN) {
        stream->guest_done |= (header->flags & SHUTDOWN_SEND) != 0;
        if (stream->guest_done && header->flags & SHUTDOWN_RECEIVE)
            stream_end(vsock, stream);
    } else if (header->operation == OP_ASK_CREDIT) {
        stream->credit_asked = true;
    }
}

static void packet_take(struct vsock *vsock)
{
    struct vsock_header header;
    if (dma_list_read(&vsock->chain.readable, 0, &header, sizeof header) < sizeof header ||
        header.destination != HOST_ID)
        return;
    struct vsock_stream *stream = vsock->streams;
    while (stream && (stream->host_port != header.destination_port ||
                      stream->guest_port != header.source_port))
        stream = stream->next;
    if (stream && header.type == TYPE_STREAM)
        stream_take(vsock, stream, &header);
    else if (header.operation != OP_RESET)
        reset_owe(vsock, header.destination_port, header.source_port);
    if (header.operation == OP_REQUEST)
        vsock->knocked(vsock->context, header.destination_port);
}

/* Returns how many of the `size` bytes went along, or -1 if the guest has no buffer. */
static int packet_give(struct vsock *vsock, struct vsock_header header, const void *data,
                       uint32_t size)
{
    struct virtio_queue *queue = virtio_queue(vsock->virtio, QUEUE_RECEIVE);
    struct board *board = virtio_board(vsock->virtio);
    if (!virtio_queue_pop(queue, &vsock->chain))
        return -1;
    header.source = HOST_ID;
    header.destination = GUEST_ID;
    header.type = TYPE_STREAM;
    header.size =
        (uint32_t)dma_list_write(&vsock->chain.writable, board, sizeof header, data, size);
    size_t written = dma_list_write(&vsock->chain.writable, board, 0, &header, sizeof header);
    virtio_queue_push(queue, vsock->chain.head, (uint32_t)written + header.size);
    return (int)header.size;
}

static uint32_t stream_sendable(const struct vsock_stream *stream)
{
    uint32_t in_flight = stream->sent - stream->guest_consumed;
    uint32_t credit = in_flight < stream->guest_room ? stream->guest_room - in_flight : 0;
    uint32_t size = stream->input_end - stream->input_start;
    return (uint32_t)min_u64(min_u64(size, credit), PACKET_SIZE_MAX);
}

static uint16_t stream_next_operation(const struct vsock_stream *stream)
{
    if (stream->stage != VSOCK_OPEN)
        return stream->stage == VSOCK_NEW ? OP_REQUEST : OP_NONE;
    if (stream_sendable(stream))
        return OP_DATA;
    if (stream->host_done && stream->input_start == stream->input_end && !stream->host_end_reported)
        return OP_SHUTDOWN;
    bool credit_grew = stream->passed_on - stream->passed_on_reported >= VSOCK_BUFFER_SIZE / 4;
    return stream->credit_asked || credit_grew ? OP_CREDIT : OP_NONE;
}

/* One packet at a time, so that a busy stream cannot starve the others. */
static bool stream_give(struct vsock *vsock, struct vsock_stream *stream)
{
    struct vsock_header header = {.source_port = stream->host_port,
                                  .destination_port = stream->guest_port,
                                  .operation = stream_next_operation(stream),
                                  .room = VSOCK_BUFFER_SIZE,
                                  .consumed = stream->passed_on};
    if (header.operation == OP_NONE)
        return false;
    header.flags = header.operation == OP_SHUTDOWN ? SHUTDOWN_SEND : 0;
    int given = packet_give(vsock, header, stream->input + stream->input_start,
                            header.operation == OP_DATA ? stream_sendable(stream) : 0);
    if (given < 0)
        return false;
    stream->input_start += (uint32_t)given;
    stream->sent += (uint32_t)given;
    stream->passed_on_reported = stream->passed_on;
    stream->credit_asked = false;
    stream->host_end_reported |= header.operation == OP_SHUTDOWN;
    if (header.operation == OP_REQUEST)
        stream->stage = VSOCK_CALLING;
    return true;
}

static void guest_give(struct vsock *vsock)
{
    struct virtio_queue *queue = virtio_queue(vsock->virtio, QUEUE_RECEIVE);
    virtio_queue_lock(queue);
    for (; vsock->reset_count; vsock->reset_count--) {
        uint64_t ports = vsock->resets[vsock->reset_count - 1];
        struct vsock_header header = {.source_port = (uint32_t)(ports >> 32),
                                      .destination_port = (uint32_t)ports,
                                      .operation = OP_RESET};
        if (packet_give(vsock, header, "", 0) < 0)
            break;
    }
    for (bool moved = true; moved;) {
        moved = false;
        for (struct vsock_stream *stream = vsock->streams; stream; stream = stream->next)
            moved |= stream_give(vsock, stream);
    }
    virtio_queue_unlock(queue);
}

static void guest_take(struct vsock *vsock)
{
    struct virtio_queue *queue = virtio_queue(vsock->virtio, QUEUE_TRANSMIT);
    virtio_queue_lock(queue);
    while (virtio_queue_pop(queue, &vsock->chain)) {
        packet_take(vsock);
        virtio_queue_push(queue, vsock->chain.head, 0);
    }
    virtio_queue_unlock(queue);
}

/* A stream that the guest has ended lives on until the host has all its bytes. */
static void streams_tend(struct vsock *vsock)
{
    for (struct vsock_stream **link = &vsock->streams, *stream; (stream = *link);) {
        vsock_stream_pump(stream);
        bool abandoned = stream->has_pipe && stream->host_done && stream->stage != VSOCK_OPEN;
        if (stream->broken || abandoned)
            stream_end(vsock, stream);
        if (stream->stage == VSOCK_ENDED &&
            (stream->broken || stream->passed_on == stream->received)) {
            *link = stream->next;
            vsock->stream_count--;
            if (stream->is_users)
                vsock->last_use_ns = uv_hrtime();
            vsock_stream_destroy(stream);
        } else {
            link = &stream->next;
        }
    }
}

static void reset_notice(struct vsock *vsock)
{
    if (!atomic_exchange(&vsock->was_reset, false))
        return;
    vsock->reset_count = 0;
    for (struct vsock_stream *stream = vsock->streams; stream; stream = stream->next)
        stream->stage = VSOCK_ENDED;
}

static void vsock_work(uv_async_t *wake)
{
    struct vsock *vsock = wake->data;
    reset_notice(vsock);
    guest_take(vsock);
    streams_tend(vsock);
    guest_give(vsock);
    for (struct vsock_stream *stream = vsock->streams; stream; stream = stream->next)
        vsock_stream_pump(stream);
}

void virtio_vsock_connect(struct device *device, uint32_t port, uv_file connection,
                          const void *preface, size_t size, bool is_users)
{
    struct vsock *vsock = virtio_owner(device);
    struct vsock_stream *stream = vsock_stream_create(&vsock->wake, connection, preface, size);
    reset_notice(vsock);
    if (stream && (!vsock->driven || vsock->stream_count == VSOCK_STREAMS_MAX)) {
        vsock_stream_destroy(stream);
    } else if (stream) {
        stream->host_port = FIRST_HOST_PORT + vsock->next_port++ % FIRST_HOST_PORT;
        stream->guest_port = port;
        stream->is_users = is_users;
        stream->next = vsock->streams;
        vsock->streams = stream;
        vsock->stream_count++;
        uv_async_send(&vsock->wake);
    }
}

uint64_t virtio_vsock_last_use(struct device *device)
{
    const struct vsock *vsock = virtio_owner(device);
    for (const struct vsock_stream *stream = vsock->streams; stream; stream = stream->next)
        if (stream->is_users)
            return uv_hrtime();
    return vsock->last_use_ns;
}

static void vsock_notify(void *device, unsigned queue __attribute__((unused)))
{
    uv_async_send(&((struct vsock *)device)->wake);
}

static void vsock_config_read(void *device __attribute__((unused)), void *config)
{
    memcpy(config, &(uint64_t){GUEST_ID}, sizeof(uint64_t));
}

static void vsock_start(void *device)
{
    ((struct vsock *)device)->driven = true;
}

static void vsock_reset(void *device)
{
    struct vsock *vsock = device;
    vsock->driven = false;
    vsock->was_reset = true;
    uv_async_send(&vsock->wake);
}

/* Streams are saved as the resets that a restored guest is owed. The transport reset event would
 * do that too, but it can overtake a new connection and end that as well. */
static void vsock_state(void *device, struct state *state)
{
    struct vsock *vsock = device;
    reset_notice(vsock);
    uint32_t owed = vsock->reset_count;
    for (struct vsock_stream *stream = vsock->streams; stream; stream = stream->next)
        if (stream->stage != VSOCK_ENDED)
            reset_owe(vsock, stream->host_port, stream->guest_port);
    state_u32(state, 1, &vsock->next_port);
    state_u32(state, 2, &vsock->reset_count);
    bool valid = state_check(state, vsock->reset_count <= RESETS_MAX, "vsock reset count");
    if (valid)
        state_bytes(state, 3, vsock->resets, vsock->reset_count * sizeof *vsock->resets);
    if (!valid || !state_loading(state))
        vsock->reset_count = owed;
}

static void vsock_free(uv_handle_t *wake)
{
    free(wake->data);
}

static void vsock_destroy(void *device)
{
    struct vsock *vsock = device;
    for (struct vsock_stream *stream; (stream = vsock->streams);) {
        vsock->streams = stream->next;
        vsock_stream_destroy(stream);
    }
    virtio_chain_free(&vsock->chain);
    uv_close((uv_handle_t *)&vsock->wake, vsock_free);
}

static const struct virtio_type vsock_type = {
    .name = "virtio-vsock",
    .id = 19,
    .pci_class = 0x078000,
    .queue_count = QUEUE_COUNT,
    .queue_size = QUEUE_SIZE,
    .config_size = sizeof(uint64_t),
    .is_notified_by_vcpu = true,
    .notify = vsock_notify,
    .config_read = vsock_config_read,
    .start = vsock_start,
    .reset = vsock_reset,
    .state = vsock_state,
    .destroy = vsock_destroy,
};

struct device *virtio_vsock_create(struct board *board, struct pci_bus *bus, unsigned slot,
                                   vsock_knock_handler *knocked, void *context, struct error *error)
{
    struct vsock *vsock = calloc(1, sizeof *vsock);
    if (!vsock || uv_async_init(board_loop(board), &vsock->wake, vsock_work)) {
        free(vsock);
        error_set(error, ERR_OUT_OF_MEMORY, "out of memory for virtio-vsock");
        return NULL;
    }
    vsock->wake.data = vsock;
    vsock->knocked = knocked;
    vsock->context = context;
    if (!(vsock->virtio = virtio_create(board, bus, slot, &vsock_type, vsock, error))) {
        vsock_destroy(vsock);
        return NULL;
    }
    return virtio_device(vsock->virtio);
}
