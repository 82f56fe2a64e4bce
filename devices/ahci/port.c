/* A port's registers. */
#include "devices/ahci/ahci.h"

enum { SPUN_UP_AND_POWERED = 6, OVERRIDE = 8, RECEIVING = 1 << 14, RUNNING = 1 << 15 };
enum { COMMAND_WRITABLE = PORT_START | PORT_RECEIVE | 3 << 24 };
enum { LINK_UP = 0x133, LINK_RESET = 1, LINK_DETECTION = 15, LINK_CONTROL_WRITABLE = 0xfff };
enum { LIST_ALIGNMENT = 1024, FIS_ALIGNMENT = 256, DATA_REQUEST = 8, FASTEST_UDMA = 0x46 };

static uint32_t command_register(uint32_t value)
{
    return (value & COMMAND_WRITABLE) | SPUN_UP_AND_POWERED | (value & PORT_START ? RUNNING : 0) |
           (value & PORT_RECEIVE ? RECEIVING : 0);
}

static void stop(struct ahci_port *port)
{
    port->registers[PORT_COMMAND] = command_register(port->registers[PORT_COMMAND] & ~PORT_START);
    while (port->running)
        uv_cond_wait(&port->ahci->progress, &port->ahci->lock);
    port->registers[PORT_ISSUED] = port->registers[PORT_ACTIVE] = port->postponed = 0;
    port->halted = false;
}

void ahci_port_reset(struct ahci_port *port)
{
    stop(port);
    memset(&port->registers[PORT_EVENTS], 0, (PORT_REGISTERS - PORT_EVENTS) * sizeof(uint32_t));
    port->registers[PORT_COMMAND] = command_register(0);
    port->registers[PORT_LINK_STATUS] = LINK_UP;
    port->write_cache = true;
    port->transfer_mode = FASTEST_UDMA;
    port->multiple = 16;
    ahci_announce_device(port);
}

static void write_command(struct ahci_port *port, uint32_t value)
{
    uint32_t *registers = port->registers;
    bool opening = value & ~registers[PORT_COMMAND] & PORT_RECEIVE;
    if (registers[PORT_COMMAND] & ~value & PORT_START)
        stop(port);
    registers[PORT_COMMAND] = command_register(value);
    if (value & OVERRIDE)
        registers[PORT_TASK_FILE] &= ~(uint32_t)(ATA_BUSY | DATA_REQUEST);
    if (opening && !(value & PORT_START))
        ahci_announce_device(port);
}

static void write_link_control(struct ahci_port *port, uint32_t value)
{
    uint32_t *registers = port->registers;
    bool was_down = registers[PORT_LINK_CONTROL] & LINK_DETECTION;
    registers[PORT_LINK_CONTROL] = value & LINK_CONTROL_WRITABLE;
    registers[PORT_LINK_STATUS] = value & LINK_DETECTION ? 0 : LINK_UP;
    if (value & LINK_RESET)
        stop(port);
    else if (was_down && !(value & LINK_DETECTION))
        ahci_announce_device(port);
}

void ahci_port_write(struct ahci_port *port, unsigned index, uint32_t value)
{
    uint32_t *registers = port->registers;
    bool started = registers[PORT_COMMAND] & PORT_START;
    switch (index) {
    case PORT_LIST: registers[index] = (uint32_t)align_down(value, LIST_ALIGNMENT); break;
    case PORT_FIS: registers[index] = (uint32_t)align_down(value, FIS_ALIGNMENT); break;
    case PORT_LIST_HIGH:
    case PORT_FIS_HIGH: registers[index] = value; break;
    case PORT_ENABLED_EVENTS:
        registers[index] = value;
        port->ahci->news = true;
        break;
    case PORT_EVENTS:
    case PORT_LINK_ERROR: registers[index] &= ~value; break;
    case PORT_COMMAND: write_command(port, value); break;
    case PORT_LINK_CONTROL: write_link_control(port, value); break;
    case PORT_ACTIVE: registers[index] |= started ? value : 0; break;
    case PORT_ISSUED:
        value &= started ? ~(registers[index] | port->running | port->postponed) : 0;
        registers[index] |= value;
        ahci_start_slots(port, value);
        break;
    default: break;
    }
}

void ahci_port_state(struct ahci_port *port, struct state *state)
{
    const uint32_t *registers = port->registers;
    state_bytes(state, 1, port->registers, sizeof port->registers);
    state_u32(state, 2, &port->postponed);
    state_bool(state, 3, &port->halted);
    state_bool(state, 4, &port->write_cache);
    state_u8(state, 5, &port->transfer_mode);
    state_u8(state, 6, &port->multiple);
    state_bytes(state, 7, port->queue_error, sizeof port->queue_error);
    state_u32(state, 8, &port->sense);
    state_check(state,
                registers[PORT_LIST] % LIST_ALIGNMENT == 0 &&
                    registers[PORT_FIS] % FIS_ALIGNMENT == 0 &&
                    registers[PORT_COMMAND] == command_register(registers[PORT_COMMAND]) &&
                    registers[PORT_LINK_CONTROL] <= LINK_CONTROL_WRITABLE,
                "AHCI port registers");
}
