/* Saving a renderer and loading it into another, on lavapipe. */
#include "tests/unit/support/venus_guest.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "devices/bytes.h"
#include "devices/state_codec.h"

static void fields(void *renderer, struct state *state)
{
    gpu_renderer_state(renderer, state);
}

static uint8_t *save(struct gpu_renderer *renderer, size_t *size)
{
    struct error error;
    gpu_renderer_pause(renderer);
    uint8_t *bytes = state_save(fields, renderer, size, &error);
    if (!bytes)
        fail_msg("%s", error.message);
    return bytes;
}

/* The guest goes on with a new renderer, whose card has the same memory. */
static void migrate_to(struct venus_guest *guest, unsigned window_limits)
{
    struct gpu_renderer *next = venus_renderer(SCENE_MEMORY_LIMIT);
    next->adapter.window_limits = window_limits;
    next->adapter.imports = gpu_card_imports(next->adapter.card, window_limits);
    size_t size;
    uint8_t *bytes = save(guest->renderer, &size);
    next->adapter.memory = guest->renderer->adapter.memory;
    if (!state_load(fields, next, bytes, size, &guest->error))
        fail_msg("%s", guest->error.message);
    free(bytes);
    gpu_renderer_destroy(guest->renderer);
    gpu_renderer_resume(guest->renderer = next);
}

static void migrate(struct venus_guest *guest)
{
    migrate_to(guest, 0);
}

static void words_check(struct venus_guest *guest, uint32_t expected)
{
    for (unsigned i = 0; i < SCENE_WORDS; i++)
        assert_int_equal(venus_scene_words(guest)[i], expected);
}

static void a_recording_outlives_its_shader_and_layouts(void **state)
{
    struct venus_guest *guest = *state;
    venus_scene_record(guest, 5);
    POST(guest, destroy_shader_module, ID(DEVICE), ID(SHADER), NULL);
    POST(guest, destroy_pipeline_layout, ID(DEVICE), ID(LAYOUT), NULL);
    POST(guest, destroy_descriptor_set_layout, ID(DEVICE), ID(SET_LAYOUT), NULL);
    POST(guest, destroy_sampler, ID(DEVICE), ID(SAMPLER), NULL);
    for (unsigned round = 1; round <= 3; round++) {
        venus_scene_run(guest);
        migrate(guest);
        words_check(guest, 5 * round);
    }
    assert_false(TRY(guest, destroy_shader_module, ID(DEVICE), ID(SHADER), NULL));
}

static void commands_in_the_ring_and_on_the_gpu_run_exactly_once(void **state)
{
    struct venus_guest *guest = *state;
    VkSubmitInfo job = {.commandBufferCount = 1,
                        .pCommandBuffers = (VkCommandBuffer[]){ID(COMMANDS)}};
    for (unsigned round = 0; round < 6; round++) {
        if (round % 2)
            gpu_renderer_pause(guest->renderer);
        venus_scene_record(guest, 1);
        for (unsigned i = 0; i < 20; i++)
            POST(guest, queue_submit, 0, ID(QUEUE), 1, &job, NULL);
        SUBMIT(guest, wait_ring_seqno, RING_ID, guest->tail);
        assert_true(gpu_fence_create(guest->renderer, &(struct gpu_fence){1, 1, round}));
        uv_sleep(round);
        migrate(guest);
        struct gpu_fence fence;
        while (!gpu_fence_take(guest->renderer, &fence))
            uv_sleep(1);
        assert_int_equal(fence.id, round);
        words_check(guest, 20 * (round + 1));
    }
    venus_scene_begin(guest);
    assert_true(venus_guest_wait(guest));
    migrate(guest);
    POST(guest, cmd_push_constants, ID(COMMANDS), ID(LAYOUT), 0, 0, 4, &(uint32_t){7});
    POST(guest, cmd_dispatch, ID(COMMANDS), SCENE_WORDS, 1, 1);
    POST(guest, end_command_buffer, 0, ID(COMMANDS));
    venus_scene_run(guest);
    words_check(guest, 127);
}

static VkResult timeline_wait(struct venus_guest *guest, uint64_t value, uint64_t timeout)
{
    return CALL(guest, wait_semaphores, 0, ID(DEVICE),
                INFO(SemaphoreWaitInfo, 0, NULL, 0, 1, (VkSemaphore[]){ID(TIMELINE)}, &value),
                timeout);
}

static void work_that_waits_for_the_guest_is_saved_waiting(void **state)
{
    struct venus_guest *guest = *state;
    VkSemaphore timeline = ID(TIMELINE);
    VkTimelineSemaphoreSubmitInfo values = {
        GPU_TYPE(TIMELINE_SEMAPHORE_SUBMIT_INFO), NULL, 1, &(uint64_t){4}, 1, &(uint64_t){9}};
    venus_scene_record(guest, 1);
    POST(guest, queue_submit, 0, ID(QUEUE), 1,
         INFO(SubmitInfo, 0, &values, 1, &timeline, &(VkFlags){1}, 1,
              (VkCommandBuffer[]){ID(COMMANDS)}, 1, &timeline),
         ID(FENCE));
    POST(guest, set_event, 0, ID(DEVICE), ID(EVENT));
    assert_true(TRY(guest, signal_semaphore, 0, ID(DEVICE),
                    INFO(SemaphoreSignalInfo, 0, NULL, timeline, 3)));
    migrate(guest);
    assert_int_equal(CALL(guest, get_event_status, 0, ID(DEVICE), ID(EVENT)), VK_EVENT_SET);
    assert_int_equal(CALL(guest, get_fence_status, 0, ID(DEVICE), ID(FENCE)), VK_NOT_READY);
    assert_int_equal(timeline_wait(guest, 3, 0), VK_SUCCESS);
    assert_int_equal(timeline_wait(guest, 4, 3000000), VK_TIMEOUT);
    words_check(guest, 0);
    POST(guest, signal_semaphore, 0, ID(DEVICE), INFO(SemaphoreSignalInfo, 0, NULL, timeline, 4));
    assert_int_equal(timeline_wait(guest, 9, UINT64_MAX), VK_SUCCESS);
    migrate(guest);
    words_check(guest, 1);
    assert_int_equal(CALL(guest, get_fence_status, 0, ID(DEVICE), ID(FENCE)), VK_SUCCESS);
    assert_int_equal(timeline_wait(guest, 9, 0), VK_SUCCESS);
}

/* It is SPARE, and resource 5. */
static struct gpu_blob uncached_memory_map(struct venus_guest *guest, uint64_t size)
{
    struct gpu_blob blob;
    guest->renderer->adapter.memory.memoryTypes[0].propertyFlags &=
        ~VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
    CALL(guest, allocate_memory, 0, ID(DEVICE), INFO(MemoryAllocateInfo, 0, NULL, size, 0), NULL,
         ID(SPARE));
    assert_int_equal(gpu_blob_create(guest->renderer, 1, 5, SPARE, size), GPU_BLOB_MADE);
    assert_true(gpu_blob_find(guest->renderer, 5, &blob));
    return blob;
}

static void images_queries_and_uncached_memory_are_kept(void **state)
{
    struct venus_guest *guest = *state;
    enum { BIG = 9 << 20, SECONDARY = SPARE + 1 };
    VkBufferImageCopy region = {0, 0, 0, {VK_IMAGE_ASPECT_COLOR_BIT, 1, 0, 1}, {0}, {4, 4, 1}};
    struct gpu_blob blob = uncached_memory_map(guest, BIG);
    ((uint8_t *)blob.bytes)[1] = ((uint8_t *)blob.bytes)[BIG - 1] = 6;
    for (unsigned i = 0; i < 16; i++)
        venus_scene_words(guest)[i] = 100 + i;
    venus_scene_begin(guest);
    POST(guest, cmd_copy_buffer_to_image, ID(COMMANDS), ID(BUFFER), ID(IMAGE), 0, 1, &region);
    POST(guest, cmd_write_timestamp, ID(COMMANDS), 1, ID(QUERIES), 2);
    POST(guest, end_command_buffer, 0, ID(COMMANDS));
    venus_scene_run(guest);
    memset(venus_scene_words(guest), 0, SCENE_BYTES);

    POST(guest, allocate_command_buffers, 0, ID(DEVICE),
         INFO(CommandBufferAllocateInfo, 0, NULL, ID(COMMAND_POOL),
              VK_COMMAND_BUFFER_LEVEL_SECONDARY, 1),
         ID(SECONDARY));
    POST(guest, begin_command_buffer, 0, ID(SECONDARY), INFO(CommandBufferBeginInfo, 0));
    POST(guest, cmd_copy_image_to_buffer, ID(SECONDARY), ID(IMAGE), 0, ID(BUFFER), 1, &region);
    POST(guest, end_command_buffer, 0, ID(SECONDARY));
    venus_scene_begin(guest);
    POST(guest, cmd_execute_commands, ID(COMMANDS), 1, (VkCommandBuffer[]){ID(SECONDARY)});
    assert_true(TRY(guest, end_command_buffer, 0, ID(COMMANDS)));
    migrate(guest);
    venus_scene_run(guest);
    for (unsigned i = 0; i < 16; i++)
        assert_int_equal(venus_scene_words(guest)[i], 100 + i);
    for (uint32_t query = 1; query <= 2; query++)
        assert_int_equal(CALL(guest, get_query_pool_results, 0, ID(DEVICE), ID(QUERIES), query, 1,
                              4, &(uint32_t){0}, 4, 0),
                         query == 2 ? VK_SUCCESS : VK_NOT_READY);
    assert_true(gpu_blob_find(guest->renderer, 5, &blob));
    assert_int_equal(blob.cache, GPU_WRITE_COMBINED);
    for (size_t i = 0; i < BIG; i++)
        if (((uint8_t *)blob.bytes)[i] != (i == 1 || i == BIG - 1 ? 6 : 0))
            fail_msg("byte %u", (unsigned)i);
    gpu_blob_destroy(guest->renderer, 5);
}

static void memory_of_many_pieces_is_restored_whole(void **state)
{
    struct venus_guest *guest = *state;
    enum { BIG = (44 << 20) + 4096 };
    struct gpu_blob blob = uncached_memory_map(guest, BIG);
    for (uint32_t i = 0; i < BIG / 4; i++)
        ((uint32_t *)blob.bytes)[i] = i;
    migrate(guest);
    assert_true(gpu_blob_find(guest->renderer, 5, &blob));
    for (uint32_t i = 0; i < BIG / 4; i++)
        if (((uint32_t *)blob.bytes)[i] != i)
            fail_msg("word %u", i);
    gpu_blob_destroy(guest->renderer, 5);
}

static bool is_imported(const struct venus_guest *guest, uint64_t memory)
{
    const struct gpu_context *context = gpu_table_find(&guest->renderer->contexts, guest->context);
    const struct gpu_allocation *allocation = gpu_table_find(&context->mappable, memory);
    return allocation->is_imported;
}

static void buffers_and_images_move_into_our_own_pages_and_out(void **state)
{
    struct venus_guest *guest = *state;
    VkBufferImageCopy region = {0, 0, 0, {VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1}, {0}, {8, 8, 1}};
    for (unsigned round = 1; round <= 2; round++) {
        venus_scene_record(guest, 3);
        venus_scene_run(guest);
        venus_scene_begin(guest);
        POST(guest, cmd_copy_buffer_to_image, ID(COMMANDS), ID(BUFFER), ID(IMAGE), 0, 1, &region);
        POST(guest, end_command_buffer, 0, ID(COMMANDS));
        venus_scene_run(guest);
        memset(venus_scene_words(guest), 0, sizeof(uint32_t[8][8]));

        migrate_to(guest, round == 1 ? WINDOW_NEEDS_COUNTED_PAGES : 0);
        assert_int_equal(is_imported(guest, MEMORY), round == 1);
        assert_int_equal(is_imported(guest, IMAGE_MEMORY), round == 1);
        venus_scene_begin(guest);
        POST(guest, cmd_copy_image_to_buffer, ID(COMMANDS), ID(IMAGE), 0, ID(BUFFER), 1, &region);
        POST(guest, end_command_buffer, 0, ID(COMMANDS));
        venus_scene_run(guest);
        words_check(guest, 3 * round);
    }
}

static void what_is_stale_failed_or_dead_stays_so(void **state)
{
    struct venus_guest *guest = *state;
    venus_scene_record(guest, 2);
    venus_scene_run(guest);
    POST(guest, allocate_memory, 0, ID(DEVICE), INFO(MemoryAllocateInfo, 0, NULL, 1 << 30, 0), NULL,
         ID(SPARE));
    assert_true(TRY(guest, free_memory, ID(DEVICE), ID(MEMORY), NULL));
    migrate(guest);
    words_check(guest, 2);
    assert_true(TRY(guest, destroy_buffer_view, ID(DEVICE), ID(TEXELS), NULL));
    assert_true(TRY(guest, free_memory, ID(DEVICE), ID(SPARE), NULL));
    POST(guest, queue_submit, 0, ID(QUEUE), 1,
         INFO(SubmitInfo, .commandBufferCount = 1,
              .pCommandBuffers = (VkCommandBuffer[]){ID(COMMANDS)}),
         NULL);
    assert_false(venus_guest_wait(guest));
    migrate(guest);
    assert_false(venus_guest_wait(guest));
    assert_false(SUBMIT(guest, notify_ring, RING_ID, 0, 0));
    words_check(guest, 2);
}

static bool loads(const uint8_t *bytes, size_t size, uint64_t limit, const char *driver,
                  struct error *error)
{
    struct gpu_renderer *renderer = venus_renderer(limit);
    if (driver)
        memcpy((char *)renderer->adapter.card->driver, driver, strlen(driver) + 1);
    bool loaded = state_load(fields, renderer, bytes, size, error);
    gpu_renderer_destroy(renderer);
    return loaded;
}

static void another_driver_or_too_little_memory_is_refused_by_name(void **state)
{
    struct venus_guest *guest = *state;
    struct error error;
    size_t size;
    uint8_t *bytes = save(guest->renderer, &size);
    assert_false(loads(bytes, size, 0, "newer 2.0", &error));
    assert_int_equal(error.code, ERR_GPU_MISMATCH);
    assert_non_null(strstr(error.message, guest->renderer->adapter.card->driver));
    assert_non_null(strstr(error.message, "newer 2.0"));
    assert_false(loads(bytes, size, SCENE_BYTES, NULL, &error));
    assert_non_null(strstr(error.message, "GPU memory limit"));
    free(bytes);

    gpu_renderer_resume(guest->renderer);
    assert_true(TRY(guest, destroy_instance, ID(INSTANCE), NULL));
    bytes = save(guest->renderer, &size);
    assert_true(loads(bytes, size, 0, "newer 2.0", &error));
    free(bytes);
}

static void a_changed_state_loads_or_is_refused(void **state)
{
    struct venus_guest *guest = *state;
    unsigned seed = 4, refused = 0;
    size_t size;
    POST(guest, destroy_pipeline, ID(DEVICE), ID(PIPELINE),
         NULL); /* a compiler is not ours to check */
    assert_true(TRY(guest, destroy_shader_module, ID(DEVICE), ID(SHADER), NULL));
    memset((uint8_t *)venus_guest_ring(guest) + 64, 0, RING_SIZE);
    uint8_t *bytes = save(guest->renderer, &size);
    for (unsigned round = 0; round < 60; round++) {
        uint8_t *place;
        do
            place = bytes + rand_r(&seed) % size;
        while (!*place);
        uint8_t old = *place;
        *place = rand_r(&seed) % 32;
        refused += !loads(bytes, size, SCENE_MEMORY_LIMIT, NULL, &guest->error);
        *place = old;
    }
    assert_in_range(refused, 20, 59);
    free(bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        VENUS_TEST(a_recording_outlives_its_shader_and_layouts),
        VENUS_TEST(commands_in_the_ring_and_on_the_gpu_run_exactly_once),
        VENUS_TEST(work_that_waits_for_the_guest_is_saved_waiting),
        VENUS_TEST(images_queries_and_uncached_memory_are_kept),
        VENUS_TEST(memory_of_many_pieces_is_restored_whole),
        VENUS_TEST(buffers_and_images_move_into_our_own_pages_and_out),
        VENUS_TEST(what_is_stale_failed_or_dead_stays_so),
        VENUS_TEST(another_driver_or_too_little_memory_is_refused_by_name),
        VENUS_TEST(a_changed_state_loads_or_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
