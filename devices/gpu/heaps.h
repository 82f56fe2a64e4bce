/* How much memory a guest's program can get: what the host has free, within the VM's limits. */
#pragma once

#include "devices/gpu/context.h"

/* The limit for a VM that is given none. Each heap is also limited to its own size. */
uint64_t gpu_heaps_total(const struct gpu_adapter *adapter);

VkPhysicalDeviceMemoryBudgetPropertiesEXT gpu_heaps_budget(struct gpu_context *context);

/* Whether a command should be tried again later, as memory is on its way back. */
bool gpu_memory_is_being_freed(const struct venus_call *call);
