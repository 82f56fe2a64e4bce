/* Maps host memory through virtio-gpu, moves it inside the window, and finds its bytes there. Then
 * maps each type of the card's memory, and takes turns with the card at reading and writing it.
 * With a command line it waits for a key before each further round, and ends at a full stop. */
#include "tests/guests/runtime/venus.h"

enum { AREA_SIZE = 32 << 20, HALF_PAGES = AREA_SIZE / 2 / PAGE };

#define WORD(page) (*(volatile uint64_t *)(WINDOW + (uint64_t)(page)*PAGE))

static struct area {
    uint32_t type, is_offered, cache;
    uint32_t commands;
    uint64_t first_page;
} areas[MOST_TYPES];

static unsigned area_count, rounds;

static void shared_memory_move(void)
{
    enum { ID = 1 };
    for (unsigned round = 0; round < 20; round++) {
        blob_create(ID, 0, 2 * PAGE);
        blob_map(ID, 0);
        check_equal(WORD(1), 0);
        WORD(1) = 100 + round;
        check_equal(WORD(2), UINT64_MAX);
        check_equal(command(UNMAP, WORDS(ID)), OK);
        check_equal(WORD(1), UINT64_MAX);
        blob_map(ID, PAGE);
        check_equal(WORD(2), 100 + round);
        check_equal(command(UNREF, WORDS(ID)), OK);
        check_equal(WORD(2), UINT64_MAX);
    }
}

/* It also asks for types that are not offered, as a program from another engine would. As with
 * Linux, a blob's place has no more than a page's alignment. */
static void area_add(unsigned type)
{
    uint32_t buffer = FIRST_FREE_ID + 3 * type, memory = buffer + 1, commands = buffer + 2;
    bool is_offered = buffer_create(buffer, AREA_SIZE) >> type & 1;
    if (!buffer_back(buffer, memory, type, AREA_SIZE)) {
        check(!is_offered);
        return;
    }
    uint64_t place = LARGE_PAGE + (uint64_t)area_count * (AREA_SIZE + LARGE_PAGE);
    blob_create(memory, memory, AREA_SIZE);
    uint32_t cache = blob_map(memory, place + 3 * PAGE);
    window_open(place, AREA_SIZE + LARGE_PAGE, cache);
    copy_record(commands, buffer, AREA_SIZE / 2);
    areas[area_count++] = (struct area){type, is_offered, cache, commands, place / PAGE + 3};
}

static void areas_add(void)
{
    enum { HOST_VISIBLE = 2 };
    venus_start();
    for (unsigned type = 0; type < MOST_TYPES; type++)
        if (memory_type_flags(type) & HOST_VISIBLE)
            area_add(type);
    check(area_count);
}

/* Reading the last round's words first puts them in the cache, where they must not linger. */
static void round_run(void)
{
    for (const struct area *area = areas; area < areas + area_count; area++) {
        uint64_t first = area->first_page, end = first + HALF_PAGES;
        for (uint64_t page = first; page < end; page++) {
            check_equal(WORD(page + HALF_PAGES), rounds * page);
            WORD(page) += page;
        }
        commands_run(area->commands);
        for (uint64_t page = first; page < end; page++)
            check_equal(WORD(page + HALF_PAGES), (rounds + 1) * page);
    }
    rounds++;
}

/* The host can then see whether the areas have kept their mappings. */
static void ring_unmap(void)
{
    check_equal(command(UNMAP, WORDS(RING)), OK);
}

static uint8_t key_await(void)
{
    enum { SERIAL_DATA = 0x3f8, SERIAL_STATUS = 0x3fd, DATA_READY = 1 };
    while (!(inb(SERIAL_STATUS) & DATA_READY))
        relax();
    return inb(SERIAL_DATA);
}

void guest_main(void)
{
    gpu_start();
    guest_call_user(shared_memory_move);
    guest_call_user(areas_add);
    for (const struct area *area = areas; area < areas + area_count; area++)
        print("type %u: %s, %s\n", area->type,
              (uint64_t)(area->is_offered ? "offered" : "withheld"),
              (uint64_t)(area->cache == CACHED ? "cached" : "uncached"));
    const char *line = guest_start_info->command_line;
    do {
        guest_call_user(round_run);
        print("round %u.\n", rounds);
    } while (line && *line && key_await() != '.');
    guest_call_user(ring_unmap);
}
