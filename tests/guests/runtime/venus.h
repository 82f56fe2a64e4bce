/* Enough of the Venus protocol to copy within a buffer, for one guest to include. Commands and
 * structs go by their numbers, with Vulkan's name beside each. */
#pragma once

#include "tests/guests/runtime/virtio_gpu.h"

enum { RING = 1, INSTANCE, PHYSICAL, DEVICE, QUEUE, POOL, FENCE, FIRST_FREE_ID };
enum { RING_HEAD, RING_TAIL, RING_STATUS, RING_FATAL = 2 }; /* words, and a status bit */
enum { RING_AT = 64, RING_SIZE = 1024, REPLY_AT = 2048, MOST_TYPES = 32 };

#define SHARED ((volatile uint32_t *)WINDOW)
#define ONE WIDE(1) /* the count before what a pointer points at */
#define NONE WIDE(0)
#define INFO(type) ONE, (type), NONE
#define NEW(id) NONE, ONE, WIDE(id) /* no allocator, and the new object's id */

static uint32_t ring_tail;

static void ring_put(const uint32_t *words, unsigned count)
{
    for (unsigned i = 0; i < count; i++, ring_tail += 4)
        SHARED[(RING_AT + ring_tail % RING_SIZE) / 4] = words[i];
}

/* Returns the reply, past its command's number. */
static const volatile uint32_t *call(uint32_t number, const uint32_t *words, unsigned count)
{
    enum { SET_REPLY_STREAM = 178, NOTIFY_RING = 190, WANTS_REPLY = 1 };
    ring_put(WORDS(SET_REPLY_STREAM, 0, ONE, RING, WIDE(REPLY_AT), WIDE(PAGE - REPLY_AT)));
    ring_put(WORDS(number, WANTS_REPLY));
    ring_put(words, count);
    SHARED[RING_TAIL] = ring_tail;
    check_equal(command(SUBMIT, WORDS(24, 0, NOTIFY_RING, 0, WIDE(RING), ring_tail, 0)), OK);
    while (SHARED[RING_HEAD] != ring_tail)
        check(!(SHARED[RING_STATUS] & RING_FATAL));
    return SHARED + REPLY_AT / 4 + 1;
}

#define CALL(number, ...) call(number, WORDS(__VA_ARGS__))
#define MUST(...) check_equal(*CALL(__VA_ARGS__), 0)

/* The ring takes the window's first page. */
static void venus_start(void)
{
    blob_create(RING, 0, PAGE);
    blob_map(RING, 0);
    check_equal(command(SUBMIT, /* vkCreateRingMESA */
                        WORDS(124, 0, 188, 0, WIDE(RING), INFO(1000384000), 0, RING, WIDE(0),
                              WIDE(REPLY_AT), WIDE(0), WIDE(4 * RING_HEAD), WIDE(4 * RING_TAIL),
                              WIDE(4 * RING_STATUS), WIDE(RING_AT), WIDE(RING_SIZE), NONE, NONE)),
                OK);
    /* vkCreateInstance, vkEnumeratePhysicalDevices, vkCreateDevice, vkGetDeviceQueue2 */
    MUST(0, INFO(1), 0, NONE, 0, NONE, 0, NONE, NEW(INSTANCE));
    MUST(2, WIDE(INSTANCE), ONE, 1, ONE, WIDE(PHYSICAL));
    MUST(11, WIDE(PHYSICAL), INFO(3), 0, 0, NONE, 0, NONE, 0, NONE, NONE, NEW(DEVICE));
    CALL(155, WIDE(DEVICE), INFO(1000145003), 0, 0, 0, ONE, WIDE(QUEUE));
    /* vkCreateCommandPool, vkCreateFence */
    MUST(85, WIDE(DEVICE), INFO(39), 0, 0, NEW(POOL));
    MUST(35, WIDE(DEVICE), INFO(8), 0, NEW(FENCE));
}

/* vkGetPhysicalDeviceMemoryProperties2. Returns 0 past the last type. */
static uint32_t memory_type_flags(unsigned type)
{
    const volatile uint32_t *found =
        CALL(152, WIDE(PHYSICAL), INFO(1000059006), WIDE(MOST_TYPES), WIDE(16));
    return type < found[5] ? found[8 + 2 * type] : 0;
}

/* vkCreateBuffer, for transfers, and vkGetBufferMemoryRequirements2. Returns the suitable types. */
static uint32_t buffer_create(uint32_t buffer, uint64_t size)
{
    MUST(50, WIDE(DEVICE), INFO(12), 0, WIDE(size), 3, 0, 0, NONE, NEW(buffer));
    return CALL(145, WIDE(DEVICE), INFO(1000146000), WIDE(buffer), INFO(1000146003))[9];
}

/* vkAllocateMemory and vkBindBufferMemory2. False if there is no such memory. */
static bool buffer_back(uint32_t buffer, uint32_t memory, unsigned type, uint64_t size)
{
    if (*CALL(21, WIDE(DEVICE), INFO(5), WIDE(size), type, NEW(memory)))
        return false;
    MUST(138, WIDE(DEVICE), 1, INFO(1000157000), WIDE(buffer), WIDE(memory), WIDE(0));
    return true;
}

/* Records a copy of the buffer's first `size` bytes to the next, for the CPU to read. */
static void copy_record(uint32_t commands, uint32_t buffer, uint64_t size)
{
    enum { TRANSFER = 0x1000, HOST = 0x4000, TRANSFER_WRITE = 0x1000, HOST_READ = 0x2000 };
    /* vkAllocateCommandBuffers, vkBeginCommandBuffer */
    MUST(88, WIDE(DEVICE), INFO(40), WIDE(POOL), 0, 1, ONE, WIDE(commands));
    MUST(90, WIDE(commands), INFO(42), 0, NONE);
    /* vkCmdCopyBuffer, vkCmdPipelineBarrier, vkEndCommandBuffer */
    CALL(112, WIDE(commands), WIDE(buffer), WIDE(buffer), 1, ONE, WIDE(0), WIDE(size), WIDE(size));
    CALL(126, WIDE(commands), TRANSFER, HOST, 0, 1, INFO(46), TRANSFER_WRITE, HOST_READ, 0, NONE, 0,
         NONE);
    MUST(91, WIDE(commands));
}

/* vkQueueSubmit, vkWaitForFences, vkResetFences */
static void commands_run(uint32_t commands)
{
    MUST(18, WIDE(QUEUE), 1, INFO(4), 0, NONE, NONE, 1, ONE, WIDE(commands), 0, NONE, WIDE(FENCE));
    MUST(39, WIDE(DEVICE), 1, ONE, WIDE(FENCE), true, WIDE(UINT64_MAX));
    MUST(37, WIDE(DEVICE), 1, ONE, WIDE(FENCE));
}
