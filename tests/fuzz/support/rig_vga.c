/* The VGA's ports, and the screens that they describe. */
#include "devices/vga.h"
#include "tests/fuzz/support/rig.h"

static void create(struct rig *rig)
{
    struct error error;
    rig_add(rig, vga_create(rig->driver.card.board, rig->driver.card.bus, PCI_CARD_SLOT, &error));
}

static void start(struct rig *rig, struct input *input)
{
    (void)rig, (void)input;
}

/* Sets one of Bochs's registers. A large screen would only take time. */
static void post(struct rig *rig, unsigned queue, struct input message, uint32_t room)
{
    (void)queue;
    uint64_t index = input_number(&message, 1);
    fake_board_write(rig->driver.card.board, BOARD_PORTS, 0x1ce, 2, index);
    fake_board_write(rig->driver.card.board, BOARD_PORTS, 0x1cf, 2, index == 2 ? room % 4 : room);
}

static void observe(struct rig *rig)
{
    free(vga_screenshot(rig->parts[0], &(size_t){0}, &(struct error){0}));
    free(vga_read_text(rig->parts[0]));
}

static const struct rig_window windows[] = {
    {BOARD_PORTS, 0x3b0, 0x30}, {BOARD_PORTS, 0x1ce, 4}, {0}};

const struct rig_kind rig_vga = {
    create, start, post, observe, .windows = windows, .ram_size = VGA_WINDOW_END};
