#include "devices/chipset/power.h"
#include "devices/bytes.h"
#include "devices/chipset/ticks.h"
#include "devices/layout.h"

enum { STATUS = POWER_EVENTS, ENABLED = POWER_EVENTS + 2, SMI_CONTROL = 0x30 };
enum { EVENT_POWER_BUTTON = 0x0100, EVENTS_WRITABLE = 0x0521 };
enum { CONTROL_ACPI_MODE = 0x0001, CONTROL_WRITABLE = 0x1c02, CONTROL_SLEEP = 0x2000 };
enum { SMI_ALREADY_SET_UP = 0x20 }; /* keeps SeaBIOS out of SMM, which Berth lacks */
enum { TIMER_MASK = 0xffffff };
enum { KEYBOARD_COMMAND_PORT = 0x64, KEYBOARD_PULSE_MASK = 0xf1, KEYBOARD_PULSE_RESET = 0xf0 };
enum { PORT_A = 0x92, PORT_A_RESET = 0x01, PORT_A_A20 = 0x02 };
enum { PANICKED = 0x01 };

static void update_sci(struct power *power)
{
    board_set_irq(power->board, POWER_SCI_IRQ,
                  power->status & power->enabled || power->gpe_status & power->gpe_enabled);
}

static uint8_t read_byte(const struct power *power, uint64_t offset)
{
    switch (offset & ~1ull) {
    case STATUS: return register_extract(power->status, offset % 2, 1);
    case ENABLED: return register_extract(power->enabled, offset % 2, 1);
    case POWER_CONTROL: return register_extract(power->control | CONTROL_ACPI_MODE, offset % 2, 1);
    case POWER_GPE: return offset % 2 ? power->gpe_enabled : power->gpe_status;
    case SMI_CONTROL: return offset % 2 ? 0 : SMI_ALREADY_SET_UP;
    default: return 0;
    }
}

static uint64_t block_read(void *device, uint64_t offset, unsigned size)
{
    struct power *power = device;
    uint64_t value = 0;

    if (offset / 4 == POWER_TIMER / 4) {
        uint64_t ticks = ticks_from_ns(board_now_ns(power->board), POWER_TIMER_HERTZ);
        return register_extract(ticks & TIMER_MASK, offset % 4, size);
    }
    uv_mutex_lock(&power->lock);
    for (unsigned i = 0; i < size; i++)
        value |= (uint64_t)read_byte(power, offset + i) << 8 * i;
    uv_mutex_unlock(&power->lock);
    return value;
}

/* Returns whether the write turns the power off. */
static bool write_byte(struct power *power, uint64_t offset, uint8_t byte)
{
    uint16_t value = byte << offset % 2 * 8, kept = offset % 2 ? 0x00ff : 0xff00;

    switch (offset & ~1ull) {
    case STATUS: power->status &= ~value; break;
    case ENABLED: power->enabled = (power->enabled & kept) | (value & EVENTS_WRITABLE); break;
    case POWER_CONTROL:
        power->control = (power->control & kept) | (value & CONTROL_WRITABLE);
        return value & CONTROL_SLEEP && (value >> 10 & 7) == POWER_SLEEP_TYPE_OFF;
    case POWER_GPE:
        if (offset % 2)
            power->gpe_enabled = byte;
        else
            power->gpe_status &= ~byte;
        break;
    default: break;
    }
    return false;
}

static void block_write(void *device, uint64_t offset, unsigned size, uint64_t value)
{
    struct power *power = device;
    bool off = false;

    uv_mutex_lock(&power->lock);
    for (unsigned i = 0; i < size; i++)
        off |= write_byte(power, offset + i, (uint8_t)(value >> 8 * i));
    update_sci(power);
    uv_mutex_unlock(&power->lock);
    if (off)
        board_report(power->board, BOARD_POWER_OFF, "ACPI power-off");
}

/* Without a keyboard, probes find no controller, but its reset line works. */
static void keyboard_write(void *board, uint64_t offset, unsigned size, uint64_t value)
{
    (void)offset, (void)size;
    if ((value & KEYBOARD_PULSE_MASK) == KEYBOARD_PULSE_RESET)
        board_report(board, BOARD_REBOOT, "keyboard controller reset");
}

static uint64_t port_a_read(void *device, uint64_t offset, unsigned size)
{
    (void)device, (void)offset, (void)size;
    return PORT_A_A20;
}

static void port_a_write(void *board, uint64_t offset, unsigned size, uint64_t value)
{
    (void)offset, (void)size;
    if (value & PORT_A_RESET)
        board_report(board, BOARD_REBOOT, "port 0x92 reset");
}

static uint64_t panic_read(void *device, uint64_t offset, unsigned size)
{
    (void)device, (void)offset, (void)size;
    return PANICKED;
}

static void panic_write(void *board, uint64_t offset, unsigned size, uint64_t value)
{
    (void)offset, (void)size;
    if (value & PANICKED)
        board_report(board, BOARD_PANIC, "the guest's kernel panicked");
}

static uint64_t generation_read(void *device, uint64_t offset, unsigned size)
{
    const struct power *power = device;
    return bytes_load(power->generation + offset, size);
}

void power_init(struct power *power, struct board *board, bool has_keyboard)
{
    static const struct board_region_ops block = {block_read, block_write};
    static const struct board_region_ops keyboard = {.write = keyboard_write};
    static const struct board_region_ops port_a = {port_a_read, port_a_write};
    static const struct board_region_ops panic = {panic_read, panic_write};
    static const struct board_region_ops generation = {.read = generation_read};

    power->board = board;
    uv_mutex_init(&power->lock);
    board_region_create(board, BOARD_PORTS, POWER_PORTS, POWER_PORTS_SIZE, &block, power);
    if (!has_keyboard)
        board_region_create(board, BOARD_PORTS, KEYBOARD_COMMAND_PORT, 1, &keyboard, board);
    board_region_create(board, BOARD_PORTS, PORT_A, 1, &port_a, board);
    board_region_create(board, BOARD_PORTS, POWER_PANIC_PORT, 1, &panic, board);
    board_region_create(board, BOARD_MMIO, LAYOUT_GENERATION_ID, POWER_GENERATION_SIZE, &generation,
                        power);
}

void power_press_button(struct power *power)
{
    uv_mutex_lock(&power->lock);
    power->status |= EVENT_POWER_BUTTON;
    update_sci(power);
    uv_mutex_unlock(&power->lock);
}

bool power_draw_generation(struct power *power, struct error *error)
{
    int result = uv_random(NULL, NULL, power->generation, sizeof power->generation, 0, NULL);

    return result == 0 || error_set(error, ERR_NO_ENTROPY,
                                    "the host gave no random bytes for the VM generation id: %s",
                                    uv_strerror(result));
}

void power_announce_generation(struct power *power)
{
    uv_mutex_lock(&power->lock);
    power->gpe_status |= 1 << POWER_GPE_GENERATION;
    update_sci(power);
    uv_mutex_unlock(&power->lock);
}

void power_state(struct power *power, struct state *state)
{
    state_u16(state, 1, &power->status);
    state_u16(state, 2, &power->enabled);
    state_u16(state, 3, &power->control);
    state_u8(state, 4, &power->gpe_status);
    state_u8(state, 5, &power->gpe_enabled);
    state_bytes(state, 6, power->generation, sizeof power->generation);
    state_check(state,
                !(power->status & ~EVENT_POWER_BUTTON) && !(power->enabled & ~EVENTS_WRITABLE) &&
                    !(power->control & ~CONTROL_WRITABLE) &&
                    !(power->gpe_status & ~(1 << POWER_GPE_GENERATION)),
                "ACPI registers");
}

void power_destroy(struct power *power)
{
    uv_mutex_destroy(&power->lock);
}
