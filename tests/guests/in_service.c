/* Waits inside an interrupt handler, before its EOI, until it finds itself in a restored copy. */
#include "tests/guests/runtime/guest.h"

enum { VECTOR = 0x40, TO_SELF = 1 << 18, MSR_PV_EOI = 0x4b564d04 };

static volatile uint32_t pv_eoi;
static volatile unsigned taken;

static void on_interrupt(struct frame *frame)
{
    if (taken++ == 0) {
        print("may skip the EOI: %u\n", pv_eoi);
        guest_await_copy("in service");
    }
    bool skip;
    __asm__ volatile("btrl $0, %1" : "=@ccc"(skip), "+m"(pv_eoi));
    if (!skip)
        apic_write(APIC_EOI, 0);
}

void guest_main(void)
{
    guest_on(VECTOR, on_interrupt);
    wrmsr(MSR_PV_EOI, (uint64_t)&pv_eoi | 1);
    for (unsigned round = 1; round <= 2; round++) {
        apic_send(0, TO_SELF | VECTOR);
        while (taken < round)
            take_interrupts();
        check_equal(apic_read(APIC_ISR + VECTOR / 32 * 0x10), 0);
    }
}
