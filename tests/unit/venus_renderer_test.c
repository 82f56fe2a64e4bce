/* Rings, blobs, fences and limits, on lavapipe. */
#include "tests/unit/support/venus_guest.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "devices/bytes.h"
#include "devices/gpu/heaps.h"

static struct gpu_fence fence_await(struct gpu_renderer *renderer)
{
    struct gpu_fence fence;
    for (unsigned waited = 0; !gpu_fence_take(renderer, &fence); waited++, uv_sleep(1))
        assert_true(waited < 120000);
    return fence;
}

static void jobs_run_as_the_ring_wraps_and_sleeps(void **state)
{
    struct venus_guest *guest = *state;
    for (unsigned round = 1; round <= 40; round++) {
        while (round % 10 == 0 && !(venus_guest_ring(guest)[RING_STATUS] & GPU_RING_IDLE))
            uv_sleep(1);
        venus_scene_record(guest, round);
        venus_scene_run(guest);
    }
    assert_true(guest->tail > 2 * RING_SIZE);
    for (unsigned i = 0; i < SCENE_WORDS; i++)
        assert_int_equal(venus_scene_words(guest)[i], 40 * 41 / 2);
}

static void descriptor_write(struct venus_guest *guest, uint64_t range)
{
    POST(guest, update_descriptor_sets, ID(DEVICE), 1,
         INFO(WriteDescriptorSet, .dstSet = ID(SET), .descriptorCount = 1,
              .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER_DYNAMIC,
              .pBufferInfo = INFO(DescriptorBufferInfo, ID(BUFFER), 0, range)),
         0, NULL);
}

static void a_shader_cannot_write_past_its_descriptor(void **state)
{
    struct venus_guest *guest = *state;
    descriptor_write(guest, 256);
    venus_scene_record(guest, 1);
    venus_scene_run(guest);
    for (unsigned i = 0; i < SCENE_WORDS; i++)
        assert_int_equal(venus_scene_words(guest)[i], i < 64);
}

static void memory_starts_as_zeros_also_where_only_the_gpu_fills_it(void **state)
{
    struct venus_guest *guest = *state;
    for (unsigned round = 0; round < 8; round++) {
        struct gpu_blob blob;
        guest->renderer->adapter.memory.memoryTypes[0].propertyFlags ^=
            VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
        assert_int_equal(CALL(guest, allocate_memory, 0, ID(DEVICE),
                              INFO(MemoryAllocateInfo, .allocationSize = 5000), NULL, ID(SPARE)),
                         VK_SUCCESS);
        assert_int_equal(gpu_blob_create(guest->renderer, 1, 5, SPARE, 8193), GPU_BLOB_INVALID);
        assert_int_equal(gpu_blob_create(guest->renderer, 1, 5, SPARE, 5000), GPU_BLOB_MADE);
        assert_true(gpu_blob_find(guest->renderer, 5, &blob));
        assert_int_equal(blob.cache, round % 2 ? GPU_CACHED : GPU_WRITE_COMBINED);
        assert_memory_equal(blob.bytes, (uint8_t[8192]){0}, 8192);
        assert_true(TRY(guest, free_memory, ID(DEVICE), ID(SPARE), NULL));
        memset(blob.bytes, 0xff, blob.size); /* the blob keeps it */
        gpu_blob_destroy(guest->renderer, 5);
    }
}

static void the_memory_limit_gives_errors_whether_or_not_the_guest_listens(void **state)
{
    struct venus_guest *guest = *state;
    VkMemoryAllocateInfo all = {.allocationSize = SCENE_MEMORY_LIMIT};
    assert_int_equal(CALL(guest, allocate_memory, 0, ID(DEVICE), &all, NULL, ID(SPARE)),
                     VK_ERROR_OUT_OF_DEVICE_MEMORY);
    assert_true(TRY(guest, allocate_memory, 0, ID(DEVICE), &all, NULL, ID(SPARE)));
    assert_int_equal(gpu_blob_create(guest->renderer, 1, 5, SPARE, 4096), GPU_BLOB_NO_MEMORY);
    POST(guest, free_memory, ID(DEVICE), ID(SPARE), NULL);
    all.allocationSize -= gpu_renderer_usage(guest->renderer).memory;
    assert_int_equal(CALL(guest, allocate_memory, 0, ID(DEVICE), &all, NULL, ID(SPARE)),
                     VK_SUCCESS);
    assert_int_equal(gpu_blob_create(guest->renderer, 1, 5, 0, GPU_OVERHEAD_LIMIT),
                     GPU_BLOB_NO_MEMORY);
    assert_int_equal(gpu_blob_create(guest->renderer, 1, 5, 0, UINT64_MAX), GPU_BLOB_NO_MEMORY);
}

static VkResult allocate(struct venus_guest *guest, uint64_t id, uint64_t size)
{
    return CALL(guest, allocate_memory, 0, ID(DEVICE), INFO(MemoryAllocateInfo, 0, NULL, size, 0),
                NULL, ID(id));
}

static void by_default_each_heap_is_limited_to_its_own_size(void **state)
{
    struct venus_guest *guest = *state;
    struct gpu_renderer *renderer = guest->renderer;
    struct gpu_context *context = gpu_table_find(&renderer->contexts, guest->context);
    VkPhysicalDeviceMemoryProperties *memory = &renderer->adapter.memory;
    enum { CARD = 8 << 20, HOST = 16 << 20 };
    uint64_t scene = gpu_renderer_usage(renderer).memory;
    memory->memoryHeapCount = 2;
    memory->memoryHeaps[0].size = CARD;
    memory->memoryHeaps[1].size = HOST;
    renderer->memory.limit = gpu_heaps_total(&renderer->adapter);
    assert_int_equal(allocate(guest, SPARE, CARD), VK_ERROR_OUT_OF_DEVICE_MEMORY);
    assert_int_equal(allocate(guest, SPARE, CARD - scene), VK_SUCCESS);

    /* Lavapipe has one type of memory, so that now stands for the host's. */
    memory->memoryTypes[0].heapIndex = 1;
    assert_int_equal(allocate(guest, SPARE + 1, HOST / 2), VK_SUCCESS);
    VkPhysicalDeviceMemoryBudgetPropertiesEXT budget = gpu_heaps_budget(context);
    assert_int_equal(budget.heapUsage[0], CARD);
    assert_int_equal(budget.heapUsage[1], HOST / 2);
    assert_int_equal(allocate(guest, SPARE + 2, HOST / 2), VK_SUCCESS);
    assert_int_equal(allocate(guest, SPARE + 3, 1), VK_ERROR_OUT_OF_DEVICE_MEMORY);
}

/* In one piece, as Mesa sends it. */
static void job_repeat(struct venus_guest *guest, uint32_t addend)
{
    struct wire_bytes *job = &guest->command;
    WIRE_REQUEST(job, begin_command_buffer, 0, ID(COMMANDS), INFO(CommandBufferBeginInfo, 0));
    WIRE_REQUEST(job, cmd_bind_pipeline, ID(COMMANDS), VK_PIPELINE_BIND_POINT_COMPUTE,
                 ID(PIPELINE));
    WIRE_REQUEST(job, cmd_bind_descriptor_sets, ID(COMMANDS), VK_PIPELINE_BIND_POINT_COMPUTE,
                 ID(LAYOUT), 0, 1, (VkDescriptorSet[]){ID(SET)}, 1, &(uint32_t){0});
    WIRE_REQUEST(job, cmd_push_constants, ID(COMMANDS), ID(LAYOUT), 0, 0, 4, &addend);
    WIRE_REQUEST(job, cmd_dispatch, ID(COMMANDS), SCENE_WORDS, 1, 1);
    assert_true(TRY(guest, end_command_buffer, 0, ID(COMMANDS)));
    venus_scene_run(guest);
}

static void a_recording_is_reused_only_while_it_and_its_descriptors_are_the_same(void **state)
{
    struct venus_guest *guest = *state;
    job_repeat(guest, 1);
    job_repeat(guest, 1);
    descriptor_write(guest, VK_WHOLE_SIZE);
    job_repeat(guest, 1);
    assert_int_equal(guest->renderer->repeated_recordings, 2);
    job_repeat(guest, 10);
    descriptor_write(guest, 256);
    job_repeat(guest, 10);
    assert_int_equal(guest->renderer->repeated_recordings, 2);
    for (unsigned i = 0; i < SCENE_WORDS; i++)
        assert_int_equal(venus_scene_words(guest)[i], i < 64 ? 23 : 13);

    POST(guest, reset_command_buffer, 0, ID(COMMANDS), 0);
    assert_false(TRY(guest, queue_submit, 0, ID(QUEUE), 1,
                     INFO(SubmitInfo, .commandBufferCount = 1,
                          .pCommandBuffers = (VkCommandBuffer[]){ID(COMMANDS)}),
                     NULL));
}

static void an_allocation_waits_for_the_blob_of_freed_memory(void **state)
{
    struct venus_guest *guest = *state;
    VkMemoryAllocateInfo all = {.allocationSize = SCENE_MEMORY_LIMIT -
                                                  gpu_renderer_usage(guest->renderer).memory};
    assert_true(TRY(guest, allocate_memory, 0, ID(DEVICE), &all, NULL, ID(SPARE)));
    assert_int_equal(gpu_blob_create(guest->renderer, 1, 5, SPARE, 4096), GPU_BLOB_MADE);
    assert_true(TRY(guest, free_memory, ID(DEVICE), ID(SPARE), NULL));
    POST(guest, allocate_memory, 0, ID(DEVICE), &all, NULL, ID(SPARE));
    uv_sleep(50); /* for the ring to get there first */
    gpu_blob_destroy(guest->renderer, 5);
    assert_true(venus_guest_wait(guest));
    assert_int_equal(gpu_blob_create(guest->renderer, 1, 5, SPARE, 4096), GPU_BLOB_MADE);
    gpu_blob_destroy(guest->renderer, 5);
}

static void a_stale_descriptor_keeps_no_memory(void **state)
{
    struct venus_guest *guest = *state;
    assert_true(TRY(guest, free_memory, ID(DEVICE), ID(IMAGE_MEMORY), NULL));
    assert_int_equal(gpu_renderer_usage(guest->renderer).memory, SCENE_BYTES);
}

static void a_destroyed_object_counts_while_a_recording_keeps_it(void **state)
{
    enum { MANY = 1 << 20 };
    struct venus_guest *guest = *state;
    assert_true(TRY(guest, begin_command_buffer, 0, ID(COMMANDS), INFO(CommandBufferBeginInfo, 0)));
    uint64_t before = guest->renderer->overhead.used;
    POST(guest, create_query_pool, 0, ID(DEVICE),
         INFO(QueryPoolCreateInfo, .queryType = VK_QUERY_TYPE_TIMESTAMP, .queryCount = MANY), NULL,
         ID(SPARE));
    POST(guest, cmd_reset_query_pool, ID(COMMANDS), ID(SPARE), 0, 1);
    assert_true(TRY(guest, destroy_query_pool, ID(DEVICE), ID(SPARE), NULL));
    assert_true(guest->renderer->overhead.used >= before + MANY);
    assert_true(TRY(guest, reset_command_buffer, 0, ID(COMMANDS), 0));
    assert_true(guest->renderer->overhead.used <= before);
}

static void a_command_that_fails_as_its_ring_stops_kills_the_context(void **state)
{
    struct venus_guest *guest = *state;
    struct gpu_renderer *renderer = guest->renderer;
    struct gpu_context *context = gpu_table_find(&renderer->contexts, guest->context);
    uint64_t before = renderer->overhead.used;
    /* It makes its object, waits for the renderer's lock, and finds no room for its reply. */
    uv_mutex_lock(&context->work);
    WIRE_REQUEST(&guest->command, create_event, 0, ID(DEVICE), INFO(EventCreateInfo, 0), NULL,
                 ID(SPARE));
    venus_guest_post(guest, true);
    uv_mutex_lock(&renderer->lock);
    uv_mutex_unlock(&context->work);
    while (renderer->overhead.used == before)
        uv_sleep(1);
    gpu_ring_stop(context->rings);
    uv_mutex_unlock(&renderer->lock);
    while (renderer->rings)
        uv_sleep(1);
    assert_true(context->dead);
}

static void a_bad_stream_kills_only_its_context(void **state)
{
    struct venus_guest *guest = *state, other;
    const VkCommandStreamDescriptionMESA outside[] = {
        {20, 16380, 8}, {10, 0, 8}, {20, SIZE_MAX, 8}};
    for (unsigned fault = 0; fault < 8; fault++) {
        venus_guest_open(&other, guest->renderer, 2);
        if (fault < 3) {
            POST(&other, execute_command_streams, .streamCount = 1, .pStreams = &outside[fault]);
        } else if (fault == 3) { /* a reply, and nowhere to put it */
            WIRE_REQUEST(&other.command, enumerate_instance_version, 0, &(uint32_t){0});
            venus_guest_post(&other, true);
        } else if (fault == 4) {
            venus_guest_ring(&other)[RING_TAIL] = other.tail = RING_SIZE + 4;
            SUBMIT(&other, notify_ring, RING_ID, 0, 0);
        } else if (fault == 5) {
            assert_false(SUBMIT(&other, wait_ring_seqno, RING_ID, 4));
        } else if (fault == 6) {
            assert_false(SUBMIT(&other, enumerate_instance_version, 0, &(uint32_t){0}));
        } else {
            assert_false(SUBMIT(&other, create_ring, 5,
                                INFO(RingCreateInfoMESA, .resourceId = 20, .size = 4096,
                                     .bufferOffset = 64, .bufferSize = 4096)));
        }
        assert_false(venus_guest_wait(&other));
        assert_int_equal(gpu_blob_create(guest->renderer, 2, 5, 0, 4096), GPU_BLOB_INVALID);
        assert_true(gpu_fence_create(guest->renderer, &(struct gpu_fence){2, 1, fault}));
        assert_int_equal(fence_await(guest->renderer).id, fault);
        venus_guest_close(&other);
    }
    venus_scene_record(guest, 3);
    venus_scene_run(guest);
    assert_int_equal(venus_scene_words(guest)[0], 3);
}

static void the_virtqueue_and_the_ring_wait_for_each_other(void **state)
{
    struct venus_guest *guest = *state;
    struct gpu_renderer *renderer = guest->renderer;
    gpu_renderer_pause(renderer);
    POST(guest, allocate_memory, 0, ID(DEVICE), INFO(MemoryAllocateInfo, .allocationSize = 1), NULL,
         ID(SPARE));
    assert_true(SUBMIT(guest, wait_ring_seqno, RING_ID, guest->tail));
    POST(guest, wait_virtqueue_seqno, 1);
    assert_true(SUBMIT(guest, submit_virtqueue_seqno, RING_ID, 1));
    for (uint32_t i = 0; i < 4; i++)
        assert_true(gpu_fence_create(renderer, &(struct gpu_fence){1, i % 2, i}));
    assert_false(gpu_fence_create(renderer, &(struct gpu_fence){1, GPU_TIMELINES, 9}));
    assert_false(gpu_fence_take(renderer, &(struct gpu_fence){0}));
    assert_int_equal(gpu_blob_create(renderer, 1, 5, SPARE, 1), GPU_BLOB_LATER);
    gpu_renderer_resume(renderer);
    for (uint32_t i = 0; i < 4; i++)
        assert_int_equal(fence_await(renderer).id, i);
    assert_int_equal(gpu_blob_create(renderer, 1, 5, SPARE, 1), GPU_BLOB_MADE);
    assert_true(venus_guest_wait(guest));
    gpu_blob_destroy(renderer, 5);

    assert_true(SUBMIT(guest, destroy_ring, RING_ID));
    assert_true(gpu_fence_create(renderer, &(struct gpu_fence){1, 0, 9}));
    assert_int_equal(fence_await(renderer).id, 9);
    assert_int_equal(renderer->rings, 0);
}

static void a_ring_that_waits_for_ever_shows_life_and_can_be_ended(void **state)
{
    struct venus_guest *guest = *state;
    POST(guest, wait_for_fences, 0, ID(DEVICE), 1, (VkFence[]){ID(FENCE)}, true, UINT64_MAX);
    venus_guest_ring(guest)[RING_STATUS] &= ~GPU_RING_ALIVE;
    while (!(venus_guest_ring(guest)[RING_STATUS] & GPU_RING_ALIVE))
        uv_sleep(1);
    assert_int_not_equal(*venus_guest_ring(guest), guest->tail);
}

static VkResult lost(VkDevice device, const VkSemaphoreWaitInfo *info, uint64_t timeout)
{
    (void)device, (void)info, (void)timeout;
    return VK_ERROR_DEVICE_LOST;
}

static VkResult swallow(VkQueue queue, uint32_t count, const VkSubmitInfo *work, VkFence fence)
{
    (void)queue, (void)count, (void)work, (void)fence;
    return VK_SUCCESS;
}

static void a_lost_device_is_noticed_though_the_guest_only_polls_memory(void **state)
{
    struct venus_guest *guest = *state;
    venus_scene_record(guest, 1);
    venus_scene_run(guest);
    guest->renderer->adapter.vk.QueueSubmit = swallow;
    guest->renderer->adapter.vk.WaitSemaphores = lost;
    POST(guest, queue_submit, 0, ID(QUEUE), 1, INFO(SubmitInfo, 0), NULL);
    guest->tail++;
    assert_false(venus_guest_wait(guest));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        VENUS_TEST(jobs_run_as_the_ring_wraps_and_sleeps),
        VENUS_TEST(a_shader_cannot_write_past_its_descriptor),
        VENUS_TEST(memory_starts_as_zeros_also_where_only_the_gpu_fills_it),
        VENUS_TEST(the_memory_limit_gives_errors_whether_or_not_the_guest_listens),
        VENUS_TEST(by_default_each_heap_is_limited_to_its_own_size),
        VENUS_TEST(a_recording_is_reused_only_while_it_and_its_descriptors_are_the_same),
        VENUS_TEST(an_allocation_waits_for_the_blob_of_freed_memory),
        VENUS_TEST(a_stale_descriptor_keeps_no_memory),
        VENUS_TEST(a_destroyed_object_counts_while_a_recording_keeps_it),
        VENUS_TEST(a_command_that_fails_as_its_ring_stops_kills_the_context),
        VENUS_TEST(a_bad_stream_kills_only_its_context),
        VENUS_TEST(the_virtqueue_and_the_ring_wait_for_each_other),
        VENUS_TEST(a_ring_that_waits_for_ever_shows_life_and_can_be_ended),
        VENUS_TEST(a_lost_device_is_noticed_though_the_guest_only_polls_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
