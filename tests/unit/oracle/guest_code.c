#include "tests/unit/oracle/guest_code.h"

int plain_rig_set_up(void **state)
{
    struct rig *rig = *state = rig_create(PLAIN_RAM_SIZE);
    for (uint64_t address = 0; address < PLAIN_RAM_SIZE; address += X86_PAGE_SIZE)
        *rig_entry(rig, address, false) = address | PAGE_OPEN;
    return 0;
}

int plain_rig_tear_down(void **state)
{
    rig_destroy(*state);
    return 0;
}

uint64_t plain_rig_load(struct rig *rig, uint64_t address, struct guest_code code)
{
    rig_write(rig, address, code.start, code.end - code.start);
    return address + (code.end - code.start);
}

struct snapshot plain_rig_cpu(unsigned index, uint64_t rip)
{
    struct snapshot cpu;
    snapshot_init(&cpu, 8, false);
    snapshot_promote(&cpu);
    cpu.rip = rip;
    cpu.gpr[X86_RSP] = PLAIN_RAM_SIZE - (index + 1) * PLAIN_STACK_SIZE;
    return cpu;
}

void plain_rig_finish(struct rig *rig, struct snapshot *cpu)
{
    rig_start(rig, 0, cpu);
    rig_run(rig, 0, cpu);
    assert_int_equal(cpu->vector, X86_VECTOR_BP);
}
