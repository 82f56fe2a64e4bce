/* All that is not a PCI card: the chipset, the serial port, PS/2, the SMC and the firmware's. */
#include "devices/firmware/firmware.h"
#include "devices/input/i8042.h"
#include "devices/layout.h"
#include "devices/serial.h"
#include "devices/smc.h"
#include "tests/fuzz/support/rig.h"
#include "tests/unit/support/temporary.h"

enum { CHIPSET, SERIAL, KEYBOARD, SMC, FIRMWARE };
enum { CODE_SIZE = 4096, VARIABLES_SIZE = 8192 };

static void pic_output(void *machine, bool level)
{
    (void)machine, (void)level;
}

static void ioapic_routes(void *machine, const struct chipset_msi *routes, unsigned count)
{
    (void)machine, (void)routes, (void)count;
}

static void serial_output(void *context, const uint8_t *bytes, size_t size)
{
    (void)context, (void)bytes, (void)size;
}

static uv_file blank_file(uv_file *file, size_t size)
{
    static const uint8_t zeros[VARIABLES_SIZE];
    return *file ?: (*file = temporary_file(zeros, size));
}

static void create(struct rig *rig)
{
    static uv_file variables;
    struct board *board = rig->driver.card.board;
    struct error error;
    struct chipset_config config = {2,
                                    64 << 20,
                                    {NULL, pic_output, ioapic_routes},
                                    true,
                                    .platform = {PROFILE_MACOS, true, true, true}};
    struct chipset *chipset = chipset_create(board, &config, &error);
    struct serial *serial =
        serial_create(board, &(struct serial_backend){.output = serial_output}, &error);
    struct firmware_config firmware = {.chipset = chipset,
                                       .facts = {.cpus = 2, .ram_size = 64 << 20, .uuid = ""},
                                       .variables = blank_file(&variables, VARIABLES_SIZE)};

    rig_add(rig, chipset_device(chipset));
    rig_add(rig, serial_device(serial));
    rig_add(rig, i8042_create(board, &error));
    rig_add(rig, smc_create(board, (char[SMC_SECRET_SIZE]){0}, &error));
    rig_add(rig, firmware_device(firmware_create(board, &firmware, &error)));
}

static void start(struct rig *rig, struct input *input)
{
    static uv_file code;
    struct error error;

    (void)input;
    require(firmware_power_on((struct firmware *)rig->parts[FIRMWARE], blank_file(&code, CODE_SIZE),
                              -1, &error),
            error.message);
}

static void post(struct rig *rig, unsigned queue, struct input message, uint32_t room)
{
    struct chipset *chipset = (struct chipset *)rig->parts[CHIPSET];
    char text[256] = "";

    if (queue == 0) {
        memcpy(text, message.bytes, min_u64(message.size, sizeof text - 1));
        i8042_type(rig->parts[KEYBOARD], text, room & 1, &(struct error){0});
    } else if (queue == 1) {
        serial_input((struct serial *)rig->parts[SERIAL], message.bytes, message.size);
    } else if (queue == 2) {
        chipset_set_irq(chipset, room % 32, room & 32);
    } else {
        chipset_pic_acknowledge(chipset);
        chipset_level_eoi(chipset, (uint8_t)room);
    }
}

static void observe(struct rig *rig)
{
    size_t size;
    free(firmware_screenshot((struct firmware *)rig->parts[FIRMWARE], &size, &(struct error){0}));
}

static const struct rig_window windows[] = {
    {BOARD_PORTS, 0x20, 2},
    {BOARD_PORTS, 0xa0, 2},
    {BOARD_PORTS, 0x4d0, 2},
    {BOARD_PORTS, 0x40, 4},
    {BOARD_PORTS, 0x60, 5},
    {BOARD_PORTS, 0x70, 2},
    {BOARD_PORTS, SMC_PORT, SMC_PORTS},
    {BOARD_PORTS, SERIAL_PORT, SERIAL_PORTS},
    {BOARD_PORTS, 0x510, 12},
    {BOARD_PORTS, 0x600, 0x40},
    {BOARD_PORTS, 0xcf8, 8},
    {BOARD_MMIO, LAYOUT_IOAPIC, 0x80},
    {BOARD_MMIO, LAYOUT_HPET, 0x200},
    {BOARD_MMIO, LAYOUT_ECAM, 0x1000},
    {BOARD_MMIO, LAYOUT_GENERATION_ID, 16},
    {BOARD_MMIO, LAYOUT_HIGH_RAM - CODE_SIZE - VARIABLES_SIZE, VARIABLES_SIZE},
    {0},
};

const struct rig_kind rig_pc = {create, start, post, observe, .windows = windows};
