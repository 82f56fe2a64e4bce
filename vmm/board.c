/* devices/device.h on the real machine. */
#include "vmm/board.h"

#include <stdatomic.h>
#include <stdlib.h>

/* This function is in this file for the linker's sake: calling it pulls the file out of its archive
 * before the devices, which need the other functions here. */
struct board *board_allocate(const struct board_setup *setup, struct error *error)
{
    struct board *board = calloc(1, sizeof *board);
    if (!board) {
        error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
        return NULL;
    }
    board->setup = setup;
    return board;
}

void *board_ram(struct board *board, uint64_t address, uint64_t size)
{
    return memory_at(&board->memory, address, size);
}

void board_ram_written(struct board *board, uint64_t address, uint64_t size)
{
    memory_history_note(&board->history, address, size);
    if (board->engine->ops->memory_written)
        board->engine->ops->memory_written(board->engine, address, size);
}

bool board_history_start(struct board *board, bool is_unused, struct error *error)
{
    bool may_log = !(board->setup->config->fallbacks & ENGINE_NO_DIRTY_LOG);
    return memory_history_start(&board->history, board->engine, &board->memory,
                                (struct memory_history_options){may_log, is_unused}, error);
}

void board_ram_discard(struct board *board, uint64_t address, uint64_t size)
{
    if (board->setup->config->fallbacks & ENGINE_NO_DISCARD)
        return;
    if (memory_discard(&board->memory, address, size))
        board_ram_written(board, address, size);
}

bool board_map_rom(struct board *board, uint64_t address, void *bytes, uint64_t size,
                   struct error *error)
{
    struct engine_slot slot = {address, size, bytes, .read_only = true};
    return board->engine->ops->map(board->engine, &slot, error);
}

void board_unmap_rom(struct board *board, uint64_t address)
{
    board->engine->ops->unmap(board->engine, address);
}

struct board_region *board_region_create(struct board *board, enum board_space space,
                                         uint64_t address, uint64_t size,
                                         const struct board_region_ops *ops, void *device)
{
    struct bus *bus = space == BOARD_PORTS ? &board->ports : &board->mmio;
    struct board_region *region = bus_add(bus, address, size, ops, device);
    region->board = board;
    return region;
}

void board_region_mark_doorbells(struct board_region *region, struct board_doorbells doorbells)
{
    struct engine *engine = region->board->engine;
    if (atomic_exchange(&region->doorbells_size, 0) && engine->ops->forget_doorbells)
        engine->ops->forget_doorbells(engine);
    region->doorbells_at = doorbells.offset;
    region->doorbells_file = doorbells.file;
    region->doorbells_size = doorbells.size;
}

void board_region_move(struct board_region *region, uint64_t address)
{
    struct engine *engine = region->board->engine;
    region->address = address;
    if (region == region->board->window.region)
        window_move(&region->board->window, address);
    if (region->doorbells_size && engine->ops->forget_doorbells)
        engine->ops->forget_doorbells(engine);
}

void board_set_irq(struct board *board, unsigned line, bool level)
{
    /* The chipset's own parts may drive their lines while it is being made. */
    if (board->chipset)
        chipset_set_irq(board->chipset, line, level);
}

void board_send_msi(struct board *board, uint64_t address, uint32_t data)
{
    board->engine->ops->send_msi(board->engine, (struct engine_msi){address, data});
}

uint64_t board_now_ns(struct board *board)
{
    return timers_now(&board->timers);
}

struct board_timer *board_timer_create(struct board *board, void (*expired)(void *device),
                                       void *device)
{
    return timers_add(&board->timers, expired, device);
}

void board_timer_set(struct board_timer *timer, uint64_t deadline_ns)
{
    timers_set(timer, deadline_ns);
}

uv_loop_t *board_loop(struct board *board)
{
    return board->setup->loop;
}

void board_report(struct board *board, enum board_event event, const char *detail)
{
    static const enum machine_reason reasons[] = {
        [BOARD_POWER_OFF] = MACHINE_POWER_OFF,
        [BOARD_REBOOT] = MACHINE_REBOOT,
        [BOARD_PANIC] = MACHINE_PANIC,
        [BOARD_HOST_FAILURE] = MACHINE_HOST_FAILURE,
    };
    vcpus_ask_to_park(board->vcpus);
    board->setup->halted(board->setup->machine, reasons[event], detail ? detail : "");
}
