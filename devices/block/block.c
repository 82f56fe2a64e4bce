#include <stdio.h>
#include <stdlib.h>

#include "devices/block/disk.h"

static void run_loop(void *loop)
{
    uv_run(loop, UV_RUN_DEFAULT);
}

static int start_thread(struct block *block, bool use_ring)
{
    int status = uv_loop_init(&block->loop);
    if (status != 0)
        return status;
    block->wake.data = block;
    status = uv_async_init(&block->loop, &block->wake, block_start_waiting);
    if (status == 0) {
        block->ring = use_ring ? host_ring_create(&block->loop, block_ring_finished, block) : NULL;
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
    block_image_close(block->image);
    uv_cond_destroy(&block->idle);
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
    uv_mutex_init(&block->lock);
    uv_cond_init(&block->idle);
    if (image->description.size == 0) {
        error_set(error, "unsupported_image", "%s is empty; give it a size", block->serial);
    } else {
        int status = start_thread(block, !config->thread_pool);
        if (status == 0)
            return block;
        error_set(error, "host_failure", "no thread for %s: %s", block->serial,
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
    while (block->in_flight)
        uv_cond_wait(&block->idle, &block->lock);
    uv_mutex_unlock(&block->lock);
}

bool block_sync(struct block *block, struct error *error)
{
    struct block_image *image = block->image;
    block_drain(block);
    return !image->writable || image->driver->flush(image, error) ||
           error_prefix(error, "%s", block->serial);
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
