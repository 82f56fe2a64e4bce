/* One queue of a virtio device, with one request at a time and no interrupts. Requests may be made
 * from any ring. */
#pragma once

#include "tests/guests/runtime/guest.h"

enum { POLLED_SIZE = 2 };

struct polled_queue {
    _Alignas(16) volatile struct {
        uint64_t address;
        uint32_t size;
        uint16_t flags, next;
    } descriptors[POLLED_SIZE];
    _Alignas(16) volatile uint16_t available[3 + POLLED_SIZE];
    _Alignas(16) volatile uint16_t used[3 + 4 * POLLED_SIZE];
    volatile uint16_t *doorbell;
};

/* The common registers, at the start of the device's first BAR. */
struct polled_registers {
    uint32_t offered_select, offered, features_select, features;
    uint16_t config_vector, queue_count;
    uint8_t status, generation;
    uint16_t select, size, vector, enable, notify_offset;
    uint32_t addresses[3][2];
};

static volatile uint32_t *polled_function_find(unsigned type)
{
    enum { VENDOR = 0x1af4, FIRST_DEVICE = 0x1040, SLOTS = 32, SLOT_SHIFT = 15 };
    for (uint64_t slot = 0;; slot++) {
        volatile uint32_t *function = (void *)(0xb0000000 + (slot << SLOT_SHIFT));
        check(slot < SLOTS);
        if (*function == ((FIRST_DEVICE + type) << 16 | VENDOR))
            return function;
    }
}

static void polled_start(struct polled_queue *queue, unsigned type, uint32_t features,
                         unsigned index)
{
    enum { COMMAND = 1, BAR0 = 4, MEMORY_AND_DMA = 6, DOORBELLS = 0x3000, NO_INTERRUPTS = 1 };
    enum { VERSION_1 = 1, FEATURES_OK = 0xb, DRIVER_OK = 0xf };
    uint64_t bar = 0xe0000000 + ((uint64_t)type << 20);
    volatile struct polled_registers *registers = (void *)bar;
    volatile uint32_t *function = polled_function_find(type);
    function[BAR0] = bar;
    function[COMMAND] = MEMORY_AND_DMA;
    for (unsigned word = 0; word < 2; word++) {
        registers->features_select = word;
        registers->features = word ? VERSION_1 : features;
    }
    registers->status = FEATURES_OK;
    registers->select = index;
    registers->size = POLLED_SIZE;
    registers->addresses[0][0] = (uint64_t)queue->descriptors;
    registers->addresses[1][0] = (uint64_t)queue->available;
    registers->addresses[2][0] = (uint64_t)queue->used;
    queue->available[0] = NO_INTERRUPTS;
    queue->doorbell = (void *)(bar + DOORBELLS + 4 * index);
    registers->enable = 1;
    registers->status = DRIVER_OK;
}

/* Gives the device bytes to read, if any, and room to write, and waits until it is done. */
static void polled_ask(struct polled_queue *queue, const void *request, uint32_t request_size,
                       volatile void *reply, uint32_t reply_size)
{
    enum { HAS_NEXT = 1, DEVICE_WRITES = 2 };
    queue->descriptors[0].address = (uint64_t)reply;
    queue->descriptors[0].size = reply_size;
    queue->descriptors[0].flags = DEVICE_WRITES;
    queue->descriptors[1].address = (uint64_t)request;
    queue->descriptors[1].size = request_size;
    queue->descriptors[1].flags = HAS_NEXT;
    queue->available[2 + queue->available[1] % POLLED_SIZE] = request != NULL;
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    queue->available[1]++;
    *queue->doorbell = 0;
    while (queue->used[1] != queue->available[1])
        relax();
}
