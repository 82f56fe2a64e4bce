/* Exceptions other than page faults, and code that changes. */
#include "tests/guests/runtime/guest.h"

enum { MSR_EFER = 0xc0000080 };

static void check_arithmetic(void)
{
    static const uint32_t unmasked_divide = 0x1f80 & ~0x200, masked = 0x1f80;
    static const uint16_t x87_unmasked_divide = 0x37f & ~4;
    static const float zero = 0, one = 1;
    check_equal(fault_of("div %1", "c"(0), "a"(1), "d"(0)), FAULT(DE, 0));
    check_equal(fault_of("ldmxcsr %1; movss %2, %%xmm0; divss %3, %%xmm0", "m"(unmasked_divide),
                         "m"(one), "m"(zero)),
                FAULT(XM, 0));
    check_equal(fault_of("ldmxcsr %1", "m"(masked)), NO_FAULT);
    check_equal(
        fault_of("fninit; fldcw %1; fld1; fdivs %2; fwait", "m"(x87_unmasked_divide), "m"(zero)),
        FAULT(MF, 0));
    __asm__ volatile("fninit");
}

static void check_protection(void)
{
    static _Alignas(16) const uint8_t bytes[32];
    check_equal(fault_of("ud2", "a"(0ul)), FAULT(UD, 0));
    check_equal(fault_of("int3", "i"(0)), FAULT(BP, 0));
    check_equal(fault_of("movaps (%1), %%xmm0", "r"(bytes + 1)), FAULT(GP, 0));
    check_equal(fault_of("hlt", "i"(0)), FAULT(GP, 0));
    check_equal(fault_of("out %%al, $0x80", "i"(0)), FAULT(GP, 0));
    check_equal(fault_of("mov %1, %%cr3", "r"(0ul)), FAULT(GP, 0));
    check_equal(fault_of("mov %1, %%es", "r"(KERNEL_DATA)), FAULT(GP, KERNEL_DATA));
}

static void check_changing_code(void)
{
    static volatile uint8_t code[] = {0xb8, 0, 0, 0, 0, 0xc3}; /* mov $0, %eax; ret */
    for (unsigned value = 1; value < 20; value++) {
        code[1] = value;
        check_equal(((unsigned (*)(void))code)(), value);
    }
}

static void as_user(void)
{
    check_arithmetic();
    check_protection();
    check_changing_code();
}

void guest_main(void)
{
    check_equal(fault_of("wrmsr", "c"(MSR_EFER), "a"(0), "d"(1 << 30)), FAULT(GP, 0));
    check_equal(fault_of("wrmsr", "c"(0x12345678), "a"(1), "d"(0)), FAULT(GP, 0));
    check_equal(fault_of("mov %1, %%cr4", "r"(read_register(cr4) | 1 << 15)), FAULT(GP, 0));
    guest_call_user(as_user);
}
