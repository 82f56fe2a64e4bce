/* A request takes the first of three ways that can serve it: at once on the caller's thread, if
 * it needs no drive; the ring, if it is one plain transfer; or libuv's pool, which can do all. */
#include <stdio.h>
#include <string.h>

#include "devices/block/disk.h"
#include "host/event.h"

enum { LISTED_MAX = 64, LOGGED_FAILURES_MAX = 100 };
enum { LARGE_READ = 64 << 10, BACKLOG_MAX = 16 };
enum { TRIAL_INTERVAL = 512, TRIAL_LENGTH = 3, HAND_OVERS_EARNED = 64 };
enum { POLLING_DEPTH = 8, POLLING_NS = 100000 };

static struct block_data data_of(const struct block_request *request)
{
    return (struct block_data){request->buffers, 0, request->range.size};
}

static bool read_cached(const struct block_extent *extent, struct block_data data)
{
    for (uint64_t location = extent->location; data.size;) {
        uv_buf_t buffers[LISTED_MAX];
        unsigned count = LISTED_MAX;
        uint64_t size = block_data_list(data, buffers, &count);
        if (host_disk_read_cached(extent->image->file->descriptor, buffers, count, location) !=
            (int64_t)size)
            return false;
        block_data_take(&data, size);
        location += size;
    }
    return true;
}

static bool read_at_once(struct block *block, const struct block_request *request)
{
    struct block_data data = data_of(request);
    struct block_extent extent;
    for (uint64_t offset = request->range.offset; data.size; offset += extent.size) {
        block_image_map(block->image, offset, data.size, &extent, NULL);
        struct block_data piece = block_data_take(&data, extent.size);
        if (extent.kind == BLOCK_ZEROS)
            block_data_scatter(piece, NULL);
        else if (extent.kind != BLOCK_PLAIN || !block->host_cache || !read_cached(&extent, piece))
            return false;
    }
    return true;
}

/* Copying a large read from the cache takes as long as a guest's own work on it, so the two are
 * best done side by side. That pays only while the guest sends more without waiting, which shows
 * only when a read is handed over: so now and then one is, as a trial. */
static bool should_hand_over(struct block *block, const struct block_request *request)
{
    uv_thread_t self = uv_thread_self();
    if (!block->host_cache || !block->ring || request->range.size < LARGE_READ ||
        uv_thread_equal(&self, &block->thread))
        return false;
    uv_mutex_lock(&block->lock);
    unsigned backlog = block->in_flight[0] + block->in_flight[1];
    if (backlog > 1)
        block->hand_overs_left = HAND_OVERS_EARNED;
    else if (++block->large_reads % TRIAL_INTERVAL == 0)
        block->hand_overs_left += TRIAL_LENGTH;
    bool hand_over = block->hand_overs_left && backlog < BACKLOG_MAX;
    block->hand_overs_left -= hand_over;
    uv_mutex_unlock(&block->lock);
    return hand_over;
}

bool block_submit(struct block *block, struct block_request *request)
{
    request->status = BLOCK_DONE;
    if (request->operation == BLOCK_READ && !should_hand_over(block, request) &&
        read_at_once(block, request))
        return true;
    request->block = block;
    request->next = NULL;
    uv_mutex_lock(&block->lock);
    bool first = !block->waiting;
    *block->waiting_end = request;
    block->waiting_end = &request->next;
    request->era = block->era;
    block->in_flight[block->era]++;
    uv_mutex_unlock(&block->lock);
    if (first)
        uv_async_send(&block->wake);
    return false;
}

/* Hands requests back, each owner's in one list, so that a queue is interrupted once for all. */
static void finish(struct block *block, struct block_request *list)
{
    unsigned counts[2] = {0};
    while (list) {
        struct block_request *first = list, *last = list;
        list = first->next;
        counts[first->era]++;
        for (struct block_request **link = &list, *request; (request = *link);) {
            if (request->owner == first->owner) {
                *link = request->next;
                last = last->next = request;
                counts[request->era]++;
            } else {
                link = &request->next;
            }
        }
        last->next = NULL;
        first->finished(first->owner, first);
    }
    uv_mutex_lock(&block->lock);
    for (unsigned era = 0; era < 2; era++)
        if (counts[era] && (block->in_flight[era] -= counts[era]) == 0)
            uv_cond_broadcast(&block->idle);
    uv_mutex_unlock(&block->lock);
}

static bool perform(struct block_image *image, const struct block_request *request,
                    struct error *error)
{
    const struct block_driver *driver = image->driver;
    struct block_range range = request->range;
    bool ok = true;
    switch (request->operation) {
    case BLOCK_READ: return block_image_read(image, range.offset, data_of(request), error);
    case BLOCK_FLUSH: return !image->writable || driver->flush(image, error);
    case BLOCK_WRITE: ok = driver->write(image, range.offset, data_of(request), error); break;
    case BLOCK_WRITE_ZEROS:
        ok = !range.size || driver->clear(image, range.offset, range.size, true, error);
        break;
    case BLOCK_DISCARD:
        for (unsigned i = 0; ok && i < request->discard_count; i++) {
            range = request->discards[i];
            ok = !range.size || driver->clear(image, range.offset, range.size, false, error);
        }
        break;
    }
    return ok && (!request->write_through || driver->flush(image, error));
}

static void work(uv_work_t *job)
{
    struct block_request *request = job->data;
    struct block *block = request->block;
    struct error error;
    if ((request->operation != BLOCK_FLUSH || block_sync_frozen(block, &error)) &&
        perform(block->image, request, &error))
        return;
    request->status = error.code != ERR_NO_SPACE ? BLOCK_FAILED : BLOCK_HOST_FULL;
    if (request->status == BLOCK_FAILED && block->failures < LOGGED_FAILURES_MAX) {
        block->failures++;
        fprintf(stderr, "%s: %s\n", block->serial, error.message);
    }
}

static void after_work(uv_work_t *job, int status)
{
    (void)status;
    struct block_request *request = job->data;
    request->next = NULL;
    finish(request->block, request);
}

static void start_in_pool(struct block *block, struct block_request *request)
{
    request->work.data = request;
    uv_queue_work(&block->loop, &request->work, work, after_work);
}

static bool start_in_ring(struct block *block, struct block_request *request)
{
    bool write = request->operation == BLOCK_WRITE;
    struct block_range range = request->range;
    struct block_extent extent;
    if (!block->ring || !range.size ||
        (write ? request->write_through : request->operation != BLOCK_READ))
        return false;
    block_image_map(block->image, range.offset, range.size, &extent, NULL);
    if (extent.kind != BLOCK_PLAIN || extent.size != range.size)
        return false;
    const struct block_file *file = extent.image->file;
    /* Where host blocks hold several sectors, writes need the file's lock. */
    if (write &&
        (extent.image != block->image || extent.shared ||
         file->alignment.offset > BLOCK_SECTOR_SIZE || extent.location + extent.size > file->size))
        return false;
    return file->descriptor >= 0 &&
           block_file_accepts(file, request->buffers, request->buffer_count, extent.location) &&
           host_ring_add(block->ring, write, file->descriptor, request->buffers,
                         request->buffer_count, extent.location, request);
}

static void on_poll(uv_idle_t *poller)
{
    struct block *block = poller->data;
    if (uv_hrtime() > block->polling_end)
        uv_idle_stop(poller);
    else
        host_thread_yield();
}

/* With a deep queue at the drive, the next request or result comes sooner than a sleeping thread
 * can wake. */
static void poll_if_deep(struct block *block)
{
    if (block->in_ring < POLLING_DEPTH || block->host_cache)
        return;
    block->polling_end = uv_hrtime() + POLLING_NS;
    uv_idle_start(&block->poller, on_poll);
}

void block_ring_finished(void *context, const struct host_ring_result *results, unsigned count)
{
    struct block *block = context;
    struct block_request *list = NULL;
    poll_if_deep(block);
    block->in_ring -= count;
    while (count--) {
        struct block_request *request = results[count].tag;
        if (results[count].status == (int64_t)request->range.size) {
            request->next = list;
            list = request;
        } else {
            start_in_pool(block, request); /* which knows about short transfers and errors */
        }
    }
    finish(block, list);
}

void block_start_waiting(uv_async_t *wake)
{
    struct block *block = wake->data;
    uv_mutex_lock(&block->lock);
    struct block_request *request = block->waiting;
    bool closing = block->closing;
    block->waiting = NULL;
    block->waiting_end = &block->waiting;
    uv_mutex_unlock(&block->lock);
    for (struct block_request *next; request; request = next) {
        next = request->next;
        if (start_in_ring(block, request))
            block->in_ring++;
        else
            start_in_pool(block, request);
    }
    if (block->ring)
        (closing ? host_ring_destroy : host_ring_submit)(block->ring);
    if (closing && block->bell)
        host_bell_destroy(block->bell);
    if (closing) {
        uv_close((uv_handle_t *)&block->poller, NULL);
        uv_close((uv_handle_t *)wake, NULL);
    }
}
