/* 64-bit guest code written in a test's own source, and a rig laid out to run it in ring 0. */
#pragma once

#include "tests/unit/oracle/rig.h"

struct guest_code {
    const uint8_t *start, *end;
};

#define GUEST_CODE(text)                                                                           \
    ({                                                                                             \
        struct guest_code made;                                                                    \
        __asm__(".pushsection .rodata.guest, \"a\"; .intel_syntax noprefix; 88: " text             \
                "; 99: .att_syntax; .popsection; lea 88b(%%rip), %0; lea 99b(%%rip), %1"           \
                : "=r"(made.start), "=r"(made.end));                                               \
        made;                                                                                      \
    })

/* Linear addresses below this are the physical ones, in small pages. */
enum { PLAIN_RAM_SIZE = 2 << 20, PLAIN_FREE = RIG_OWN_SIZE, PLAIN_STACK_SIZE = 2 * X86_PAGE_SIZE };

/* For cmocka, whose state is then the rig. */
int plain_rig_set_up(void **state);
int plain_rig_tear_down(void **state);
#define PLAIN_RIG_TEST(name)                                                                       \
    cmocka_unit_test_setup_teardown(name, plain_rig_set_up, plain_rig_tear_down)

/* Returns where the code ends. */
uint64_t plain_rig_load(struct rig *rig, uint64_t address, struct guest_code code);

/* Registers for ring 0, with a stack of that vCPU's own. */
struct snapshot plain_rig_cpu(unsigned index, uint64_t rip);

/* Runs vCPU 0 up to an INT3. */
void plain_rig_finish(struct rig *rig, struct snapshot *cpu);
