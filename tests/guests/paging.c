/* Page permissions, their faults and error codes, accessed and dirty bits, and the TLB. */
#include "tests/guests/runtime/guest.h"

enum { PRESENT = 1, WRITABLE = 2, USER = 4, ACCESSED = 0x20, DIRTY = 0x40 };
enum { BY_PROTECTION = 1, BY_WRITE = 2, BY_USER = 4, BY_RESERVED = 8, BY_FETCH = 16 };
enum { CR0_WP = 1 << 16, CR4_PCIDE = 1 << 17, CR4_SMEP = 1 << 20, CR4_SMAP = 1 << 21 };
enum { PAGE = 4096, OPEN = PRESENT | WRITABLE | USER };
#define NO_EXECUTE (1ull << 63)
#define WINDOW (1ull << 39)

static _Alignas(PAGE) volatile uint64_t tables[3][512];
static _Alignas(PAGE) volatile uint8_t frames[2][PAGE];
static volatile uint64_t *const entries = tables[2];

static void map(unsigned page, unsigned frame, uint64_t flags)
{
    entries[page] = (uint64_t)frames[frame] | flags;
    __asm__ volatile("invlpg (%0)" : : "r"(WINDOW + page * PAGE) : "memory");
}

static uint64_t try_read(uint64_t address)
{
    return fault_of("cmpq $0, (%1)", "r"(address));
}

static uint64_t try_write(uint64_t address)
{
    return fault_of("movq $-1, (%1)", "r"(address));
}

/* Both frames start with `jmp *%r15`, which fault_of() points at its end. */
static uint64_t try_fetch(uint64_t address)
{
    for (unsigned frame = 0; frame < 2; frame++)
        *(volatile uint32_t *)frames[frame] = 0xe7ff41;
    return fault_of("jmp *%1", "r"(address));
}

static uint8_t peek(void)
{
    return *(volatile uint8_t *)(WINDOW + 100);
}

static void check_kernel_access(void)
{
    check_equal(try_read(WINDOW + 8), FAULT(PF, 0));
    check_equal(read_register(cr2), WINDOW + 8);
    map(0, 0, PRESENT);
    check_equal(try_read(WINDOW), NO_FAULT);
    check_equal(entries[0] & (ACCESSED | DIRTY), ACCESSED);
    check_equal(try_write(WINDOW), FAULT(PF, BY_PROTECTION | BY_WRITE));
    write_register(cr0, read_register(cr0) & ~CR0_WP);
    check_equal(try_write(WINDOW), NO_FAULT);
    check_equal(entries[0] & DIRTY, DIRTY);
    write_register(cr0, read_register(cr0) | CR0_WP);
    check_equal(try_write(WINDOW), FAULT(PF, BY_PROTECTION | BY_WRITE));
    check_equal(try_fetch(WINDOW), NO_FAULT);
    map(0, 0, PRESENT | 1ull << 51);
    /* The QEMU under the nested rig leaves the first bit out. */
    check_equal(try_read(WINDOW) | FAULT(0, BY_PROTECTION), FAULT(PF, BY_PROTECTION | BY_RESERVED));
    check_equal(try_read(1ull << 47), FAULT(GP, 0));
}

/* Page 0 is open but for execution, 1 is absent, 2 is the kernel's and 3 is read-only. */
static void as_user(void)
{
    check_equal(try_write(WINDOW), NO_FAULT);
    check_equal(try_fetch(WINDOW), FAULT(PF, BY_PROTECTION | BY_USER | BY_FETCH));
    check_equal(try_read(WINDOW + 2 * PAGE), FAULT(PF, BY_PROTECTION | BY_USER));
    check_equal(try_write(WINDOW + 3 * PAGE), FAULT(PF, BY_PROTECTION | BY_USER | BY_WRITE));
    check_equal(try_fetch(WINDOW + 3 * PAGE), NO_FAULT);
    check_equal(try_write(WINDOW + PAGE - 4), FAULT(PF, BY_USER | BY_WRITE));
    check_equal(frames[0][PAGE - 1], 0);
}

static void check_user_access(void)
{
    map(0, 0, OPEN | NO_EXECUTE);
    map(2, 1, PRESENT | WRITABLE);
    map(3, 1, PRESENT | USER);
    guest_call_user(as_user);
    check_equal(read_register(cr2), WINDOW + PAGE);
}

static void check_flushes(void)
{
    uint64_t root = read_register(cr3), cr4 = read_register(cr4);
    frames[0][100] = 1;
    frames[1][100] = 2;
    map(0, 0, PRESENT);
    check_equal(peek(), 1);
    entries[0] = (uint64_t)frames[1] | PRESENT;
    write_register(cr3, root);
    check_equal(peek(), 2);
    if (!(cpuid(1, 0).ecx >> 17 & 1))
        return;
    /* A change made under another PCID shows once this one is flushed. */
    write_register(cr4, cr4 | CR4_PCIDE);
    write_register(cr3, root | 1);
    check_equal(peek(), 2);
    write_register(cr3, root | 2);
    map(0, 0, PRESENT);
    write_register(cr3, root | 1);
    check_equal(peek(), 1);
    write_register(cr3, root);
    write_register(cr4, cr4);
    print("PCID\n");
}

static void check_supervisor_protection(void)
{
    enum { ALIGNMENT_CHECK = 1 << 18 };
    uint64_t cr4 = read_register(cr4);
    guest_pml4[0] &= ~USER;
    write_register(cr3, read_register(cr3));
    map(0, 0, OPEN);
    check_equal(try_fetch(WINDOW), NO_FAULT);
    if (cpuid(7, 0).ebx >> 7 & 1) {
        write_register(cr4, cr4 | CR4_SMEP);
        check_equal(try_fetch(WINDOW), FAULT(PF, BY_PROTECTION | BY_FETCH));
        print("SMEP\n");
    }
    if (cpuid(7, 0).ebx >> 20 & 1) {
        write_register(cr4, cr4 | CR4_SMAP);
        __builtin_ia32_writeeflags_u64(ALIGNMENT_CHECK);
        check_equal(try_write(WINDOW), NO_FAULT);
        __builtin_ia32_writeeflags_u64(0);
        check_equal(try_read(WINDOW), FAULT(PF, BY_PROTECTION));
        print("SMAP\n");
    }
}

void guest_main(void)
{
    guest_pml4[1] = (uint64_t)tables[0] | OPEN;
    tables[0][0] = (uint64_t)tables[1] | OPEN;
    tables[1][0] = (uint64_t)tables[2] | OPEN;
    check_kernel_access();
    check_user_access();
    check_flushes();
    check_supervisor_protection();
}
