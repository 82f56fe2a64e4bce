/* What the renderer tells Berth's Vulkan layer in a guest, past Mesa.
 *
 * The layer asks for the sparse properties of a kind of image that no card has: linear,
 * one-dimensional, with 64 samples. Mesa passes that question on, and any other host answers with
 * none. Berth's answer is a run of facts, in the bytes of those VkSparseImageFormatProperties. */
#pragma once

#include <stdint.h>

/* The values of VkImageUsageFlags that ask each question. */
enum gpu_question {
    GPU_ASK_CARD = 1,   /* what does not change */
    GPU_ASK_MEMORY = 2, /* the budget, as it is now */
};

/* `size` bytes follow, a multiple of four. Unless `kind` is one of those below, it is a
 * VkStructureType, and they are that struct's members after pNext. Unknown kinds are skipped. */
struct gpu_fact {
    uint32_t kind, size;
};

enum {
    GPU_FACT_END,
    GPU_FACT_EXTENSION,      /* a VkExtensionProperties */
    GPU_FACT_DRIVER_VERSION, /* as in VkPhysicalDeviceProperties */
};
