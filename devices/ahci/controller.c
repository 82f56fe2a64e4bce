/* The controller's own registers and life cycle. */
#include <stdlib.h>

#include "devices/ahci/ahci.h"

enum { CAPABILITIES = 0, CONTROL = 4, INTERRUPTING = 8, PORTS_IMPLEMENTED = 12, VERSION = 16 };
enum { PORTS_AT = 0x100, PORT_SIZE = 0x80, BAR_SIZE = 0x2000, REGISTER_BAR = 5 };
enum { RESET = 1, INTERRUPTS_ENABLED = 2 };

#define AHCI_ENABLED (UINT32_C(1) << 31)
/* 64-bit addresses, NCQ, list override, 6 Gb/s, no legacy mode, multi-block PIO and 32 slots. */
#define FEATURES (UINT32_C(3) << 30 | 1 << 24 | 3 << 20 | 1 << 18 | 1 << 15 | (AHCI_SLOTS - 1) << 8)

void ahci_unlock_and_interrupt(struct ahci *ahci)
{
    for (unsigned i = 0; i < ahci->set.count; i++) {
        const uint32_t *registers = ahci->ports[i].registers;
        if (registers[PORT_EVENTS] & registers[PORT_ENABLED_EVENTS])
            ahci->interrupting |= 1U << i;
    }
    bool level = ahci->interrupts_enabled && ahci->interrupting;
    if (!pci_msix_enabled(ahci->function))
        pci_set_intx(ahci->function, level);
    else if (level && ahci->news)
        pci_msix_notify(ahci->function, 0);
    ahci->news = false;
    uv_mutex_unlock(&ahci->lock);
}

static void reset(struct ahci *ahci)
{
    for (unsigned i = 0; i < ahci->set.count; i++)
        ahci_port_reset(&ahci->ports[i]);
    ahci->interrupts_enabled = false;
    ahci->interrupting = 0;
}

static struct ahci_port *port_at(struct ahci *ahci, uint64_t offset)
{
    uint64_t index = (offset - PORTS_AT) / PORT_SIZE;
    bool exists = index < ahci->set.count && offset % PORT_SIZE / 4 < PORT_REGISTERS;
    return exists ? &ahci->ports[index] : NULL;
}

static uint32_t read_register(struct ahci *ahci, uint64_t offset)
{
    switch (offset) {
    case CAPABILITIES: return FEATURES | (ahci->set.count - 1);
    case CONTROL: return AHCI_ENABLED | (ahci->interrupts_enabled ? INTERRUPTS_ENABLED : 0);
    case INTERRUPTING: return ahci->interrupting;
    case PORTS_IMPLEMENTED: return UINT32_MAX >> (32 - ahci->set.count);
    case VERSION: return 0x00010301;
    default: break;
    }
    const struct ahci_port *port = port_at(ahci, offset);
    return port ? port->registers[offset % PORT_SIZE / 4] : 0;
}

static uint64_t read_bar(void *device, uint64_t offset, unsigned size)
{
    struct ahci *ahci = device;
    uv_mutex_lock(&ahci->lock);
    uint64_t value = read_register(ahci, align_down(offset, 4));
    if (offset % 4 + size > 4)
        value |= (uint64_t)read_register(ahci, align_down(offset, 4) + 4) << 32;
    uv_mutex_unlock(&ahci->lock);
    return register_extract(value, offset % 4, size);
}

static void write_register(struct ahci *ahci, uint64_t offset, uint32_t value)
{
    if (offset == CONTROL && value & RESET) {
        reset(ahci);
    } else if (offset == CONTROL) {
        ahci->interrupts_enabled = value & INTERRUPTS_ENABLED;
        ahci->news = true;
    } else if (offset == INTERRUPTING) {
        ahci->interrupting &= ~value;
        ahci->news = true; /* a port that still has events sends another message */
    } else if (port_at(ahci, offset)) {
        ahci_port_write(port_at(ahci, offset), offset % PORT_SIZE / 4, value);
    }
}

static void write_bar(void *device, uint64_t offset, unsigned size, uint64_t value)
{
    struct ahci *ahci = device;
    if (size < 4 || offset % 4)
        return;
    uv_mutex_lock(&ahci->lock);
    write_register(ahci, offset, (uint32_t)value);
    if (size == 8)
        write_register(ahci, offset + 4, (uint32_t)(value >> 32));
    ahci_unlock_and_interrupt(ahci);
}

static void pause_device(struct device *device)
{
    disk_set_drain(&((struct ahci *)device)->set);
}

static void resume_device(struct device *device)
{
    struct ahci *ahci = (struct ahci *)device;
    uv_mutex_lock(&ahci->lock);
    for (struct ahci_port *port = ahci->ports; port < ahci->ports + ahci->set.count; port++) {
        uint32_t slots = port->postponed;
        port->postponed = 0;
        ahci_start_slots(port, slots);
    }
    ahci_unlock_and_interrupt(ahci);
}

static void device_state(struct device *device, struct state *state)
{
    struct ahci *ahci = (struct ahci *)device;
    pci_function_state(ahci->function, state, 1);
    disk_set_state(&ahci->set, state, 2);
    state_bool(state, 3, &ahci->interrupts_enabled);
    state_u32(state, 4, &ahci->interrupting);
    state_check(state, !(ahci->interrupting & ~read_register(ahci, PORTS_IMPLEMENTED)),
                "AHCI interrupt status");
    for (unsigned i = 0; i < ahci->set.count; i++) {
        if (state_enter(state, 5, i)) {
            ahci_port_state(&ahci->ports[i], state);
            state_leave(state);
        }
    }
}

static void destroy_device(struct device *device)
{
    struct ahci *ahci = (struct ahci *)device;
    pause_device(device);
    for (unsigned i = 0; i < ahci->set.count * AHCI_SLOTS; i++) {
        struct ahci_slot *slot = &ahci->ports[i / AHCI_SLOTS].slots[i % AHCI_SLOTS];
        scsi_command_free(&slot->command);
        dma_list_free(&slot->buffers);
        free(slot->discards);
    }
    uv_cond_destroy(&ahci->progress);
    uv_mutex_destroy(&ahci->lock);
    free(ahci);
}

struct device *ahci_create(const struct disk_controller_config *config, struct error *error)
{
    static const struct device_ops ops = {"ahci", pause_device, resume_device, device_state,
                                          destroy_device};
    static const struct board_region_ops bar_ops = {read_bar, write_bar};
    static const struct pci_identity identity = {.vendor = 0x8086,
                                                 .device = 0x2922, /* ICH9 */
                                                 .subsystem_vendor = 0x1af4,
                                                 .subsystem = 0x1100,
                                                 .class_code = 0x010601,
                                                 .revision = 2,
                                                 .uses_intx = true};
    struct ahci *ahci = calloc(1, sizeof *ahci + config->disk_count * sizeof ahci->ports[0]);
    if (!ahci) {
        error_set(error, ERR_OUT_OF_MEMORY, "no memory for AHCI");
        return NULL;
    }
    if (disk_set_init(&ahci->set, config, error))
        ahci->function = pci_function_create(config->bus, config->slot, &identity, error);
    if (!ahci->function) {
        free(ahci);
        return NULL;
    }
    ahci->device.ops = &ops;
    ahci->board = config->board;
    uv_mutex_init(&ahci->lock);
    uv_cond_init(&ahci->progress);
    for (unsigned i = 0; i < ahci->set.count; i++) {
        ahci->ports[i].ahci = ahci;
        ahci->ports[i].disk = ahci->set.disks[i];
    }
    pci_add_bar(ahci->function, REGISTER_BAR, PCI_BAR_MEMORY32, BAR_SIZE, &bar_ops, ahci);
    pci_add_msix(ahci->function, 0, 1);
    reset(ahci);
    return &ahci->device;
}
