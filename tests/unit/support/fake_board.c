#include "tests/unit/support/fake_board.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "host/event.h"
#include "host/pages.h"

struct board_region {
    struct board_region *next;
    enum board_space space;
    uint64_t address, size;
    const struct board_region_ops *ops;
    void *device;
    struct board_doorbells doorbells;
    struct window_piece {
        struct window_piece *next;
        uint64_t offset, size;
        uint8_t *bytes;
    } * _Atomic pieces;
    _Atomic unsigned unsettled;
};

struct board_timer {
    struct board_timer *next;
    _Atomic uint64_t deadline;
    void (*expired)(void *device);
    void *device;
};

struct board {
    uint8_t *ram;
    uint64_t ram_size;
    _Atomic uint64_t now, bytes_written;
    struct board_region *regions;
    struct board_timer *timers;
    bool signals_doorbells;
    uv_loop_t loop;
    uv_mutex_t lock; /* guards the log */
    struct fake_board_log log;
    void (*on_msi)(void *context, uint32_t data);
    void *msi_context;
};

struct board *fake_board_create(uint64_t ram_size)
{
    struct board *board = calloc(1, sizeof *board);
    assert_non_null(board);
    board->ram_size = ram_size;
    if (ram_size > 0) {
        board->ram = host_pages_allocate(ram_size);
        assert_non_null(board->ram);
    }
    assert_int_equal(uv_loop_init(&board->loop), 0);
    assert_int_equal(uv_mutex_init(&board->lock), 0);
    return board;
}

struct board *fake_board_clone(struct board *board)
{
    struct board *clone = fake_board_create(board->ram_size);
    if (board->ram)
        memcpy(clone->ram, board->ram, board->ram_size);
    clone->now = board->now;
    clone->signals_doorbells = board->signals_doorbells;
    return clone;
}

void fake_board_destroy(struct board *board)
{
    uv_run(&board->loop, UV_RUN_NOWAIT);
    assert_int_equal(uv_loop_close(&board->loop), 0);
    for (struct board_region *region = board->regions, *next; region; region = next) {
        next = region->next;
        free(region);
    }
    for (struct board_timer *timer = board->timers, *next; timer; timer = next) {
        next = timer->next;
        free(timer);
    }
    uv_mutex_destroy(&board->lock);
    if (board->ram)
        host_pages_free(board->ram, board->ram_size);
    free(board);
}

struct fake_board_log fake_board_log(struct board *board)
{
    uv_mutex_lock(&board->lock);
    struct fake_board_log log = board->log;
    uv_mutex_unlock(&board->lock);
    log.bytes_written = board->bytes_written;
    return log;
}

void *board_ram(struct board *board, uint64_t address, uint64_t size)
{
    bool inside = address < board->ram_size && size <= board->ram_size - address;
    return inside ? board->ram + address : NULL;
}

void board_ram_written(struct board *board, uint64_t address, uint64_t size)
{
    (void)address;
    board->bytes_written += size;
}

void board_ram_discard(struct board *board, uint64_t address, uint64_t size)
{
    if (board_ram(board, address, size))
        memset(board->ram + address, 0, size);
}

struct board_region *board_region_create(struct board *board, enum board_space space,
                                         uint64_t address, uint64_t size,
                                         const struct board_region_ops *ops, void *device)
{
    struct board_region *region = malloc(sizeof *region);
    assert_non_null(region);
    *region = (struct board_region){board->regions, space, address, size, ops, .device = device};
    board->regions = region;
    return region;
}

void board_region_mark_doorbells(struct board_region *region, struct board_doorbells doorbells)
{
    assert_true(doorbells.offset + doorbells.size <= region->size);
    region->doorbells = doorbells;
}

void fake_board_signal_doorbells(struct board *board)
{
    board->signals_doorbells = true;
}

static bool doorbell_signal(struct board *board, const struct board_region *region, uint64_t offset)
{
    const struct board_doorbells *doorbells = &region->doorbells;
    if (!board->signals_doorbells || offset - doorbells->offset >= doorbells->size ||
        doorbells->file < 0)
        return false;
    assert_int_equal(write(doorbells->file, &(uint64_t){1}, 8), 8);
    uv_mutex_lock(&board->lock);
    board->log.doorbells_signalled++;
    uv_mutex_unlock(&board->lock);
    return true;
}

void board_region_move(struct board_region *region, uint64_t address)
{
    region->address = address;
}

void board_region_make_window(struct board_region *region)
{
    assert_int_equal(region->space, BOARD_MMIO);
}

bool board_region_map(struct board_region *region, uint64_t offset, void *bytes, uint64_t size)
{
    if (offset % 4096 || offset > region->size || size > region->size - offset)
        return false;
    for (struct window_piece *piece = region->pieces; piece; piece = piece->next)
        if (offset < piece->offset + piece->size && piece->offset < offset + size)
            return false;
    struct window_piece *piece = malloc(sizeof *piece);
    assert_non_null(piece);
    *piece = (struct window_piece){region->pieces, offset, size, bytes};
    region->pieces = piece;
    return true;
}

/* There is no CPU to show it to. */
bool board_map_rom(struct board *board, uint64_t address, void *bytes, uint64_t size,
                   struct error *error)
{
    (void)board, (void)address, (void)bytes, (void)size, (void)error;
    return true; /* no CPU is here to read it */
}

void board_unmap_rom(struct board *board, uint64_t address)
{
    (void)board, (void)address;
}

void board_region_unmap(struct board_region *region, uint64_t offset)
{
    struct window_piece first = {.next = region->pieces}, *before = &first;
    while (before->next->offset != offset)
        before = before->next;
    struct window_piece *piece = before->next;
    before->next = piece->next;
    region->pieces = first.next;
    region->unsettled++;
    free(piece);
}

void board_region_settle(struct board_region *region)
{
    region->unsettled = 0;
}

void *fake_board_window_at(struct board *board, uint64_t address)
{
    for (struct board_region *region = board->regions; region; region = region->next)
        for (struct window_piece *piece = region->pieces; piece; piece = piece->next)
            if (address - region->address - piece->offset < piece->size)
                return piece->bytes + (address - region->address - piece->offset);
    return NULL;
}

bool fake_board_is_settled(struct board *board)
{
    for (struct board_region *region = board->regions; region; region = region->next)
        if (region->unsettled)
            return false;
    return true;
}

/* As on the real board, the smallest region that holds the whole access takes it. */
static struct board_region *region_find(struct board *board, enum board_space space,
                                        uint64_t address, unsigned size)
{
    struct board_region *found = NULL;
    for (struct board_region *region = board->regions; region; region = region->next)
        if (region->space == space && address >= region->address && size <= region->size &&
            address - region->address <= region->size - size &&
            (!found || region->size <= found->size))
            found = region;
    return found;
}

uint64_t fake_board_read(struct board *board, enum board_space space, uint64_t address,
                         unsigned size)
{
    const struct board_region *region = region_find(board, space, address, size);
    uint64_t mask = UINT64_MAX >> (64 - 8 * size);
    if (!region || !region->ops->read)
        return mask;
    return region->ops->read(region->device, address - region->address, size) & mask;
}

void fake_board_write(struct board *board, enum board_space space, uint64_t address, unsigned size,
                      uint64_t value)
{
    const struct board_region *region = region_find(board, space, address, size);
    if (region && region->ops->write && !doorbell_signal(board, region, address - region->address))
        region->ops->write(region->device, address - region->address, size,
                           value & (UINT64_MAX >> (64 - 8 * size)));
}

void board_set_irq(struct board *board, unsigned line, bool level)
{
    assert_true(line < FAKE_BOARD_LINES);
    uv_mutex_lock(&board->lock);
    board->log.irq_edges[line] += level && !board->log.irq_level[line];
    board->log.irq_level[line] = level;
    uv_mutex_unlock(&board->lock);
}

void board_send_msi(struct board *board, uint64_t address, uint32_t data)
{
    uv_mutex_lock(&board->lock);
    board->log.msi_count++;
    board->log.msi_address = address;
    board->log.msi_data = data;
    uv_mutex_unlock(&board->lock);
    if (board->on_msi)
        board->on_msi(board->msi_context, data);
}

void fake_board_on_msi(struct board *board, void (*handle)(void *context, uint32_t data),
                       void *context)
{
    board->on_msi = handle;
    board->msi_context = context;
}

void board_report(struct board *board, enum board_event event, const char *detail)
{
    uv_mutex_lock(&board->lock);
    board->log.event_count++;
    board->log.event = event;
    snprintf(board->log.detail, sizeof board->log.detail, "%s", detail ? detail : "");
    uv_mutex_unlock(&board->lock);
}

uv_loop_t *board_loop(struct board *board)
{
    return &board->loop;
}

uint64_t board_now_ns(struct board *board)
{
    return board->now;
}

struct board_timer *board_timer_create(struct board *board, void (*expired)(void *device),
                                       void *device)
{
    struct board_timer *timer = malloc(sizeof *timer);
    assert_non_null(timer);
    *timer = (struct board_timer){board->timers, BOARD_NEVER, expired, device};
    board->timers = timer;
    return timer;
}

void board_timer_set(struct board_timer *timer, uint64_t deadline_ns)
{
    timer->deadline = deadline_ns;
}

void fake_board_advance(struct board *board, uint64_t ns)
{
    uint64_t end = board->now + ns;
    for (;;) {
        struct board_timer *first = NULL;
        for (struct board_timer *timer = board->timers; timer; timer = timer->next)
            if (timer->deadline <= end && (!first || timer->deadline < first->deadline))
                first = timer;
        if (!first)
            break;
        uint64_t deadline = atomic_exchange(&first->deadline, BOARD_NEVER);
        if (deadline > board->now && deadline <= end)
            board->now = deadline;
        first->expired(first->device);
    }
    board->now = end;
}

bool fake_board_wait_msi(struct board *board, unsigned count)
{
    uint64_t give_up = uv_hrtime() + UINT64_C(10000000000);
    while (fake_board_log(board).msi_count < count) {
        if (uv_hrtime() > give_up)
            return false;
        uv_run(&board->loop, UV_RUN_NOWAIT);
        fake_board_advance(board, 0);
        host_thread_yield();
    }
    return true;
}
