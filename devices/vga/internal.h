#pragma once

#include "devices/vga.h"

enum { VGA_MEMORY_SIZE = 64 << 20, VGA_BANK_SIZE = 64 << 10, VGA_MAX_SIDE = 16000 };

/* Bochs's registers, and the bits of DISPI_ENABLE. */
enum {
    DISPI_ID,
    DISPI_WIDTH,
    DISPI_HEIGHT,
    DISPI_DEPTH,
    DISPI_ENABLE,
    DISPI_BANK,
    DISPI_VIRTUAL_WIDTH,
    DISPI_VIRTUAL_HEIGHT,
    DISPI_X,
    DISPI_Y,
    DISPI_MEMORY,
    DISPI_COUNT,
};
enum {
    DISPI_ON = 1,
    DISPI_LIMITS = 2,
    DISPI_WIDE_DAC = 0x20,
    DISPI_LINEAR = 0x40,
    DISPI_KEEP = 0x80
};

enum { MISC_COLOUR = 1, VGA_INDEXED_COUNT = 32 };

struct vga_indexed {
    uint8_t index, values[VGA_INDEXED_COUNT];
};

struct vga_registers {
    uint8_t misc, status;
    struct vga_indexed sequencer, graphics, crtc, attributes;
    bool takes_attribute; /* the next write is a value, not an index */
    uint8_t dac_mask, dac[3 * 256];
    uint16_t dac_read, dac_write; /* places in `dac` */
    uint16_t dispi_index, dispi[DISPI_COUNT];
};

struct vga {
    struct device device;
    struct board *board;
    struct pci_function *function;
    struct board_region *window;
    uv_mutex_t lock;
    struct vga_registers registers;
    uint8_t *memory;
    bool is_mapped; /* only once the guest uses it, so that text costs a save nothing */
};

/* The bank that the legacy window holds now is not up to date in `memory`. */
static inline bool vga_is_banked(const struct vga_registers *registers)
{
    return (registers->dispi[DISPI_ENABLE] & (DISPI_ON | DISPI_LINEAR)) == DISPI_ON;
}

static inline uint64_t vga_pixel_size(const struct vga_registers *registers)
{
    return (registers->dispi[DISPI_DEPTH] + 7) / 8 ?: 1;
}

static inline uint64_t vga_stride(const struct vga_registers *registers)
{
    return registers->dispi[DISPI_VIRTUAL_WIDTH] * vga_pixel_size(registers);
}

/* With the lock held. */
void vga_store_bank(struct vga *vga);
