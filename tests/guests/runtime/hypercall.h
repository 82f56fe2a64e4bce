/* KVM's hypercalls, by the instruction that the CPU's vendor has for them. */
#pragma once

#include "tests/guests/runtime/guest.h"

enum { HYPERCALL_KICK = 5, HYPERCALL_SEND_IPI = 10 };
enum { PV_UNHALT = 1 << 7, PV_IPI = 1 << 11 }; /* in EAX of leaf 0x40000001 */

static inline bool is_amd(void)
{
    return (char)cpuid(0, 0).ebx != 'G'; /* GenuineIntel */
}

static inline uint64_t hypercall(uint64_t number, uint64_t b, uint64_t c, uint64_t d, uint64_t si)
{
    if (is_amd())
        __asm__ volatile("vmmcall" : "+a"(number) : "b"(b), "c"(c), "d"(d), "S"(si) : "memory");
    else
        __asm__ volatile("vmcall" : "+a"(number) : "b"(b), "c"(c), "d"(d), "S"(si) : "memory");
    return number;
}
