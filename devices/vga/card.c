/* The card's registers and memory. */
#include <stdlib.h>

#include "devices/bytes.h"
#include "devices/vga/internal.h"
#include "host/pages.h"

enum { LEGACY_PORTS = 0x3b0, LEGACY_PORT_COUNT = 0x30, DISPI_PORTS = 0x1ce, DISPI_PORT_COUNT = 4 };
enum {
    PORT_ATTRIBUTE = 0x3c0,
    PORT_ATTRIBUTE_READ,
    PORT_MISC,
    PORT_SEQUENCER = 0x3c4,
    PORT_DAC_MASK = 0x3c6,
    PORT_DAC_READ,
    PORT_DAC_WRITE,
    PORT_DAC_DATA,
    PORT_MISC_READ = 0x3cc,
    PORT_GRAPHICS = 0x3ce,
    PORT_CRTC = 0x3d4,
    PORT_STATUS = 0x3da,
};
enum { STATUS_RETRACE = 0x09, DISPI_FIRST_ID = 0xb0c0, DISPI_LAST_ID = 0xb0c5, MAX_DEPTH = 32 };

/* The memory is mapped in pieces, as the kvm engine makes a larger one resident at once. */
enum { MAPPED_PIECE = 8 << 20, SAVED_PIECE = 256 << 10 };

static void memory_map(struct vga *vga)
{
    if (vga->is_mapped)
        return;
    /* What the engine refuses is still reached through the handlers. */
    for (uint64_t offset = 0; offset < VGA_MEMORY_SIZE; offset += MAPPED_PIECE)
        board_region_map(vga->window, offset, vga->memory + offset, MAPPED_PIECE);
    vga->is_mapped = true;
}

static uint64_t memory_read(void *device, uint64_t offset, unsigned size)
{
    return bytes_load(((struct vga *)device)->memory + offset, size);
}

static void memory_write(void *device, uint64_t offset, unsigned size, uint64_t value)
{
    struct vga *vga = device;
    uv_mutex_lock(&vga->lock);
    memory_map(vga);
    bytes_store(vga->memory + offset, size, value);
    uv_mutex_unlock(&vga->lock);
}

static uint8_t *bank_of(const struct vga *vga)
{
    return vga->memory + (size_t)vga->registers.dispi[DISPI_BANK] * VGA_BANK_SIZE;
}

void vga_store_bank(struct vga *vga)
{
    if (vga_is_banked(&vga->registers))
        board_ram_read(vga->board, VGA_WINDOW, bank_of(vga), VGA_BANK_SIZE);
}

static void mode_begin(struct vga *vga, bool keeps_picture)
{
    uint16_t *dispi = vga->registers.dispi;
    dispi[DISPI_VIRTUAL_WIDTH] = dispi[DISPI_WIDTH];
    dispi[DISPI_X] = dispi[DISPI_Y] = 0;
    if (!keeps_picture)
        memset(vga->memory, 0,
               min_u64(vga_stride(&vga->registers) * dispi[DISPI_HEIGHT], VGA_MEMORY_SIZE));
    memory_map(vga);
}

static void dispi_set(struct vga *vga, unsigned index, uint16_t value)
{
    uint16_t *dispi = vga->registers.dispi;
    if (index >= DISPI_COUNT ||
        (index == DISPI_ID && (value < DISPI_FIRST_ID || value > DISPI_LAST_ID)))
        return;
    vga_store_bank(vga);
    if (index == DISPI_ENABLE && value & ~dispi[DISPI_ENABLE] & DISPI_ON)
        mode_begin(vga, value & DISPI_KEEP);
    dispi[index] = index == DISPI_BANK ? value % (VGA_MEMORY_SIZE / VGA_BANK_SIZE) : value;
    if (vga_is_banked(&vga->registers))
        board_ram_write(vga->board, VGA_WINDOW, bank_of(vga), VGA_BANK_SIZE);
}

static uint16_t dispi_get(const struct vga_registers *registers, unsigned index)
{
    bool gives_limits = registers->dispi[DISPI_ENABLE] & DISPI_LIMITS;
    if (gives_limits && index >= DISPI_WIDTH && index <= DISPI_DEPTH)
        return index == DISPI_DEPTH ? MAX_DEPTH : VGA_MAX_SIDE;
    if (index == DISPI_VIRTUAL_HEIGHT)
        return (uint16_t)min_u64(VGA_MEMORY_SIZE / (vga_stride(registers) ?: 1), UINT16_MAX);
    if (index == DISPI_MEMORY)
        return VGA_MEMORY_SIZE / VGA_BANK_SIZE;
    return index < DISPI_COUNT ? registers->dispi[index] : 0;
}

static uint64_t dispi_read(void *device, uint64_t offset, unsigned size)
{
    struct vga *vga = device;
    uv_mutex_lock(&vga->lock);
    uint16_t index = vga->registers.dispi_index;
    uint16_t value = offset ? dispi_get(&vga->registers, index) : index;
    uv_mutex_unlock(&vga->lock);
    return register_extract(value, 0, size);
}

static void dispi_write(void *device, uint64_t offset, unsigned size, uint64_t value)
{
    (void)size;
    struct vga *vga = device;
    uv_mutex_lock(&vga->lock);
    if (offset)
        dispi_set(vga, vga->registers.dispi_index, (uint16_t)value);
    else
        vga->registers.dispi_index = (uint16_t)value;
    uv_mutex_unlock(&vga->lock);
}

/* The CRTC and the status answer at the monochrome ports or the colour ones. This returns the
 * colour port's number for either, and 0 for a port that is switched off. */
static unsigned port_decode(const struct vga_registers *registers, unsigned port)
{
    enum { MONOCHROME = 0x3b0, COLOUR = 0x3d0, ROW = 0xff0 };
    if ((port & ROW) == (registers->misc & MISC_COLOUR ? MONOCHROME : COLOUR))
        return 0;
    return (port & ROW) == MONOCHROME ? port + COLOUR - MONOCHROME : port;
}

/* An index port, with its data port after it. */
static struct vga_indexed *indexed_at(struct vga_registers *registers, unsigned port)
{
    switch (port & ~1u) {
    case PORT_SEQUENCER: return &registers->sequencer;
    case PORT_GRAPHICS: return &registers->graphics;
    case PORT_CRTC: return &registers->crtc;
    default: return NULL;
    }
}

static uint8_t *dac_next(struct vga_registers *registers, uint16_t *place)
{
    uint8_t *value = &registers->dac[*place];
    *place = (*place + 1) % sizeof registers->dac;
    return value;
}

static uint8_t port_read(struct vga_registers *registers, unsigned port)
{
    struct vga_indexed *indexed = indexed_at(registers, port), *attributes = &registers->attributes;
    if (indexed && port & 1)
        return indexed->index < VGA_INDEXED_COUNT ? indexed->values[indexed->index] : 0;
    if (indexed)
        return indexed->index;
    switch (port) {
    case PORT_ATTRIBUTE: return attributes->index;
    case PORT_ATTRIBUTE_READ: return attributes->values[attributes->index % VGA_INDEXED_COUNT];
    case PORT_DAC_MASK: return registers->dac_mask;
    case PORT_DAC_WRITE: return (uint8_t)(registers->dac_write / 3);
    case PORT_DAC_DATA: return *dac_next(registers, &registers->dac_read);
    case PORT_MISC_READ: return registers->misc;
    case PORT_STATUS: /* a program that waits for a retrace, or for its end, goes on at once */
        registers->takes_attribute = false;
        return registers->status ^= STATUS_RETRACE;
    default: return port ? 0 : 0xff;
    }
}

static void port_write(struct vga_registers *registers, unsigned port, uint8_t value)
{
    struct vga_indexed *indexed = indexed_at(registers, port), *attributes = &registers->attributes;
    if (indexed && !(port & 1))
        indexed->index = value;
    else if (indexed && indexed->index < VGA_INDEXED_COUNT)
        indexed->values[indexed->index] = value;
    switch (port) {
    case PORT_ATTRIBUTE:
        if (registers->takes_attribute)
            attributes->values[attributes->index % VGA_INDEXED_COUNT] = value;
        else
            attributes->index = value;
        registers->takes_attribute = !registers->takes_attribute;
        break;
    case PORT_MISC: registers->misc = value; break;
    case PORT_DAC_MASK: registers->dac_mask = value; break;
    case PORT_DAC_READ: registers->dac_read = 3 * value; break;
    case PORT_DAC_WRITE: registers->dac_write = 3 * value; break;
    case PORT_DAC_DATA: *dac_next(registers, &registers->dac_write) = value; break;
    default: break;
    }
}

static uint64_t legacy_read(void *device, uint64_t offset, unsigned size)
{
    struct vga *vga = device;
    uint64_t value = 0;
    uv_mutex_lock(&vga->lock);
    for (unsigned i = 0; i < size; i++) {
        unsigned port = port_decode(&vga->registers, (unsigned)(LEGACY_PORTS + offset + i));
        value |= (uint64_t)port_read(&vga->registers, port) << 8 * i;
    }
    uv_mutex_unlock(&vga->lock);
    return value;
}

static void legacy_write(void *device, uint64_t offset, unsigned size, uint64_t value)
{
    struct vga *vga = device;
    uv_mutex_lock(&vga->lock);
    for (unsigned i = 0; i < size; i++) {
        unsigned port = port_decode(&vga->registers, (unsigned)(LEGACY_PORTS + offset + i));
        port_write(&vga->registers, port, (uint8_t)(value >> 8 * i));
    }
    uv_mutex_unlock(&vga->lock);
}

static void indexed_state(struct vga_indexed *indexed, struct state *state, uint32_t index)
{
    if (!state_enter(state, 2, index))
        return;
    state_u8(state, 1, &indexed->index);
    state_bytes(state, 2, indexed->values, sizeof indexed->values);
    state_leave(state);
}

static void memory_state(struct vga *vga, struct state *state)
{
    bool is_mapped = vga->is_mapped;
    state_bool(state, 12, &is_mapped);
    if (!is_mapped)
        return;
    memory_map(vga);
    for (uint32_t i = 0; i < VGA_MEMORY_SIZE / SAVED_PIECE; i++) {
        uint8_t *piece = vga->memory + (size_t)i * SAVED_PIECE;
        if ((!state_loading(state) && bytes_are_zero(piece, SAVED_PIECE)) ||
            !state_enter(state, 13, i))
            continue;
        state_bytes(state, 1, piece, SAVED_PIECE);
        state_leave(state);
    }
}

static void vga_state(struct device *device, struct state *state)
{
    struct vga *vga = (struct vga *)device;
    struct vga_registers *registers = &vga->registers;
    pci_function_state(vga->function, state, 1);
    indexed_state(&registers->sequencer, state, 0);
    indexed_state(&registers->graphics, state, 1);
    indexed_state(&registers->crtc, state, 2);
    indexed_state(&registers->attributes, state, 3);
    state_u8(state, 3, &registers->misc);
    state_u8(state, 4, &registers->status);
    state_bool(state, 5, &registers->takes_attribute);
    state_u8(state, 6, &registers->dac_mask);
    state_bytes(state, 7, registers->dac, sizeof registers->dac);
    state_u16(state, 8, &registers->dac_read);
    state_u16(state, 9, &registers->dac_write);
    state_u16(state, 10, &registers->dispi_index);
    state_bytes(state, 11, registers->dispi, sizeof registers->dispi);
    memory_state(vga, state);
    state_check(state,
                registers->dac_read < sizeof registers->dac &&
                    registers->dac_write < sizeof registers->dac &&
                    registers->dispi[DISPI_BANK] < VGA_MEMORY_SIZE / VGA_BANK_SIZE,
                "VGA registers");
}

static void vga_destroy(struct device *device)
{
    struct vga *vga = (struct vga *)device;
    for (uint64_t offset = 0; vga->is_mapped && offset < VGA_MEMORY_SIZE; offset += MAPPED_PIECE)
        board_region_unmap(vga->window, offset);
    host_pages_free(vga->memory, VGA_MEMORY_SIZE);
    uv_mutex_destroy(&vga->lock);
    free(vga);
}

struct device *vga_create(struct board *board, struct pci_bus *bus, unsigned slot,
                          struct error *error)
{
    static const struct device_ops ops = {"vga", NULL, NULL, vga_state, vga_destroy};
    static const struct pci_identity identity = {0x1234, 0x1111, 0x1af4, 0x1100,
                                                 .class_code = 0x030000};
    static const struct board_region_ops memory = {memory_read, memory_write},
                                         legacy = {legacy_read, legacy_write},
                                         dispi = {dispi_read, dispi_write};
    struct pci_function *function = pci_function_create(bus, slot, &identity, error);
    if (!function)
        return NULL;
    struct vga *vga = calloc(1, sizeof *vga);
    if (!vga || !(vga->memory = host_pages_allocate(VGA_MEMORY_SIZE))) {
        free(vga);
        error_set(error, ERR_OUT_OF_MEMORY, "no memory for the VGA");
        return NULL;
    }
    vga->device.ops = &ops;
    vga->board = board;
    vga->function = function;
    vga->registers.dispi[DISPI_ID] = DISPI_LAST_ID;
    uv_mutex_init(&vga->lock);
    vga->window =
        pci_add_memory_window(function, 0, PCI_BAR_MEMORY32, VGA_MEMORY_SIZE, &memory, vga);
    board_region_create(board, BOARD_PORTS, LEGACY_PORTS, LEGACY_PORT_COUNT, &legacy, vga);
    board_region_create(board, BOARD_PORTS, DISPI_PORTS, DISPI_PORT_COUNT, &dispi, vga);
    return &vga->device;
}
