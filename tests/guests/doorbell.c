/* Asks virtio-rng for bytes many times over, moves the device, and does so again. Prints how many
 * TSC ticks a request took. */
#include "tests/guests/runtime/guest.h"

enum { REQUESTS = 1000, QUEUE_SIZE = 4, NOTIFY_AT = 0x3000, RNG_ID = 0x10441af4 };
enum { FEATURE_SELECT = 8, FEATURES = 12, STATUS = 20, SIZE = 24, ENABLE = 28, ADDRESSES = 32 };

static _Alignas(16) struct {
    uint64_t address;
    uint32_t size;
    uint16_t flags, next;
} descriptors[QUEUE_SIZE];

static _Alignas(16) volatile uint16_t available[3 + QUEUE_SIZE], used[3 + 4 * QUEUE_SIZE];
static uint64_t bytes, bar;

#define REGISTER(bits, offset) (*(volatile uint##bits##_t *)(bar + (offset)))

static void ask_many_times(void)
{
    for (unsigned request = 0; request < REQUESTS; request++) {
        available[1]++;
        REGISTER(16, NOTIFY_AT) = 0;
        while (used[1] != available[1])
            relax();
    }
}

static void queue_start(void)
{
    enum { DEVICE_WRITES = 2, FEATURES_OK = 0xb, DRIVER_OK = 0xf, NO_INTERRUPTS = 1 };
    const volatile void *parts[] = {descriptors, available, used};
    descriptors[0].address = (uint64_t)&bytes;
    descriptors[0].size = sizeof bytes;
    descriptors[0].flags = DEVICE_WRITES;
    available[0] = NO_INTERRUPTS;
    REGISTER(32, FEATURE_SELECT) = 1;
    REGISTER(32, FEATURES) = 1;
    REGISTER(8, STATUS) = FEATURES_OK;
    REGISTER(16, SIZE) = QUEUE_SIZE;
    for (unsigned part = 0; part < 3; part++)
        REGISTER(32, ADDRESSES + 8 * part) = (uint64_t)parts[part];
    REGISTER(16, ENABLE) = 1;
    REGISTER(8, STATUS) = DRIVER_OK;
}

void guest_main(void)
{
    enum { ID, COMMAND, BAR0 = 4, MEMORY_AND_DMA = 6, SLOT_WORDS = 0x2000 };
    volatile uint32_t *config = (volatile uint32_t *)0xb0000000;
    for (unsigned slot = 0; config[ID] != RNG_ID; slot++, config += SLOT_WORDS)
        check(slot < 32);
    config[BAR0] = bar = 0xe0000000;
    config[COMMAND] = MEMORY_AND_DMA;
    queue_start();
    guest_call_user(ask_many_times);

    config[BAR0] = bar = 0xe0100000;
    uint64_t start = rdtsc();
    guest_call_user(ask_many_times);
    print("%u ticks\n", (rdtsc() - start) / REQUESTS);
}
