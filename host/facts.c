#include "host/facts.h"

#include <cpuid.h>
#include <stdbool.h>

enum { MOST_LEAVES = 0x40, MOST_SUBLEAVES = 20, SERIAL_NUMBER_LEAF = 3 };

void host_cpuid_list_add(json_t *list, uint32_t leaf, uint32_t subleaf, const uint32_t answer[4])
{
    if (leaf != SERIAL_NUMBER_LEAF && answer[0] | answer[1] | answer[2] | answer[3])
        json_array_append_new(list, json_sprintf("%08x.%02x: %08x %08x %08x %08x", leaf, subleaf,
                                                 answer[0], answer[1], answer[2], answer[3]));
}

static unsigned subleaf_count(uint32_t leaf)
{
    switch (leaf) {
    case 0xd: return MOST_SUBLEAVES;
    case 4:
    case 7:
    case 0xb:
    case 0x1f:
    case 0x8000001d: return 4;
    default: return 1;
    }
}

json_t *host_cpuid_list(host_cpuid_source *ask, void *context)
{
    json_t *list = json_array();
    for (uint32_t range = 0; range < 3; range++) {
        uint32_t first = range << 30, answer[4];
        ask(context, first, 0, answer);
        uint32_t last = answer[0];
        for (uint32_t leaf = first; leaf <= last && leaf < first + MOST_LEAVES; leaf++) {
            for (unsigned subleaf = 0; subleaf < subleaf_count(leaf); subleaf++) {
                ask(context, leaf, subleaf, answer);
                host_cpuid_list_add(list, leaf, subleaf, answer);
            }
        }
    }
    return list;
}

static void cpu_ask(void *unused, uint32_t leaf, uint32_t subleaf, uint32_t answer[4])
{
    (void)unused;
    __cpuid_count(leaf, subleaf, answer[0], answer[1], answer[2], answer[3]);
}

json_t *host_cpuid_facts(void)
{
    return host_cpuid_list(cpu_ask, NULL);
}
