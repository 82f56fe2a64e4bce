#include <zlib.h>

#include "devices/bytes.h"
#include "devices/layout.h"
#include "devices/virtio/gpu.h"
#include "devices/virtio/gpu/private.h"
#include "tests/unit/support/fake_renderer.h"

enum { PAGE = 4096, VENUS = 4, FORMAT_BGRX = 2, FORMAT_RGBA = 67 };
enum { FREE_RAM = 20 << 20 }; /* the third queue's, which is unused */

struct rig {
    struct virtio_driver driver;
    struct gpu_reply reply;
};

static void device_create(struct rig *rig)
{
    struct pci_card *card = &rig->driver.card;
    card->device = virtio_gpu_create(card->board, card->bus, PCI_CARD_SLOT,
                                     (struct gpu_renderer_setup){0}, &(struct error){0});
}

static void offer(struct rig *rig, const void *bytes, size_t size)
{
    driver_offer(&rig->driver, GPU_CONTROL_QUEUE, bytes, size, sizeof rig->reply);
    driver_kick(&rig->driver, GPU_CONTROL_QUEUE);
}

static uint32_t answer(struct rig *rig)
{
    uint32_t size;
    const uint8_t *bytes = driver_await(&rig->driver, GPU_CONTROL_QUEUE, &size);
    assert_in_range(size, sizeof rig->reply.header, sizeof rig->reply);
    memcpy(&rig->reply, bytes, size);
    return rig->reply.header.type;
}

/* A command as 32-bit words: its type, its context, then its body. */
#define POST(rig, type, context, ...)                                                              \
    offer(rig, (uint32_t[]){type, 0, 0, 0, context, 0, __VA_ARGS__},                               \
          sizeof((uint32_t[]){type, 0, 0, 0, context, 0, __VA_ARGS__}))
#define EXPECT(rig, wanted, ...) assert_int_equal((POST(rig, __VA_ARGS__), answer(rig)), wanted)
#define BLOB(resource, id, size) resource, GPU_BLOB_ON_HOST, GPU_BLOB_MAPPABLE, 0, id, 0, size, 0

static void context_create(struct rig *rig, uint32_t id)
{
    struct gpu_request request = {{GPU_CONTEXT_CREATE, .context = id}, .context = {999, VENUS}};
    offer(rig, &request, sizeof request);
    assert_int_equal(answer(rig), GPU_OK);
}

static int rig_create(void **state)
{
    struct rig *rig = *state = calloc(1, sizeof *rig);
    driver_init(&rig->driver);
    device_create(rig);
    driver_start(&rig->driver, 1 << GPU_F_RESOURCE_BLOB | 1 << GPU_F_CONTEXT_INIT, GPU_QUEUES);
    context_create(rig, 1);
    context_create(rig, 2);
    return 0;
}

static int rig_destroy(void **state)
{
    renderer_board = NULL;
    driver_destroy(&((struct rig *)*state)->driver);
    free(*state);
    return 0;
}

static void restore(struct rig *rig)
{
    size_t size;
    uint8_t *state = driver_save(&rig->driver, &size);
    device_create(rig);
    driver_load(&rig->driver, state, size);
}

static void *window_at(struct rig *rig, uint64_t offset)
{
    return fake_board_window_at(rig->driver.card.board, LAYOUT_PCI64_START + offset);
}

static void screen_expect(struct rig *rig, const uint8_t *rows, size_t rows_size)
{
    size_t size;
    uint8_t *png = virtio_gpu_screenshot(rig->driver.card.device, &size, &(struct error){0});
    assert_true(!png == !rows);
    if (!png || !rows)
        return;
    uLongf unpacked = rows_size;
    uint8_t *got = malloc(rows_size);
    assert_int_equal(uncompress(got, &unpacked, png + 41, size - 57), Z_OK);
    assert_int_equal(unpacked, rows_size);
    assert_memory_equal(got, rows, rows_size);
    free(got);
    free(png);
}

static void a_very_wide_screen_loses_no_changed_pixel(void **state)
{
    enum { WIDTH = GPU_MAX_SIDE, HEIGHT = 5, STRIDE = 4 * WIDTH, SIZE = STRIDE * HEIGHT };
    enum { CUT = 70001, ROW = 1 + 3 * WIDTH };
    struct rig *rig = *state;
    screen_expect(rig, NULL, 0);
    EXPECT(rig, GPU_OK, GPU_CREATE_2D, 0, 9, FORMAT_BGRX, WIDTH, HEIGHT);
    EXPECT(rig, GPU_OK, GPU_ATTACH_BACKING, 0, 9, 2, FREE_RAM + SIZE - CUT, 0, CUT, 0, FREE_RAM, 0,
           SIZE - CUT, 0);
    EXPECT(rig, GPU_OK, GPU_SET_SCANOUT, 0, 0, 0, WIDTH, HEIGHT, 0, 9);
    uint8_t *wanted = calloc(HEIGHT, ROW), *ram = board_ram(rig->driver.card.board, FREE_RAM, SIZE);
    unsigned seed = 1;
    for (unsigned round = 0; round < 20; round++) {
        for (unsigned i = 0; i < SIZE; i++)
            ram[i] = (uint8_t)(i * (round + 1) % 251);
        uint32_t x = round ? rand_r(&seed) % WIDTH : WIDTH - 1, y = rand_r(&seed) % HEIGHT;
        uint32_t width = 1 + rand_r(&seed) % (WIDTH - x), height = 1 + rand_r(&seed) % (HEIGHT - y);
        EXPECT(rig, GPU_OK, GPU_TRANSFER_2D, 0, x, y, width, height, y * STRIDE + 4 * x, 0, 9, 0);
        for (uint32_t row = y; row < y + height; row++)
            for (uint32_t at = 3 * x; at < 3 * (x + width); at++)
                wanted[row * ROW + 1 + at] =
                    ram[(row * STRIDE + at / 3 * 4 + 2 - at % 3 + SIZE - CUT) % SIZE];
    }
    restore(rig);
    screen_expect(rig, wanted, HEIGHT * ROW);
    free(wanted);
    EXPECT(rig, GPU_OK, GPU_TRANSFER_2D, 0, 0, 0, WIDTH, HEIGHT, 0, 0, 9, 0);
    EXPECT(rig, GPU_BAD_PARAMETER, GPU_TRANSFER_2D, 0, 0, 0, WIDTH, HEIGHT, 1, 0, 9, 0);
    EXPECT(rig, GPU_BAD_PARAMETER, GPU_TRANSFER_2D, 0, UINT32_MAX, 0, 2, 1, 0, 0, 9, 0);
    EXPECT(rig, GPU_OK, GPU_UNREF, 0, 9, 0);
    screen_expect(rig, NULL, 0);
}

static void the_screen_can_show_a_blob_in_guest_ram(void **state)
{
    struct rig *rig = *state;
    board_ram_write(rig->driver.card.board, FREE_RAM, "....abcdefgh....ijklmnop", 24);
    EXPECT(rig, GPU_OK, GPU_CREATE_BLOB, 0, 3, GPU_BLOB_IN_GUEST, 0, 1, 0, 0, 24, 0, FREE_RAM, 0,
           24, 0);
    EXPECT(rig, GPU_OK, GPU_SET_SCANOUT_BLOB, 0, 1, 0, 1, 2, 0, 3, 2, 2, FORMAT_RGBA, 0, 12, 0, 0,
           0, 4, 0, 0, 0);
    restore(rig);
    screen_expect(rig, (const uint8_t *)"\0efg\0mno", 8);
    EXPECT(rig, GPU_OK, GPU_DETACH_BACKING, 0, 3, 0);
    screen_expect(rig, NULL, 0);
}

static void images_are_limited(void **state)
{
    struct rig *rig = *state;
    EXPECT(rig, GPU_BAD_PARAMETER, GPU_CREATE_2D, 0, 1, FORMAT_BGRX, 1 << 30, 4);
    EXPECT(rig, GPU_OK, GPU_CREATE_2D, 0, 1, FORMAT_BGRX, 8192, 8192);
    EXPECT(rig, GPU_OUT_OF_MEMORY, GPU_CREATE_2D, 0, 2, FORMAT_BGRX, 1, 1);
    EXPECT(rig, GPU_OK, GPU_UNREF, 0, 1, 0);
    EXPECT(rig, GPU_OK, GPU_CREATE_2D, 0, 2, FORMAT_BGRX, 1, 1);
    EXPECT(rig, GPU_BAD_RESOURCE, GPU_CREATE_2D, 0, 2, FORMAT_BGRX, 1, 1);
    EXPECT(rig, GPU_BAD_PARAMETER, GPU_ATTACH_BACKING, 0, 2, UINT32_MAX);
    EXPECT(rig, GPU_BAD_PARAMETER, GPU_ATTACH_BACKING, 0, 2, 1, 0, 1, 4, 0);
}

static void blobs_appear_in_the_window_and_are_freed_only_once_out_of_reach(void **state)
{
    struct rig *rig = *state;
    EXPECT(rig, GPU_OK, GPU_CREATE_BLOB, 1, BLOB(1, 5, 2 * PAGE));
    EXPECT(rig, GPU_OK, GPU_CREATE_BLOB, 1, BLOB(2, 0, 2 * PAGE));
    EXPECT(rig, GPU_OUT_OF_MEMORY, GPU_CREATE_BLOB, 1, BLOB(3, 0, 1 << 30));
    EXPECT(rig, GPU_OK_MAP_INFO, GPU_MAP_BLOB, 0, 1, 0, PAGE, 0);
    assert_int_equal(rig->reply.map.cache, GPU_WRITE_COMBINED);
    EXPECT(rig, GPU_BAD_PARAMETER, GPU_MAP_BLOB, 0, 1, 0, 8 * PAGE, 0);
    EXPECT(rig, GPU_BAD_PARAMETER, GPU_MAP_BLOB, 0, 2, 0, 2 * PAGE, 0);
    EXPECT(rig, GPU_BAD_PARAMETER, GPU_MAP_BLOB, 0, 2, 0, -PAGE, (GPU_WINDOW_SIZE >> 32) - 1);
    EXPECT(rig, GPU_OK_MAP_INFO, GPU_MAP_BLOB, 0, 2, 0, -2 * PAGE, (GPU_WINDOW_SIZE >> 32) - 1);
    assert_int_equal(rig->reply.map.cache, GPU_CACHED);
    restore(rig);
    renderer_board = rig->driver.card.board;
    assert_ptr_equal(window_at(rig, PAGE), newest_renderer->blobs[1].bytes);
    EXPECT(rig, GPU_OK, GPU_UNREF, 0, 1, 0);
    assert_null(window_at(rig, PAGE));
    assert_non_null(window_at(rig, GPU_WINDOW_SIZE - 1));

    memset(board_ram(renderer_board, 0, SPLIT_RING_BYTES), 0, SPLIT_RING_BYTES);
    driver_start(&rig->driver, 0, GPU_QUEUES);
    assert_null(window_at(rig, GPU_WINDOW_SIZE - 1));
    EXPECT(rig, GPU_BAD_RESOURCE, GPU_UNREF, 0, 2, 0);
    struct gpu_usage usage = virtio_gpu_usage(rig->driver.card.device);
    assert_int_equal(usage.memory + usage.contexts, 0);
}

static void shared_memory_enters_the_window_as_a_copy_at_its_first_touch(void **state)
{
    struct rig *rig = *state;
    struct pci_card *card = &rig->driver.card;
    for (uint32_t id = 1; id <= 3; id++) {
        EXPECT(rig, GPU_OK, GPU_CREATE_BLOB, 1, BLOB(id, FAKE_SHARED_BLOB, (4 - id) * PAGE));
        EXPECT(rig, GPU_OK_MAP_INFO, GPU_MAP_BLOB, 0, id, 0, 4 * id * PAGE, 0);
        assert_null(window_at(rig, 4 * id * PAGE));
    }
    assert_int_equal(fake_board_read(card->board, BOARD_MMIO, LAYOUT_PCI64_START, 1), 0xff);
    fake_board_write(card->board, BOARD_MMIO, LAYOUT_PCI64_START + 8 * PAGE + 1, 2, 'a' | 'b' << 8);
    assert_memory_equal(window_at(rig, 8 * PAGE), "sabs", 4);

    /* An engine that cannot tell what an instruction touches asks for the smallest. */
    assert_true(virtio_gpu_map_waiting(card->device));
    assert_non_null(window_at(rig, 12 * PAGE));
    assert_true(newest_renderer->blobs[1].is_shared);
    EXPECT(rig, GPU_OK, GPU_UNREF, 0, 1, 0);
    assert_false(virtio_gpu_map_waiting(card->device));
}

static void a_command_that_waits_holds_up_only_its_own_context(void **state)
{
    struct rig *rig = *state;
    POST(rig, GPU_CREATE_BLOB, 1, BLOB(1, FAKE_SLOW_BLOB, PAGE));
    POST(rig, GPU_MAP_BLOB, 0, 1, 0, 0, 0);
    POST(rig, GPU_SUBMIT, 1, 4, 0, 'a');
    EXPECT(rig, GPU_OK, GPU_SUBMIT, 2, 4, 0, 'b');
    assert_string_equal(newest_renderer->submitted, "b");
    restore(rig);
    renderer_release();
    assert_int_equal(answer(rig), GPU_OK);
    assert_int_equal(answer(rig), GPU_OK_MAP_INFO);
    assert_int_equal(answer(rig), GPU_OK);
    assert_string_equal(newest_renderer->submitted, "a");
}

static void a_context_can_be_destroyed_while_it_waits(void **state)
{
    struct rig *rig = *state;
    POST(rig, GPU_CREATE_BLOB, 1, BLOB(1, FAKE_SLOW_BLOB, PAGE));
    POST(rig, GPU_SUBMIT, 1, 4, 0, 'a');
    EXPECT(rig, GPU_OK, GPU_CONTEXT_DESTROY, 1);
    assert_int_equal(answer(rig), GPU_BAD_PARAMETER);
    assert_int_equal(answer(rig), GPU_BAD_CONTEXT);
}

static void a_fence_holds_its_reply_over_a_restore(void **state)
{
    struct rig *rig = *state;
    struct gpu_request request = {.header = {GPU_SUBMIT, GPU_FLAG_FENCE | GPU_FLAG_TIMELINE, 77,
                                             .context = 1, .timeline = 3}};
    offer(rig, &request, sizeof request);
    EXPECT(rig, GPU_OK_CAPSET, GPU_GET_CAPSET, 0, VENUS, 0);
    restore(rig);
    EXPECT(rig, GPU_OK_CAPSET_INFO, GPU_GET_CAPSET_INFO, 0, 0, 0);
    renderer_release();
    assert_int_equal(answer(rig), GPU_OK);
    request.header.type = GPU_OK;
    assert_memory_equal(&rig->reply.header, &request.header, sizeof request.header);
}

static uint32_t hostile_word(unsigned *seed)
{
    static const uint32_t edges[] = {PAGE, FREE_RAM, GPU_MAX_SIDE, 1U << 31, UINT32_MAX, 67};
    unsigned pick = rand_r(seed) % 40;
    return pick < 6    ? edges[pick]
           : pick < 20 ? 0
           : pick < 39 ? 1 + pick % 4
                       : (unsigned)rand_r(seed);
}

static void any_command_gets_an_answer_and_any_result_restores(void **state)
{
    struct rig *rig = *state;
    unsigned seed = 1, succeeded = 0;
    for (unsigned round = 0; round < 20000; round++) {
        if (round % 2000 == 0) {
            free(virtio_gpu_screenshot(rig->driver.card.device, &(size_t){0}, &(struct error){0}));
            restore(rig);
            renderer_release();
        }
        uint32_t words[32];
        for (unsigned i = 0; i < 32; i++)
            words[i] = hostile_word(&seed);
        words[0] = (rand_r(&seed) % 3 ? 0x100 : 0x200) + rand_r(&seed) % 15;
        offer(rig, words, rand_r(&seed) % 8 ? sizeof words : 1 + rand_r(&seed) % sizeof words);
        uint32_t type = answer(rig);
        assert_in_range(type, GPU_OK, GPU_BAD_PARAMETER);
        succeeded += type < GPU_FAILED;
    }
    assert_true(succeeded > 2000);
}

static void a_damaged_state_is_refused_or_harmless(void **state)
{
    struct rig *rig = *state;
    EXPECT(rig, GPU_OK, GPU_CREATE_2D, 0, 9, FORMAT_BGRX, 2, 2);
    EXPECT(rig, GPU_OK, GPU_ATTACH_BACKING, 0, 9, 1, FREE_RAM, 0, 16, 0);
    EXPECT(rig, GPU_OK, GPU_SET_SCANOUT, 0, 0, 0, 2, 2, 0, 9);
    EXPECT(rig, GPU_OK, GPU_CREATE_BLOB, 1, BLOB(1, 0, PAGE));
    POST(rig, GPU_CREATE_BLOB, 1, BLOB(2, FAKE_SLOW_BLOB, PAGE));
    EXPECT(rig, GPU_OK_MAP_INFO, GPU_MAP_BLOB, 0, 1, 0, 0, 0);
    struct pci_card *card = &rig->driver.card;
    size_t size, refused = 0;
    uint8_t *saved = fake_device_save(card->device, &size);
    for (size_t at = size - 900; at < size; at++) { /* the device's own fields come last */
        card->device->ops->destroy(card->device);
        pci_bus_destroy(card->bus);
        card->bus = pci_bus_create(card->board);
        device_create(rig);
        saved[at] ^= 0x41;
        if (fake_device_load(card->device, saved, size, &(struct error){0}))
            free(virtio_gpu_screenshot(card->device, &(size_t){0}, &(struct error){0}));
        else
            refused++;
        saved[at] ^= 0x41;
    }
    assert_in_range(refused, 500, 899);
    free(saved);
}

#define RIG_TEST(function) cmocka_unit_test_setup_teardown(function, rig_create, rig_destroy)

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_very_wide_screen_loses_no_changed_pixel),
        RIG_TEST(the_screen_can_show_a_blob_in_guest_ram),
        RIG_TEST(images_are_limited),
        RIG_TEST(blobs_appear_in_the_window_and_are_freed_only_once_out_of_reach),
        RIG_TEST(shared_memory_enters_the_window_as_a_copy_at_its_first_touch),
        RIG_TEST(a_command_that_waits_holds_up_only_its_own_context),
        RIG_TEST(a_context_can_be_destroyed_while_it_waits),
        RIG_TEST(a_fence_holds_its_reply_over_a_restore),
        RIG_TEST(any_command_gets_an_answer_and_any_result_restores),
        RIG_TEST(a_damaged_state_is_refused_or_harmless),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
