/* Stands in for a system in the service's tests: sends back what is typed, and obeys the power
 * button. A few control characters are commands. */
#include "tests/guests/runtime/guest.h"

enum { TICK = 0x40, TICK_NS = 10000000, PERIODIC = 1 << 17, BY_1 = 0xb };
enum { SERIAL_DATA = 0x3f8, SERIAL_STATUS = 0x3fd, DATA_READY = 1, PM1_STATUS_HIGH = 0x601 };
enum { IGNORE_BUTTON = 'B' & 0x1f, POWER_OFF = 'D' & 0x1f, TELL_COUNT = 'N' & 0x1f };

static void on_tick(struct frame *frame)
{
    apic_write(APIC_EOI, 0);
}

void guest_main(void)
{
    guest_on(TICK, on_tick);
    apic_write(APIC_DIVIDE, BY_1);
    apic_write(APIC_TIMER, PERIODIC | TICK);
    apic_write(APIC_INITIAL_COUNT, TICK_NS);
    print("ready on %u vCPUs\n", guest_cpu_count());
    uint64_t count = 0;
    for (bool obeys_button = true; !(obeys_button && inb(PM1_STATUS_HIGH) & 1); halt()) {
        while (inb(SERIAL_STATUS) & DATA_READY) {
            uint8_t byte = inb(SERIAL_DATA);
            if (byte == POWER_OFF)
                return;
            if (byte == IGNORE_BUTTON)
                obeys_button = false;
            else if (byte == TELL_COUNT)
                print("echoed %u.\n", count);
            else
                outb(SERIAL_DATA, byte), count++;
        }
    }
}
