/* The virtio devices. A message is a chain's readable part. */
#include "devices/virtio/balloon.h"
#include "devices/virtio/fs.h"
#include "devices/virtio/gpu.h"
#include "devices/virtio/net.h"
#include "devices/virtio/rng.h"
#include "devices/virtio/vsock.h"
#include "host/descriptor.h"
#include "tests/fuzz/support/rig.h"

enum { RING_SIZE = 2 * RIG_BUFFERS, OFFERED_SELECT = 0, OFFERED = 4, QUEUE_COUNT = 18 };

#define PLACE(rig) (rig)->driver.card.board, (rig)->driver.card.bus, PCI_CARD_SLOT

/* The input says which of the offered features to leave out. */
static void start(struct rig *rig, struct input *input)
{
    struct pci_card *card = &rig->driver.card;

    pci_card_write(card, OFFERED_SELECT, 4, 0);
    split_negotiate(card, pci_card_read(card, OFFERED, 4) & ~input_number(input, 4));
    unsigned count = min_u64(pci_card_read(card, QUEUE_COUNT, 2), RIG_QUEUES);
    for (unsigned i = 0; i < count; i++)
        rig->queues[i] = split_ring_create(card, i, RING_SIZE, i * SPLIT_RING_BYTES);
    pci_card_write(card, COMMON_STATUS, 1, STATUS_RUNNING);
}

static void post(struct rig *rig, unsigned queue, struct input message, uint32_t room)
{
    struct split_ring *ring = &rig->queues[rig->queues[queue].card ? queue : 0];
    struct split_descriptor *table = split_ring_descriptors(ring);
    uint16_t first = ring->offered % RIG_BUFFERS * 2;
    uint64_t address = rig_place(rig, message);

    table[first] =
        (struct split_descriptor){address, message.size, room ? SPLIT_NEXT : 0, first + 1};
    table[first + 1] = (struct split_descriptor){address + RIG_BUFFER_SIZE, room, SPLIT_WRITE, 0};
    split_ring_offer(ring, message.size ? first : first + 1);
    split_ring_notify(ring);
    uv_run(board_loop(rig->driver.card.board), UV_RUN_NOWAIT);
}

static void scsi_add(struct rig *rig)
{
    rig_add(rig, rig_controller(rig, virtio_scsi_create, true));
}

static void net_add(struct rig *rig)
{
    rig_add(rig, virtio_net_create(PLACE(rig), rig_mirror(), (uint8_t[6]){2}, &(struct error){0}));
}

static void rng_add(struct rig *rig)
{
    rig_add(rig, virtio_rng_create(PLACE(rig), &(struct error){0}));
}

static void balloon_add(struct rig *rig)
{
    rig_add(rig, virtio_balloon_create(PLACE(rig), &(struct error){0}));
}

static void knocked(void *context, uint32_t port)
{
    (void)context, (void)port;
}

static void vsock_add(struct rig *rig)
{
    rig_add(rig, virtio_vsock_create(PLACE(rig), knocked, NULL, &(struct error){0}));
}

/* The host's end of the latest stream stays open, and never reads. */
static void vsock_connect(struct rig *rig)
{
    static uv_os_sock_t ends[2];

    if (ends[0])
        descriptor_close(ends[0]);
    require(uv_socketpair(SOCK_STREAM, 0, ends, 0, 0) == 0, "no socket pair");
    descriptor_write(ends[0], "input", 5, DESCRIPTOR_POSITION, "a stream", &(struct error){0});
    virtio_vsock_connect(rig->parts[0], 1, ends[1], "preface", 7, true);
}

/* With no shares: the messages' fuzzer has those. */
static void on_news(void *context)
{
    (void)context;
}

static void fs_add(struct rig *rig)
{
    rig_add(rig, virtio_fs_create(PLACE(rig), 2, "tag", on_news, NULL, &(struct error){0}));
}

static void gpu_add(struct rig *rig)
{
    rig_add(rig, virtio_gpu_create(PLACE(rig), (struct gpu_renderer_setup){0}, &(struct error){0}));
}

static void gpu_observe(struct rig *rig)
{
    rig_renderer_release();
    free(virtio_gpu_screenshot(rig->parts[0], &(size_t){0}, &(struct error){0}));
}

const struct rig_kind rig_scsi = {scsi_add, start, post, .observe = NULL};
const struct rig_kind rig_net = {net_add, start, post, .observe = NULL};
const struct rig_kind rig_rng = {rng_add, start, post, .observe = NULL};
const struct rig_kind rig_balloon = {balloon_add, start, post, .observe = NULL};
const struct rig_kind rig_vsock = {vsock_add, start, post, .observe = vsock_connect};
const struct rig_kind rig_fs = {fs_add, start, post, .observe = NULL};
const struct rig_kind rig_gpu = {gpu_add, start, post, .observe = gpu_observe};
