#include "tests/unit/support/pc.h"

#include <stdlib.h>
#include <string.h>

enum { RAM_SIZE = 32 << 20 };

static void pic_output(void *machine, bool level)
{
    struct pc *pc = machine;
    pc->pic_output = level;
}

static void ioapic_routes(void *machine, const struct chipset_msi *routes, unsigned count)
{
    struct pc *pc = machine;

    assert_int_equal(count, CHIPSET_IRQ_LINES);
    memcpy(pc->routes, routes, sizeof pc->routes);
}

static struct pc *create_on(struct board *board, unsigned cpus, struct platform platform)
{
    struct pc *pc = calloc(1, sizeof *pc);
    struct chipset_config config = {
        cpus, RAM_SIZE, {pc, pic_output, ioapic_routes}, true, .platform = platform};
    struct error error;

    pc->board = board;
    pc->platform = platform;
    pc->chipset = chipset_create(board, &config, &error);
    assert_non_null(pc->chipset);
    return pc;
}

struct pc *pc_create(unsigned cpus)
{
    return pc_create_platform(cpus, (struct platform){0});
}

struct pc *pc_create_platform(unsigned cpus, struct platform platform)
{
    struct pc *pc = create_on(fake_board_create(RAM_SIZE), cpus, platform);

    chipset_device(pc->chipset)->ops->resume(chipset_device(pc->chipset));
    return pc;
}

void pc_destroy(struct pc *pc)
{
    chipset_device(pc->chipset)->ops->destroy(chipset_device(pc->chipset));
    fake_board_destroy(pc->board);
    free(pc);
}

struct pc *pc_restore(struct pc *pc)
{
    struct pc *restored = create_on(fake_board_clone(pc->board), 2, pc->platform);

    fake_device_round_trip(chipset_device(pc->chipset), chipset_device(restored->chipset));
    pc_destroy(pc);
    return restored;
}

uint64_t pc_in(struct pc *pc, uint16_t port, unsigned size)
{
    return fake_board_read(pc->board, BOARD_PORTS, port, size);
}

void pc_out(struct pc *pc, uint16_t port, unsigned size, uint64_t value)
{
    fake_board_write(pc->board, BOARD_PORTS, port, size, value);
}

int pc_set_up(void **state)
{
    *state = pc_create(2);
    return 0;
}

int pc_tear_down(void **state)
{
    pc_destroy(*state);
    return 0;
}
