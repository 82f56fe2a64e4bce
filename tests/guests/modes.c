/* System calls, and 32-bit code under a 64-bit kernel. */
#include "tests/guests/runtime/guest.h"

static volatile uint32_t addend = 0x1000;

/* AAA and the one-byte INC exist only outside 64-bit mode, and addresses wrap at 4 GiB. */
static void check_compatibility_mode(void)
{
    uint64_t value = 0x0a;
    __asm__ volatile("push %[code32]; push $1f; lretq\n"
                     ".code32\n"
                     "1: aaa; inc %%eax; pusha; popa; add 0x7fffffff(%%ebx), %%eax\n"
                     "ljmp %[code64], $2f\n"
                     ".code64\n"
                     "2:"
                     : "+a"(value)
                     : "b"((uint32_t)(uint64_t)&addend - 0x7fffffff), [code32] "i"(USER_CODE32),
                       [code64] "i"(USER_CODE)
                     : "r8", "r9", "r10", "r11", "memory", "cc");
    check_equal((uint32_t)value, 0x1101);
}

/* Answers with the caller's RAX plus one. */
__asm__(".pushsection .text; system_call: inc %rax; sysretq; .popsection");
extern const char system_call[];

static void check_system_call(void)
{
    uint64_t value = 41;
    __asm__ volatile("syscall" : "+a"(value) : : "rcx", "r11");
    check_equal(value, 42);
    check_equal(read_register(cs), USER_CODE);
}

void guest_main(void)
{
    enum { MSR_STAR = 0xc0000081, MSR_LSTAR = 0xc0000082 };
    wrmsr(MSR_STAR, (uint64_t)USER_CODE32 << 48 | (uint64_t)KERNEL_CODE << 32);
    wrmsr(MSR_LSTAR, (uint64_t)system_call);
    guest_call_user(check_system_call);
    guest_call_user(check_compatibility_mode);
}
