/* Keeps digits in memory and on each NVMe disk, for tests of snapshots. Typing "c7" sets slot c to
 * 7 everywhere, "!" flushes the disks, and "?" prints "[MEMORY DISK...]", a digit for each slot or
 * an X for one that is torn. Slots share clusters, and 0 is all zeros.
 *
 * For tests of warm starts, the command line "agent" starts a stand-in agent, and "late agent" does
 * so after half a second. "@" prints "{kernel 1, initrd C, boot N}": a text that tests patch, the
 * initrd's first character, and a number that differs from boot to boot. */
#include "tests/guests/runtime/guest.h"
#include "tests/guests/runtime/stand_in_agent.h"

enum { TICK = 0x40, TICK_NS = 10000000, PERIODIC = 1 << 17, BY_1 = 0xb, LATE_TICKS = 50 };
enum { SERIAL_DATA = 0x3f8, SERIAL_STATUS = 0x3fd, DATA_READY = 1 };
enum { SLOTS = 8, PAGE = 4096, SLOT_PAGES = 64, SLOT_SECTORS = 80, DISKS_MAX = 4 };
enum { QUEUE_SIZE = 4, FLUSH = 0, WRITE = 1, READ = 2, CREATE_SUBMISSIONS = 1, CREATE_RESULTS = 5 };

#define BAR 0xe0000000ull
#define REGISTER(offset) (*(volatile uint32_t *)(BAR + (offset)))

static struct queue {
    _Alignas(PAGE) volatile uint32_t commands[QUEUE_SIZE][16];
    _Alignas(PAGE) volatile uint32_t results[QUEUE_SIZE][4];
    unsigned count;
} queues[2];

static _Alignas(PAGE) volatile uint8_t memory[SLOTS][SLOT_PAGES][PAGE], block[PAGE];

static bool command(unsigned index, uint8_t code, unsigned disk, const volatile void *data,
                    uint32_t word10, uint32_t word11, uint32_t word12)
{
    struct queue *queue = &queues[index];
    unsigned at = queue->count % QUEUE_SIZE, phase = !(queue->count / QUEUE_SIZE % 2);
    volatile uint32_t *words = queue->commands[at];
    words[0] = code, words[1] = disk, words[6] = (uint64_t)data;
    words[10] = word10, words[11] = word11, words[12] = word12;
    REGISTER(0x1000 + 8 * index) = ++queue->count % QUEUE_SIZE;
    while ((queue->results[at][3] >> 16 & 1) != phase)
        relax();
    REGISTER(0x1004 + 8 * index) = queue->count % QUEUE_SIZE;
    return queue->results[at][3] >> 17 == 0;
}

static bool transfer(uint8_t code, unsigned disk, unsigned slot)
{
    return command(1, code, disk, block, slot * SLOT_SECTORS, 0, PAGE / 512 - 1);
}

/* Returns how many disks there are. */
static unsigned controller_start(void)
{
    enum { COMMAND = 1, CLASS, BAR0 = 4, BAR1, MEMORY_AND_DMA = 0x406, SLOT_WORDS = 0x2000 };
    volatile uint32_t *config = (volatile uint32_t *)0xb0000000;
    for (unsigned slot = 0; config[CLASS] >> 8 != 0x010802; slot++, config += SLOT_WORDS)
        check(slot < 32);
    config[BAR0] = BAR, config[BAR1] = 0, config[COMMAND] = MEMORY_AND_DMA;
    REGISTER(0x24) = (QUEUE_SIZE - 1) * 0x10001;
    REGISTER(0x28) = (uint64_t)queues[0].commands;
    REGISTER(0x30) = (uint64_t)queues[0].results;
    REGISTER(0x14) = 0x460001;
    while (!(REGISTER(0x1c) & 1))
        relax();
    uint32_t size_and_id = (QUEUE_SIZE - 1) << 16 | 1;
    check(command(0, CREATE_RESULTS, 0, queues[1].results, size_and_id, 1, 0));
    check(command(0, CREATE_SUBMISSIONS, 0, queues[1].commands, size_and_id, 0x10001, 0));
    unsigned disks = 0;
    while (disks < DISKS_MAX && transfer(READ, disks + 1, 0))
        disks++;
    return disks;
}

static void slot_set(unsigned slot, uint8_t value, unsigned disks)
{
    for (unsigned page = 0; page < SLOT_PAGES; page++)
        memory[slot][page][page] = value;
    for (unsigned at = 0; at < PAGE; at++)
        block[at] = value;
    for (unsigned disk = 1; disk <= disks; disk++)
        check(transfer(WRITE, disk, slot));
}

static void digit_print(const volatile uint8_t *bytes, unsigned count, unsigned stride)
{
    bool is_whole = true;
    for (unsigned i = 0; i < count; i++)
        is_whole = is_whole && bytes[i * stride] == bytes[0];
    outb(SERIAL_DATA, is_whole ? '0' + bytes[0] : 'X');
}

static void report(unsigned disks)
{
    print("[");
    for (unsigned slot = 0; slot < SLOTS; slot++)
        digit_print(memory[slot][0], SLOT_PAGES, PAGE + 1);
    for (unsigned disk = 1; disk <= disks; disk++) {
        print(" ");
        for (unsigned slot = 0; slot < SLOTS; slot++) {
            check(transfer(READ, disk, slot));
            digit_print(block, PAGE, 1);
        }
    }
    print("]\n");
}

static volatile unsigned ticks;

static void on_tick(struct frame *frame)
{
    ticks++;
    apic_write(APIC_EOI, 0);
}

void guest_main(void)
{
    unsigned disks = controller_start(), slot = 0;
    const char initrd[] = {guest_start_info->module_count ? *guest_start_info->modules->bytes : '-',
                           0};
    uint64_t boot = rdtsc();
    bool is_late = guest_command_line_is("late agent");
    bool wants_agent = is_late || guest_command_line_is("agent");
    bool has_agent = false;
    guest_on(TICK, on_tick);
    apic_write(APIC_DIVIDE, BY_1);
    apic_write(APIC_TIMER, PERIODIC | TICK);
    apic_write(APIC_INITIAL_COUNT, TICK_NS);
    print("ready\n");
    for (;; halt()) {
        if (wants_agent && !has_agent && (!is_late || ticks >= LATE_TICKS)) {
            print("agent\n");
            stand_in_agent_start();
            has_agent = true;
        }
        if (has_agent)
            stand_in_agent_poll();
        while (inb(SERIAL_STATUS) & DATA_READY) {
            uint8_t byte = inb(SERIAL_DATA);
            if (byte >= 'a' && byte < 'a' + SLOTS)
                slot = byte - 'a';
            else if (byte >= '0' && byte <= '9')
                slot_set(slot, byte - '0', disks);
            else if (byte == '?')
                report(disks);
            else if (byte == '@')
                print("{kernel 1, initrd %s, boot %u}\n", (uint64_t)initrd, boot);
            for (unsigned disk = 1; byte == '!' && disk <= disks; disk++)
                check(command(1, FLUSH, disk, NULL, 0, 0, 0));
        }
    }
}
