#include <stdio.h>
#include <stdlib.h>

#include "devices/block/disk.h"

static void run_loop(void *loop)
{
    uv_run(loop, UV_RUN_DEFAULT);
}

static void on_bell(void *context)
{
    struct block *block = context;
    uv_mutex_lock(&block->bell_lock);
    if (block->bell_handler)
        block->bell_handler(block->controller);
    uv_mutex_unlock(&block->bell_lock);
}

uv_file block_doorbell(const struct block *block)
{
    return block->bell ? host_bell_file(block->bell) : -1;
}

void block_on_doorbell(struct block *block, void (*handler)(void *controller), void *controller)
{
    uv_mutex_lock(&block->bell_lock);
    if (handler || block->controller == controller) {
        block->bell_handler = handler;
        block->controller = controller;
    }
    uv_mutex_unlock(&block->bell_lock);
}

static int start_thread(struct block *block, bool use_ring)
{
    int status = uv_loop_init(&block->loop);
    if (status != 0)
        return status;
    block->wake.data = block;
    status = uv_async_init(&block->loop, &block->wake, block_start_waiting);
    if (status == 0) {
        uv_idle_init(&block->loop, &block->poller);
        block->poller.data = block;
        block->ring = use_ring ? host_ring_create(&block->loop, block_ring_finished, block) : NULL;
        block->bell = host_bell_create(&block->loop, on_bell, block);
        status = uv_thread_create(&block->thread, run_loop, &block->loop);
        if (status == 0)
            return 0;
        block->closing = true;
        uv_async_send(&block->wake);
        run_loop(&block->loop);
    }
    uv_loop_close(&block->loop);
    return status;
}

static void release(struct block *block)
{
    block_image_close(block->next);
    block_image_close(block->image);
    uv_cond_destroy(&block->idle);
    uv_mutex_destroy(&block->bell_lock);
    uv_mutex_destroy(&block->lock);
    free(block);
}

struct block *block_open_image(struct block_image *image, const struct block_config *config,
                               struct error *error)
{
    struct block *block = calloc(1, sizeof *block);
    if (!block) {
        block_image_close(image);
        block_no_memory(error);
        return NULL;
    }
    block->image = image;
    block->host_cache = config->host_cache;
    block->cdrom = config->cdrom;
    block->waiting_end = &block->waiting;
    snprintf(block->serial, sizeof block->serial, "%s", config->serial);
    uv_mutex_init(&block->bell_lock);
    uv_mutex_init(&block->lock);
    uv_cond_init(&block->idle);
    if (image->description.size == 0) {
        error_set(error, ERR_UNSUPPORTED_IMAGE, "%s is empty; give it a size", block->serial);
    } else {
        int status = start_thread(block, !config->thread_pool);
        if (status == 0)
            return block;
        error_set(error, ERR_HOST_FAILURE, "no thread for %s: %s", block->serial,
                  uv_strerror(status));
    }
    release(block);
    return NULL;
}

struct block *block_open(const struct block_config *config, struct error *error)
{
    for (unsigned i = 0; i < config->layer_count; i++)
        host_disk_set_direct(config->layers[i].file, !config->host_cache);
    struct block_image *image = block_chain_open(config->layers, config->layer_count,
                                                 !config->read_only && !config->cdrom, error);
    if (!image) {
        error_prefix(error, "%s", config->serial);
        return NULL;
    }
    return block_open_image(image, config, error);
}

void block_close(struct block *block)
{
    if (!block)
        return;
    struct error error;
    if (!block_sync(block, &error))
        fprintf(stderr, "%s\n", error.message);
    uv_mutex_lock(&block->lock);
    block->closing = true;
    uv_async_send(&block->wake);
    uv_mutex_unlock(&block->lock);
    uv_thread_join(&block->thread);
    uv_loop_close(&block->loop);
    release(block);
}

void block_drain(struct block *block)
{
    uv_mutex_lock(&block->lock);
    while (block->in_flight[0] || block->in_flight[1])
        uv_cond_wait(&block->idle, &block->lock);
    uv_mutex_unlock(&block->lock);
}

bool block_is_idle(struct block *block)
{
    uv_mutex_lock(&block->lock);
    bool is_idle = !block->in_flight[0] && !block->in_flight[1];
    uv_mutex_unlock(&block->lock);
    return is_idle;
}

bool block_await_earlier(struct block *block)
{
    uv_mutex_lock(&block->lock);
    const unsigned *earlier = &block->in_flight[block->era];
    bool waits = *earlier > 0;
    block->era = !block->era;
    while (*earlier > 0)
        uv_cond_wait(&block->idle, &block->lock);
    uv_mutex_unlock(&block->lock);
    return waits;
}

bool block_sync_frozen(struct block *block, struct error *error)
{
    struct block_image *image = block->frozen;
    if (image && !image->driver->flush(image, error))
        return error_prefix(error, "%s", block->serial);
    /* A push waits for requests in flight, so this cannot forget a newer one. */
    block->frozen = NULL;
    return true;
}

bool block_sync(struct block *block, struct error *error)
{
    struct block_image *image = block->image;
    block_drain(block);
    return block_sync_frozen(block, error) &&
           (!image->writable || image->driver->flush(image, error) ||
            error_prefix(error, "%s", block->serial));
}

/* Opens what is to take the place of the disk's image, or to lie on it. */
static struct block_image *successor_open(struct block *block, const struct block_layer *layers,
                                          unsigned count, struct error *error)
{
    for (unsigned i = 0; i < count; i++)
        host_disk_set_direct(layers[i].file, !block->host_cache);
    struct block_image *image = block_chain_open(layers, count, block->image->writable, error);
    if (image && image->description.size == block_size(block))
        return image;
    if (image)
        error_set(error, ERR_INVALID_CONFIG, "a new layer has another size than the disk");
    block_image_close(image);
    error_prefix(error, "%s", block->serial);
    return NULL;
}

bool block_prepare_push(struct block *block, uv_file overlay, struct error *error)
{
    block_cancel_push(block);
    if (block_sync_frozen(block, error))
        block->next = successor_open(block, &(struct block_layer){overlay, BLOCK_QCOW2}, 1, error);
    return block->next;
}

void block_cancel_push(struct block *block)
{
    block_image_close(block->next);
    block->next = NULL;
}

void block_push(struct block *block)
{
    if (!block->next)
        return;
    block_drain(block);
    block->frozen = block->image->writable ? block->image : NULL;
    block->image->writable = false;
    block->next->below = block->image;
    block->image = block->next;
    block->next = NULL;
}

bool block_restack(struct block *block, const struct block_layer *layers, unsigned count,
                   struct error *error)
{
    struct block_image *image =
        block_sync(block, error) ? successor_open(block, layers, count, error) : NULL;
    if (!image)
        return false;
    block_image_close(block->image);
    block->image = image;
    return true;
}

uint64_t block_size(const struct block *block)
{
    return block->image->description.size;
}

bool block_holds(const struct block *block, uint64_t sector, uint64_t count)
{
    uint64_t sectors = block_size(block) / BLOCK_SECTOR_SIZE;
    return sector <= sectors && count <= sectors - sector;
}

bool block_is_read_only(const struct block *block)
{
    return !block->image->writable;
}

bool block_is_cdrom(const struct block *block)
{
    return block->cdrom;
}

const char *block_serial(const struct block *block)
{
    return block->serial;
}
