/* A device's table of addresses, which address_table.h describes. */
#pragma once

#include "devices/gpu/call.h"

/* The driver's address of the table, which is made if need be; 0 with the error set. */
uint64_t gpu_addresses_table(struct venus_call *call);

/* Writes the memory's present address to its slot, if it has one. */
void gpu_address_update(const struct gpu_memory *memory);

/* Empties its slot, once no shader can be reading that. */
void gpu_address_release(const struct gpu_memory *memory);

void gpu_addresses_close(struct gpu_device *device);
