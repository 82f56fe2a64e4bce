/* Which of a card's memory types a guest can map, given the limits of its engine's window.
 *
 * Guests see every type, on any engine, but are told that no buffer or image suits one that their
 * window cannot show. A program that learnt of it on another engine gets a substitute. */
#pragma once

#include "devices/gpu/driver.h"

struct gpu_device;

/* Each has a bit for each type. */
struct gpu_memory_types {
    uint32_t usable;     /* those that can be zeroed and saved */
    uint32_t withheld;   /* mappable, but not through this window */
    uint32_t imported;   /* backed by pages of our own */
    uint32_t substitute; /* one, for those that are withheld */
};

/* Those that have all of `flags`. */
uint32_t gpu_types_with(const VkPhysicalDeviceMemoryProperties *memory,
                        VkMemoryPropertyFlags flags);

/* Fills in what the card's memory allows. */
void gpu_card_read_memory(struct gpu_card *card, const struct gpu_driver *vk,
                          VkPhysicalDevice physical, VkDriverId driver);

/* Whether the card's devices back mappable memory with pages of our own. */
bool gpu_card_imports(const struct gpu_card *card, unsigned window_limits);

VkResult gpu_memory_types_find(struct gpu_device *device);

/* The type that backs what a guest allocates as `type`. */
uint32_t gpu_memory_type_backing(const struct gpu_memory_types *types, uint32_t type);
