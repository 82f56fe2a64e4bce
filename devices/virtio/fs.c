#include "devices/virtio/fs.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "devices/virtio/virtio.h"
#include "host/event.h"

enum { QUEUE_URGENT, QUEUE_REQUESTS, QUEUE_COUNT };
enum { BRIEF_REQUESTS_AT_ONCE = 16 };

struct fs_config {
    char tag[36];
    uint32_t request_queues;
};

struct fs {
    struct virtio *virtio;
    const char *tag;
    struct fs_server *server;
    uv_mutex_t serving; /* from a request's pop to its push */
    atomic_uint visitors;
    struct host_event *work;
    uv_thread_t thread;
    bool has_thread;
    atomic_bool stopping;
    struct virtio_chain chain;
};

enum outcome { QUEUE_EMPTY, REQUEST_SERVED, REQUEST_LEFT };

/* With `serving` held. */
static enum outcome request_serve(struct fs *fs, unsigned index, bool only_brief)
{
    struct virtio_queue *queue = virtio_queue(fs->virtio, index);
    virtio_queue_lock(queue);
    enum outcome outcome = virtio_queue_pop(queue, &fs->chain) ? REQUEST_SERVED : QUEUE_EMPTY;
    if (outcome == REQUEST_SERVED && only_brief &&
        !fs_request_is_brief(&fs->chain.readable, &fs->chain.writable)) {
        virtio_queue_unpop(queue, 1);
        outcome = REQUEST_LEFT;
    }
    virtio_queue_unlock(queue);
    if (outcome == REQUEST_SERVED) {
        uint32_t size = fs_server_serve(fs->server, &fs->chain.readable, &fs->chain.writable);
        virtio_queue_lock(queue);
        virtio_queue_push(queue, fs->chain.head, size);
        virtio_queue_unlock(queue);
    }
    return outcome;
}

static void fs_run(void *device)
{
    struct fs *fs = device;
    while (host_event_wait(fs->work, HOST_NEVER) && !fs->stopping) {
        for (bool more = true; more;) {
            /* Mutexes are not fair, and a busy guest would keep others out for good. */
            while (fs->visitors)
                host_thread_yield();
            uv_mutex_lock(&fs->serving);
            more = request_serve(fs, QUEUE_URGENT, false) != QUEUE_EMPTY;
            more |= request_serve(fs, QUEUE_REQUESTS, false) != QUEUE_EMPTY;
            uv_mutex_unlock(&fs->serving);
        }
    }
}

static void server_lock(struct fs *fs)
{
    fs->visitors++;
    uv_mutex_lock(&fs->serving);
    fs->visitors--;
}

void virtio_fs_set_shares(struct device *device, const struct fs_share *shares, unsigned count)
{
    struct fs *fs = virtio_owner(device);
    server_lock(fs);
    fs_server_set_shares(fs->server, shares, count);
    uv_mutex_unlock(&fs->serving);
}

/* A build makes small requests one after another, and waking two threads for each would cost many
 * times the work. So the vCPU serves those itself, and leaves the rest to the thread. */
static void fs_notify(void *device, unsigned queue)
{
    struct fs *fs = device;
    enum outcome outcome = REQUEST_SERVED;
    if (uv_mutex_trylock(&fs->serving) == 0) {
        for (unsigned i = 0; i < BRIEF_REQUESTS_AT_ONCE && outcome == REQUEST_SERVED; i++)
            outcome = request_serve(fs, queue, true);
        uv_mutex_unlock(&fs->serving);
    }
    if (outcome != QUEUE_EMPTY)
        host_event_signal(fs->work);
}

static void fs_config_read(void *device, void *bytes)
{
    struct fs_config config = {.request_queues = 1};
    snprintf(config.tag, sizeof config.tag, "%s", ((struct fs *)device)->tag);
    memcpy(bytes, &config, sizeof config);
}

static void fs_reset(void *device)
{
    struct fs *fs = device;
    server_lock(fs);
    fs_server_reset(fs->server);
    uv_mutex_unlock(&fs->serving);
}

static void fs_pause(void *device)
{
    struct fs *fs = device;
    server_lock(fs);
    uv_mutex_unlock(&fs->serving);
}

static void fs_state(void *device, struct state *state)
{
    fs_server_state(((struct fs *)device)->server, state);
}

static void fs_destroy(void *device)
{
    struct fs *fs = device;
    fs->stopping = true;
    if (fs->has_thread) {
        host_event_signal(fs->work);
        uv_thread_join(&fs->thread);
    }
    if (fs->work)
        host_event_destroy(fs->work);
    if (fs->server)
        fs_server_destroy(fs->server);
    virtio_chain_free(&fs->chain);
    uv_mutex_destroy(&fs->serving);
    free(fs);
}

static const struct virtio_type fs_type = {
    .name = "virtio-fs",
    .id = 26,
    .pci_class = 0x018000,
    .queue_count = QUEUE_COUNT,
    .queue_size = VIRTIO_QUEUE_SIZE_MAX,
    .config_size = sizeof(struct fs_config),
    .notify = fs_notify,
    .config_read = fs_config_read,
    .reset = fs_reset,
    .pause = fs_pause,
    .state = fs_state,
    .destroy = fs_destroy,
};

struct device *virtio_fs_create(struct board *board, struct pci_bus *bus, unsigned slot,
                                const char *tag, struct error *error)
{
    struct fs *fs = calloc(1, sizeof *fs);
    if (!fs) {
        error_set(error, ERR_OUT_OF_MEMORY, "no memory for virtio-fs");
        return NULL;
    }
    uv_mutex_init(&fs->serving);
    fs->tag = tag;
    fs->server = fs_server_create(board);
    fs->work = host_event_create();
    fs->has_thread = fs->server && fs->work && !uv_thread_create(&fs->thread, fs_run, fs);
    if (!fs->has_thread)
        error_set(error, ERR_OUT_OF_RESOURCES, "the host is out of resources for shared folders");
    if (!fs->has_thread || !(fs->virtio = virtio_create(board, bus, slot, &fs_type, fs, error))) {
        fs_destroy(fs);
        return NULL;
    }
    return virtio_device(fs->virtio);
}
