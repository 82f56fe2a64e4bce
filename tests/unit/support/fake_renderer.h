/* devices/gpu/renderer.h without Vulkan, for one test program to include in place of the real one.
 * Blobs and fences wait until the test lets them go. */
#pragma once

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "devices/gpu/renderer.h"
#include "host/pages.h"
#include "tests/unit/support/virtio_driver.h"

enum { FAKE_IDS = 16, FAKE_SLOW_BLOB = 7, FAKE_SHARED_BLOB = 8, FAKE_BLOB_LIMIT = 1 << 20 };

struct gpu_renderer {
    struct gpu_renderer_setup setup;
    bool contexts[FAKE_IDS];
    struct gpu_blob blobs[FAKE_IDS];
    struct gpu_fence fences[FAKE_IDS];
    uint32_t fence_count;
    atomic_bool is_released;
    char submitted[64]; /* the first byte of each submission */
};

static struct gpu_renderer *newest_renderer;
static struct board *renderer_board;

static void renderer_release(void)
{
    newest_renderer->is_released = true;
    newest_renderer->setup.wake(newest_renderer->setup.device);
}

struct gpu_renderer *gpu_renderer_create(const struct gpu_renderer_setup *setup,
                                         struct error *error)
{
    (void)error;
    newest_renderer = calloc(1, sizeof *newest_renderer);
    newest_renderer->setup = *setup;
    return newest_renderer;
}

void gpu_renderer_destroy(struct gpu_renderer *renderer)
{
    free(renderer);
}

const struct gpu_card *gpu_renderer_card(const struct gpu_renderer *renderer)
{
    (void)renderer;
    return NULL;
}

void gpu_renderer_capset(const struct gpu_renderer *renderer, uint8_t capset[GPU_CAPSET_SIZE])
{
    (void)renderer;
    memset(capset, 'c', GPU_CAPSET_SIZE);
}

struct gpu_usage gpu_renderer_usage(struct gpu_renderer *renderer)
{
    struct gpu_usage usage = {0};
    for (unsigned i = 0; i < FAKE_IDS; i++) {
        usage.contexts += renderer->contexts[i];
        usage.memory += renderer->blobs[i].size;
    }
    return usage;
}

void gpu_renderer_pause(struct gpu_renderer *renderer)
{
    (void)renderer;
}

void gpu_renderer_resume(struct gpu_renderer *renderer)
{
    (void)renderer;
}

void gpu_renderer_state(struct gpu_renderer *renderer, struct state *state)
{
    state_u32(state, 1, &renderer->fence_count);
    state_bytes(state, 2, renderer->fences, sizeof renderer->fences);
    if (!state_check(state, renderer->fence_count <= FAKE_IDS, "fences"))
        renderer->fence_count = 0;
    for (unsigned i = 0; i < FAKE_IDS && state_enter(state, 3, i); i++) {
        uint64_t size = renderer->blobs[i].size;
        state_bool(state, 1, &renderer->contexts[i]);
        state_u64(state, 2, &size);
        if (state_loading(state) && size && size <= FAKE_BLOB_LIMIT)
            renderer->blobs[i] = (struct gpu_blob){
                .bytes = host_pages_allocate(size), .size = size, .cache = GPU_CACHED};
        state_leave(state);
    }
}

static bool context_exists(const struct gpu_renderer *renderer, uint32_t context)
{
    return context < FAKE_IDS && renderer->contexts[context];
}

bool gpu_context_create(struct gpu_renderer *renderer, uint32_t context, const char *name,
                        size_t name_size)
{
    assert_true(name && name_size <= 64);
    return context && context < FAKE_IDS && !renderer->contexts[context] &&
           (renderer->contexts[context] = true);
}

bool gpu_context_destroy(struct gpu_renderer *renderer, uint32_t context)
{
    return context_exists(renderer, context) && !(renderer->contexts[context] = false);
}

bool gpu_context_submit(struct gpu_renderer *renderer, uint32_t context, const void *commands,
                        size_t size)
{
    size_t count = strlen(renderer->submitted);
    if (context_exists(renderer, context) && size && count + 1 < sizeof renderer->submitted)
        renderer->submitted[count] = *(const char *)commands;
    return context_exists(renderer, context);
}

bool gpu_fence_create(struct gpu_renderer *renderer, const struct gpu_fence *fence)
{
    if (!context_exists(renderer, fence->context) || renderer->fence_count == FAKE_IDS)
        return false;
    renderer->fences[renderer->fence_count++] = *fence;
    return true;
}

bool gpu_fence_take(struct gpu_renderer *renderer, struct gpu_fence *fence)
{
    if (!renderer->is_released || !renderer->fence_count)
        return false;
    *fence = renderer->fences[0];
    memmove(renderer->fences, renderer->fences + 1, --renderer->fence_count * sizeof *fence);
    return true;
}

enum gpu_blob_result gpu_blob_create(struct gpu_renderer *renderer, uint32_t context,
                                     uint32_t resource, uint64_t blob_id, uint64_t size)
{
    if (!context_exists(renderer, context) || resource >= FAKE_IDS || !size || size % 4096)
        return GPU_BLOB_INVALID;
    assert_null(renderer->blobs[resource].bytes);
    if (blob_id == FAKE_SLOW_BLOB && !renderer->is_released)
        return GPU_BLOB_LATER;
    if (size > FAKE_BLOB_LIMIT)
        return GPU_BLOB_NO_MEMORY;
    bool is_shared = blob_id == FAKE_SHARED_BLOB;
    renderer->blobs[resource] =
        (struct gpu_blob){is_shared ? NULL : host_pages_allocate(size), size,
                          blob_id ? GPU_WRITE_COMBINED : GPU_CACHED, is_shared};
    return GPU_BLOB_MADE;
}

bool gpu_blob_find(struct gpu_renderer *renderer, uint32_t resource, struct gpu_blob *blob)
{
    *blob = resource < FAKE_IDS ? renderer->blobs[resource] : (struct gpu_blob){0};
    return blob->size;
}

void gpu_blob_unshare(struct gpu_renderer *renderer, uint32_t resource)
{
    struct gpu_blob *blob = &renderer->blobs[resource];
    if (blob->is_shared)
        blob->bytes = memset(host_pages_allocate(blob->size), 's', blob->size);
    blob->is_shared = false;
}

void gpu_renderer_lend(struct gpu_renderer *renderer, struct gpu_shares *shares)
{
    (void)renderer;
    shares->count = 0;
}

void gpu_blob_destroy(struct gpu_renderer *renderer, uint32_t resource)
{
    if (resource >= FAKE_IDS || !renderer->blobs[resource].size)
        return;
    assert_true(!renderer_board || fake_board_is_settled(renderer_board));
    if (renderer->blobs[resource].bytes)
        host_pages_free(renderer->blobs[resource].bytes, renderer->blobs[resource].size);
    renderer->blobs[resource] = (struct gpu_blob){0};
}
