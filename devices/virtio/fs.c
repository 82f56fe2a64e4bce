#include "devices/virtio/fs.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "devices/bytes.h"
#include "devices/virtio/virtio.h"
#include "host/event.h"

/* After the urgent queue, each vCPU has one of its own. Linux answers on the CPU that owns the
 * queue, and waking a second vCPU for every request would take most of the time. */
enum { REQUEST_QUEUES_MAX = 32, QUEUES_MAX = 1 + REQUEST_QUEUES_MAX };
enum { BRIEF_REQUESTS_AT_ONCE = 16, PARKED_MAX = QUEUES_MAX * VIRTIO_QUEUE_SIZE_MAX };

/* The host does not report when a lock becomes free, so parked requests are retried, with
 * backoff. */
#define RETRY_FIRST_NS UINT64_C(500000)
#define RETRY_SLOWEST_NS UINT64_C(25000000)
#define WAITERS_PERIOD_NS UINT64_C(200000000)
#define CHORES_PERIOD_NS UINT64_C(1000000000)

struct fs_config {
    char tag[36];
    uint32_t request_queues;
};

struct fs {
    struct virtio *virtio;
    struct board *board;
    const char *tag;
    unsigned request_queues;
    struct host_event *work;
    uv_thread_t thread;
    bool has_thread;
    atomic_bool stopping;
    atomic_uint lock_waiters;

    uv_mutex_t serving; /* from a request's pop to its push, and for what follows here */
    struct fs_server *server;
    struct virtio_chain chain;
    bool is_running, has_chores;
    struct parked {
        uint16_t queue, head;
    } parked[PARKED_MAX];
    unsigned parked_count;
    uint64_t retry_at, retry_pause, waiters_reported_at; /* host time */
    struct fs_check check;
    uint64_t checked_ticket; /* the latest that the check under way is for */

    /* Guards what follows. It is separate so that the loop never waits for the host's files. */
    uv_mutex_t news_lock;
    struct fs_news news;
    uint64_t last_ticket, done_ticket, current_at_ns;

    uv_async_t wake;
    struct board_timer *timer;
    uint64_t timer_ns;
    fs_news_handler *on_news;
    void *context;
};

enum outcome { QUEUE_EMPTY, REQUEST_SERVED, REQUEST_LEFT };

/* The functions from here to work_step() need `serving`. */

static bool chain_serve(struct fs *fs, struct virtio_queue *queue, bool must_be_brief)
{
    uint32_t size;
    if (!fs_server_serve(fs->server, &fs->chain.readable, &fs->chain.writable, must_be_brief,
                         &size))
        return false;
    virtio_queue_lock(queue);
    virtio_queue_push(queue, fs->chain.head, size);
    virtio_queue_unlock(queue);
    return true;
}

static void retries_restart(struct fs *fs)
{
    fs->retry_at = 0;
    fs->retry_pause = RETRY_FIRST_NS;
}

static enum outcome request_serve(struct fs *fs, unsigned index, bool must_be_brief)
{
    struct virtio_queue *queue = virtio_queue(fs->virtio, index);
    virtio_queue_lock(queue);
    enum outcome outcome = virtio_queue_pop(queue, &fs->chain) ? REQUEST_SERVED : QUEUE_EMPTY;
    if (outcome == REQUEST_SERVED && must_be_brief &&
        !fs_request_is_brief(&fs->chain.readable, &fs->chain.writable)) {
        virtio_queue_unpop(queue, 1);
        outcome = REQUEST_LEFT;
    }
    virtio_queue_unlock(queue);
    if (outcome != REQUEST_SERVED || chain_serve(fs, queue, must_be_brief))
        return outcome;
    if (fs->parked_count == PARKED_MAX)
        virtio_fail(fs->virtio); /* the guest has offered one chain twice */
    else
        fs->parked[fs->parked_count++] = (struct parked){(uint16_t)index, fs->chain.head};
    retries_restart(fs);
    return REQUEST_LEFT;
}

/* In the order of their arrival, so that the longest waiter gets a lock. */
static void parked_retry(struct fs *fs, uint64_t now)
{
    if (!fs->parked_count || now < fs->retry_at)
        return;
    unsigned kept = 0;
    for (unsigned i = 0; i < fs->parked_count; i++) {
        struct virtio_queue *queue = virtio_queue(fs->virtio, fs->parked[i].queue);
        virtio_queue_lock(queue);
        bool is_live = virtio_queue_reread(queue, fs->parked[i].head, &fs->chain);
        virtio_queue_unlock(queue);
        if (!is_live || !chain_serve(fs, queue, false))
            fs->parked[kept++] = fs->parked[i];
    }
    fs->parked_count = kept;
    fs->retry_at = now + fs->retry_pause;
    fs->retry_pause = min_u64(fs->retry_pause + fs->retry_pause / 4, RETRY_SLOWEST_NS);
}

static void news_update(struct fs *fs)
{
    uv_mutex_lock(&fs->news_lock);
    fs_server_read_news(fs->server, &fs->news);
    uv_mutex_unlock(&fs->news_lock);
}

static bool alert_take(struct fs *fs)
{
    if (!fs_server_take_alert(fs->server))
        return false;
    news_update(fs);
    uv_async_send(&fs->wake);
    fs->has_chores = true;
    retries_restart(fs);
    return true;
}

static void waiters_report(struct fs *fs, uint64_t now)
{
    if (!fs->parked_count || now < fs->waiters_reported_at + WAITERS_PERIOD_NS)
        return;
    fs->waiters_reported_at = now;
    news_update(fs);
    uv_async_send(&fs->wake);
}

/* Returns whether there may be more to do. */
static bool check_step(struct fs *fs)
{
    if (!fs->check.next_node) {
        uv_mutex_lock(&fs->news_lock);
        fs->checked_ticket = fs->last_ticket;
        uv_mutex_unlock(&fs->news_lock);
    }
    if (fs->checked_ticket == fs->done_ticket)
        return false;
    if (fs_server_check_caches(fs->server, &fs->check))
        return true;
    uv_mutex_lock(&fs->news_lock);
    fs_server_read_news(fs->server, &fs->news);
    fs->done_ticket = fs->checked_ticket;
    fs->current_at_ns = fs->check.current_at_ns;
    uv_mutex_unlock(&fs->news_lock);
    fs->check = (struct fs_check){0};
    uv_async_send(&fs->wake);
    return true;
}

/* Returns the host time at which the next step is due, or 0 for at once. */
static uint64_t work_step(struct fs *fs)
{
    bool has_more = false;
    for (unsigned queue = 0; queue <= fs->request_queues; queue++)
        has_more |= request_serve(fs, queue, false) != QUEUE_EMPTY;
    if (!fs->is_running)
        return has_more ? 0 : HOST_NEVER;
    uint64_t now = uv_hrtime();
    fs->has_chores = fs->has_chores && fs_server_do_chores(fs->server);
    parked_retry(fs, now);
    waiters_report(fs, now);
    has_more |= check_step(fs);
    has_more |= alert_take(fs);
    return has_more           ? 0
           : fs->parked_count ? fs->retry_at
           : fs->has_chores   ? now + CHORES_PERIOD_NS
                              : HOST_NEVER;
}

static void fs_run(void *device)
{
    struct fs *fs = device;
    for (uint64_t next = HOST_NEVER; !fs->stopping;) {
        if (next)
            host_event_wait(fs->work, next);
        /* Mutexes are not fair, and a busy guest would keep others out for good. */
        while (fs->lock_waiters)
            host_thread_yield();
        uv_mutex_lock(&fs->serving);
        next = fs->stopping ? 0 : work_step(fs);
        uv_mutex_unlock(&fs->serving);
    }
}

static void server_lock(struct fs *fs)
{
    fs->lock_waiters++;
    uv_mutex_lock(&fs->serving);
    fs->lock_waiters--;
}

void virtio_fs_set_shares(struct device *device, const struct fs_share *shares, unsigned count)
{
    struct fs *fs = virtio_owner(device);
    server_lock(fs);
    fs_server_set_shares(fs->server, shares, count);
    news_update(fs);
    uv_mutex_unlock(&fs->serving);
}

void virtio_fs_read_news(struct device *device, struct fs_news *news)
{
    struct fs *fs = virtio_owner(device);
    uv_mutex_lock(&fs->news_lock);
    *news = fs->news;
    uv_mutex_unlock(&fs->news_lock);
}

struct fs_ticket virtio_fs_take_ticket(struct device *device)
{
    struct fs *fs = virtio_owner(device);
    uv_mutex_lock(&fs->news_lock);
    struct fs_ticket ticket = {++fs->last_ticket, board_now_ns(fs->board) + FS_CACHE_LIFE_NS};
    uv_mutex_unlock(&fs->news_lock);
    host_event_signal(fs->work);
    return ticket;
}

bool virtio_fs_is_current(struct device *device, struct fs_ticket ticket)
{
    struct fs *fs = virtio_owner(device);
    uv_mutex_lock(&fs->news_lock);
    uint64_t at = fs->done_ticket >= ticket.number ? fs->current_at_ns : UINT64_MAX;
    uv_mutex_unlock(&fs->news_lock);
    uint64_t now = board_now_ns(fs->board);
    at = min_u64(at, ticket.deadline_ns);
    if (now < at && (at < fs->timer_ns || fs->timer_ns <= now))
        board_timer_set(fs->timer, fs->timer_ns = at);
    return now >= at;
}

static void on_timer(void *device)
{
    uv_async_send(&((struct fs *)device)->wake);
}

static void on_wake(uv_async_t *wake)
{
    struct fs *fs = wake->data;
    fs->on_news(fs->context);
}

/* A build makes small requests one after another, and waking two threads for each would cost many
 * times the work. So the vCPU serves those itself, and leaves the rest to the thread. */
static void fs_notify(void *device, unsigned queue)
{
    struct fs *fs = device;
    enum outcome outcome = REQUEST_SERVED;
    bool has_alert = false;
    if (uv_mutex_trylock(&fs->serving) == 0) {
        for (unsigned i = 0; i < BRIEF_REQUESTS_AT_ONCE && outcome == REQUEST_SERVED; i++)
            outcome = request_serve(fs, queue, true);
        has_alert = alert_take(fs);
        uv_mutex_unlock(&fs->serving);
    }
    if (outcome != QUEUE_EMPTY || has_alert)
        host_event_signal(fs->work);
}

static void fs_config_read(void *device, void *bytes)
{
    const struct fs *fs = device;
    struct fs_config config = {.request_queues = fs->request_queues};
    snprintf(config.tag, sizeof config.tag, "%s", fs->tag);
    memcpy(bytes, &config, sizeof config);
}

static void fs_reset(void *device)
{
    struct fs *fs = device;
    server_lock(fs);
    fs_server_reset(fs->server);
    fs->parked_count = 0;
    uv_mutex_unlock(&fs->serving);
}

static void fs_pause(void *device)
{
    struct fs *fs = device;
    server_lock(fs);
    fs->is_running = false;
    for (unsigned i = 0; i < fs->parked_count; i++) {
        struct virtio_queue *queue = virtio_queue(fs->virtio, fs->parked[i].queue);
        virtio_queue_lock(queue);
        virtio_queue_postpone(queue, fs->parked[i].head);
        virtio_queue_unlock(queue);
    }
    fs->parked_count = 0;
    uv_mutex_unlock(&fs->serving);
}

static void fs_resume(void *device)
{
    struct fs *fs = device;
    server_lock(fs);
    fs->is_running = fs->has_chores = true;
    uv_mutex_unlock(&fs->serving);
    host_event_signal(fs->work);
}

static void fs_state(void *device, struct state *state)
{
    struct fs *fs = device;
    server_lock(fs);
    fs_server_state(fs->server, state);
    news_update(fs);
    uv_mutex_unlock(&fs->serving);
}

static void fs_free(uv_handle_t *wake)
{
    free(wake->data);
}

static void fs_destroy(void *device)
{
    struct fs *fs = device;
    fs->stopping = true;
    if (fs->has_thread) {
        host_event_signal(fs->work);
        uv_thread_join(&fs->thread);
    }
    host_event_destroy(fs->work);
    if (fs->server)
        fs_server_destroy(fs->server);
    virtio_chain_free(&fs->chain);
    uv_mutex_destroy(&fs->serving);
    uv_mutex_destroy(&fs->news_lock);
    uv_close((uv_handle_t *)&fs->wake, fs_free);
}

static const struct virtio_type fs_type = {
    .name = "virtio-fs",
    .id = 26,
    .pci_class = 0x018000,
    .queue_size = VIRTIO_QUEUE_SIZE_MAX,
    .config_size = sizeof(struct fs_config),
    .is_notified_by_vcpu = true,
    .notify = fs_notify,
    .config_read = fs_config_read,
    .reset = fs_reset,
    .pause = fs_pause,
    .resume = fs_resume,
    .state = fs_state,
    .destroy = fs_destroy,
};

struct device *virtio_fs_create(struct board *board, struct pci_bus *bus, unsigned slot,
                                unsigned cpu_count, const char *tag, fs_news_handler *on_news,
                                void *context, struct error *error)
{
    struct fs *fs = calloc(1, sizeof *fs);
    if (!fs || uv_async_init(board_loop(board), &fs->wake, on_wake)) {
        free(fs);
        error_set(error, ERR_OUT_OF_MEMORY, "no memory for virtio-fs");
        return NULL;
    }
    uv_mutex_init(&fs->serving);
    uv_mutex_init(&fs->news_lock);
    fs->wake.data = fs;
    fs->board = board;
    fs->tag = tag;
    fs->request_queues = (unsigned)min_u64(cpu_count, REQUEST_QUEUES_MAX);
    fs->on_news = on_news;
    fs->context = context;
    fs->timer = board_timer_create(board, on_timer, fs);
    fs->server = fs_server_create(board);
    fs->work = host_event_create();
    fs->has_thread =
        fs->timer && fs->server && fs->work && !uv_thread_create(&fs->thread, fs_run, fs);
    if (!fs->has_thread)
        error_set(error, ERR_OUT_OF_RESOURCES, "the host is out of resources for shared folders");
    struct virtio_type type = fs_type;
    type.queue_count = 1 + fs->request_queues;
    if (!fs->has_thread || !(fs->virtio = virtio_create(board, bus, slot, &type, fs, error))) {
        fs_destroy(fs);
        return NULL;
    }
    return virtio_device(fs->virtio);
}
