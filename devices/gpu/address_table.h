/* The device addresses that guests get, and the table in which shaders look them up.
 *
 * Such an address is a slot's number above an offset, so it survives a restore, and a move of its
 * memory. An access outside the slot's memory reads zeros, or writes to a scrap area. */
#pragma once

#include <stdint.h>

enum {
    GPU_ADDRESS_OFFSET_BITS = 40,
    GPU_ADDRESS_SLOTS = 1 << 16, /* the first is for null, and stays empty */
    GPU_MAX_ADDRESSED_ACCESS = 1 << 16,
};

struct gpu_address_slot {
    uint64_t start, size; /* the driver's address of the memory, and its bytes */
};

struct gpu_address_table {
    struct gpu_address_slot slots[GPU_ADDRESS_SLOTS];
    uint8_t zeros[GPU_MAX_ADDRESSED_ACCESS], scrap[GPU_MAX_ADDRESSED_ACCESS];
};
