/* A driver for virtio-gpu's control queue and window, for one guest to include. */
#pragma once

#include "tests/guests/runtime/guest.h"

enum { QUEUE_SIZE = 4, NOTIFY_AT = 0x3000, GPU_ID = 0x10501af4, PAGE = 4096, LARGE_PAGE = 2 << 20 };
enum { FEATURE_SELECT = 8, FEATURES = 12, STATUS = 20, SIZE = 24, ENABLE = 28, ADDRESSES = 32 };
enum { UNREF = 0x102, CREATE_BLOB = 0x10c, CREATE_CONTEXT = 0x200, SUBMIT = 0x207 };
enum { MAP = 0x208, UNMAP = 0x209, OK = 0x1100, OK_MAP_INFO = 0x1106, HEADER_WORDS = 6 };
enum { CONTEXT = 1, CACHED = 1, OPEN_TO_ALL = 7 };

#define WINDOW (UINT64_C(256) << 30)
#define WORDS(...) (const uint32_t[]){__VA_ARGS__}, sizeof(uint32_t[]){__VA_ARGS__} / 4
#define WIDE(value) (uint32_t)(value), (uint64_t)(value) >> 32

static _Alignas(16) volatile uint64_t descriptors[2 * QUEUE_SIZE];
static _Alignas(16) volatile uint16_t available[3 + QUEUE_SIZE], used[3 + 4 * QUEUE_SIZE];
static volatile uint32_t request[48], reply[8];
static _Alignas(PAGE) volatile uint64_t directory[512];
static uint64_t bar;

#define REGISTER(bits, offset) (*(volatile uint##bits##_t *)(bar + (offset)))

static void queue_start(void)
{
    enum { NEXT = 1, DEVICE_WRITES = 2, FEATURES_OK = 0xb, DRIVER_OK = 0xf, NO_INTERRUPTS = 1 };
    descriptors[0] = (uint64_t)request;
    descriptors[1] = sizeof request | (uint64_t)NEXT << 32 | UINT64_C(1) << 48;
    descriptors[2] = (uint64_t)reply;
    descriptors[3] = sizeof reply | (uint64_t)DEVICE_WRITES << 32;
    available[0] = NO_INTERRUPTS;
    REGISTER(32, FEATURE_SELECT) = 1;
    REGISTER(32, FEATURES) = 1;
    REGISTER(8, STATUS) = FEATURES_OK;
    REGISTER(16, SIZE) = QUEUE_SIZE;
    REGISTER(32, ADDRESSES) = (uint64_t)descriptors;
    REGISTER(32, ADDRESSES + 8) = (uint64_t)available;
    REGISTER(32, ADDRESSES + 16) = (uint64_t)used;
    REGISTER(16, ENABLE) = 1;
    REGISTER(8, STATUS) = DRIVER_OK;
}

/* All commands are for CONTEXT. What the body leaves out is zero. */
static uint32_t command(uint32_t type, const uint32_t *body, unsigned count)
{
    request[0] = type;
    request[4] = CONTEXT;
    for (unsigned i = 0; HEADER_WORDS + i < sizeof request / 4; i++)
        request[HEADER_WORDS + i] = i < count ? body[i] : 0;
    available[1]++;
    REGISTER(16, NOTIFY_AT) = 0;
    while (used[1] != available[1])
        relax();
    return reply[0];
}

/* Of a VkDeviceMemory, or of plain shared memory if `memory` is 0. */
static void blob_create(uint32_t resource, uint64_t memory, uint64_t size)
{
    enum { ON_HOST = 2, MAPPABLE = 1 };
    check_equal(
        command(CREATE_BLOB, WORDS(resource, ON_HOST, MAPPABLE, 0, WIDE(memory), WIDE(size))), OK);
}

/* Returns how the guest is to cache it. */
static uint32_t blob_map(uint32_t resource, uint64_t offset)
{
    check_equal(command(MAP, WORDS(resource, 0, WIDE(offset))), OK_MAP_INFO);
    return reply[HEADER_WORDS];
}

/* Enters a part of the window's first GiB in the page tables, once. */
static void window_open(uint64_t offset, uint64_t size, uint32_t cache)
{
    enum { UNCACHED = 0x10, LARGE = 0x80 };
    for (uint64_t at = offset; at < offset + size; at += LARGE_PAGE)
        directory[at / LARGE_PAGE] =
            (WINDOW + at) | LARGE | OPEN_TO_ALL | (cache == CACHED ? 0 : UNCACHED);
}

static void gpu_start(void)
{
    enum { VENDOR, COMMAND, BAR0 = 4, MEMORY_AND_DMA = 6, SLOT_WORDS = 0x2000, VENUS = 4 };
    volatile uint32_t *config = (volatile uint32_t *)0xb0000000;
    for (unsigned slot = 0; config[VENDOR] != GPU_ID; slot++, config += SLOT_WORDS)
        check(slot < 32);
    bar = config[BAR0];
    config[COMMAND] = MEMORY_AND_DMA;
    window_open(0, LARGE_PAGE, CACHED);
    uint64_t *gigabytes = (uint64_t *)(guest_pml4[0] & -(uint64_t)PAGE);
    gigabytes[WINDOW >> 30] = (uint64_t)directory | OPEN_TO_ALL;
    write_register(cr3, read_register(cr3));
    queue_start();
    check_equal(command(CREATE_CONTEXT, WORDS(0, VENUS)), OK);
}
