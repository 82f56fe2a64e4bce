/* Where the host shows through the model. */
#include <cpuid.h>

#include "vmm/x86/cpuid.h"

enum { EAX, EBX, ECX, EDX };

/* Speculation controls and flaws. Left out are those with state that Berth does not save. */
static const struct {
    struct x86_cpuid_place place;
    uint32_t bits;
} host_bits[] = {
    {{7, 0, EDX}, 0xbc000600},          {{7, 2, EDX}, 0x0000003f},
    {{0x80000008, 0, EBX}, 0x750ad004}, {{0x80000021, 0, EAX}, 0x78000164},
    {{0x80000021, 0, ECX}, 0x00000086},
};

void x86_cpuid_take_speculation_bits(uint32_t leaf, uint32_t subleaf, const uint32_t host[4],
                                     uint32_t out[4])
{
    for (size_t i = 0; i < sizeof host_bits / sizeof *host_bits; i++) {
        struct x86_cpuid_place place = host_bits[i].place;
        if (place.leaf == leaf && (leaf != 7 || place.subleaf == subleaf))
            out[place.index] =
                (out[place.index] & ~host_bits[i].bits) | (host[place.index] & host_bits[i].bits);
    }
}

struct x86_xsave_component x86_host_xsave_component(unsigned number)
{
    unsigned size, offset, unused;
    __cpuid_count(0xd, number, size, offset, unused, unused);
    return (struct x86_xsave_component){offset, size};
}
