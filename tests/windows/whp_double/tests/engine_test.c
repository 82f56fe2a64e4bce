/* The whp engine's set-up, registers and exits. */
#include "tests/windows/whp_double/tests/rig.h"

#include <cpuid.h>

#include "vmm/x86/cpuid.h"
#include "vmm/x86/pvclock.h"

enum { VECTOR = 0x40, HANDLER = 2 * PAGE, KVM_ENOSYS = 1000 };

static void handler_place(uint8_t vector, const char *code)
{
    memcpy(rig.ram + (size_t)4 * vector, &(uint32_t){HANDLER}, 4);
    memcpy(rig.ram + HANDLER, code, strlen(code) + 1);
    rig.cpu.registers.gpr[X86_RSP] = RAM;
}

static const uint64_t *cpuid_run(uint32_t leaf, uint32_t subleaf)
{
    rig.cpu.registers.gpr[X86_RAX] = leaf;
    rig.cpu.registers.gpr[X86_RCX] = subleaf;
    RUN("\x0f\xa2");
    return rig.cpu.registers.gpr;
}

static void an_interrupt_is_delivered_onto_a_stack_in_a_device(void **state)
{
    struct x86_cpu_state read_back;
    (void)state;
    rig_start("", 0);
    memcpy(rig.ram + (size_t)4 * VECTOR, &(uint32_t){CODE + 1}, 4);
    rig.cpu.registers.rflags |= X86_IF;
    rig.cpu.registers.gpr[X86_RSP] = DEVICE + 6;
    rig.cpu.event = (struct x86_pending_event){.valid = true, .vector = VECTOR};
    assert_true(whp_engine.set_cpu(rig.engine, 0, &rig.cpu, &rig.error));
    assert_true(whp_engine.get_cpu(rig.engine, 0, &read_back, &rig.error));
    assert_true(read_back.event.valid && read_back.event.vector == VECTOR);
    RUN("\x90");
    assert_false(rig.cpu.event.valid);
    assert_int_equal(rig.device_writes, 3);
    assert_int_equal(rig.last_written, CODE);
}

static void a_refused_extra_costs_only_the_extras(void **state)
{
    (void)state;
    rig_start("rejects-extras", 0);
    assert_non_null(rig.engine);
    assert_int_equal(cpuid_run(0, 0)[X86_RAX], 0xd);
    assert_int_equal(rig_counter("exits_cpuid"), 1);
}

static void the_extras_are_left_out_on_request(void **state)
{
    (void)state;
    rig_start("", ENGINE_NO_EXTRAS);
    cpuid_run(0, 0);
    RUN("\x0f\x01\xc1"); /* vmcall */
    assert_int_equal(rig_counter("exits_cpuid"), 1);
    assert_int_equal(rig_counter("exits_first_touch"), 0);
    assert_int_equal(rig_reported("exits_hypercall"), 0);
}

static void too_few_address_bits_are_named(void **state)
{
    (void)state;
    rig_start("narrow-addresses", 0);
    assert_null(rig.engine);
    assert_non_null(strstr(rig.error.message, "here only 32"));
}

static void cpuid_check(uint32_t leaf, uint32_t subleaf)
{
    uint32_t host[4], wanted[4];
    const uint64_t *gpr = cpuid_run(leaf, subleaf);
    __cpuid_count(leaf, subleaf, host[0], host[1], host[2], host[3]);
    x86_model_cpuid(&rig.model, 0, &rig.cpu.registers, rig.cpu.apic.base, leaf, subleaf, wanted);
    x86_cpuid_take_speculation_bits(leaf, subleaf, host, wanted);
    uint32_t seen[] = {gpr[X86_RAX], gpr[X86_RBX], gpr[X86_RCX], gpr[X86_RDX]};
    assert_memory_equal(seen, wanted, sizeof seen);
}

/* The guest sees the model with the host's speculation bits, with or without exits. */
static void constant_cpuid_leaves_cost_no_exit(void **state)
{
    static const uint32_t leaves[] = {0, 2, 4, 6, 7, 0x80000001, 0x80000002, 0x80000008};
    enum { LEAVES = sizeof leaves / sizeof *leaves, SUBLEAVES = 5 };
    (void)state;
    for (unsigned exits = 0; exits < 2; exits++) {
        rig_start(exits ? "host-cpuid,no-cpuid-results" : "host-cpuid", 0);
        for (unsigned i = 0; i < LEAVES * SUBLEAVES; i++)
            cpuid_check(leaves[i / SUBLEAVES], i % SUBLEAVES);
        assert_int_equal(rig_counter("exits_cpuid"), exits * LEAVES * SUBLEAVES);
        cpuid_check(1, 0);
        cpuid_check(0xb, 1);
        cpuid_check(0x40000000, 0);
    }
}

static void xsave_has_the_hosts_layout(void **state)
{
    (void)state;
    rig_start("host-cpuid", 0);
    rig.cpu.registers.xcr0 = x86_model_xcr0(&rig.model);
    unsigned last = 63 - __builtin_clzll(rig.cpu.registers.xcr0);
    struct x86_xsave_component component = x86_host_xsave_component(last);
    assert_int_equal(cpuid_run(0xd, last)[X86_RBX], component.offset);
    const uint64_t *sizes = cpuid_run(0xd, 0);
    assert_int_equal(sizes[X86_RBX], component.offset + component.size);
    assert_int_equal(sizes[X86_RCX], component.offset + component.size);
}

static void hypercalls_are_served_from_an_exit_or_a_fault(void **state)
{
    uint64_t *gpr = rig.cpu.registers.gpr;
    (void)state;
    for (unsigned faults = 0; faults < 2; faults++) {
        rig_start(faults ? "hypercalls-fault" : "", 0);
        handler_place(X86_VECTOR_UD, "\x43" STOP); /* inc bx */
        gpr[X86_RAX] = gpr[X86_RDX] = 0x7fff;
        RUN("\x0f\x01\xc1\x66\x92\x0f\x01\xd9"); /* vmcall; xchg eax, edx; vmmcall */
        assert_int_equal((int32_t)gpr[X86_RAX], -KVM_ENOSYS);
        assert_int_equal((int32_t)gpr[X86_RDX], -KVM_ENOSYS);
        assert_int_equal(rig_counter("exits_exception"), 2 * faults);
        RUN("\x0f\x0b"); /* ud2 */
        assert_int_equal(gpr[X86_RBX], 1);
    }
}

/* The interrupt is injected at the halt's exit, so the window that it asked for is never needed. */
static void a_window_that_is_no_longer_wanted_costs_no_exit(void **state)
{
    enum { SVR = 0xf, IRR = 0x20 };
    (void)state;
    rig_start("lasting-windows", 0);
    handler_place(VECTOR, "\x43\xcf"); /* inc bx; iret */
    rig.cpu.apic.registers[SVR] = 0x1ff;
    rig.cpu.apic.registers[IRR + VECTOR / 32] = 1;
    RUN("\xfb\xf4\x90\x90"); /* sti; hlt */
    assert_int_equal(rig.cpu.registers.gpr[X86_RBX], 1);
    assert_int_equal(rig_counter("exits_interrupt_window"), 0);
}

static void registers_are_set_in_whichever_order_they_are_taken(void **state)
{
    struct x86_registers *r = &rig.cpu.registers;
    struct x86_cpu_state read_back;
    (void)state;
    rig_start("ordered-registers", 0);
    r->cr0 |= X86_CR0_PE | X86_CR0_PG;
    r->cr4 = X86_CR4_PAE | (x86_model_cr4(&rig.model) & X86_CR4_PCIDE);
    r->efer = X86_EFER_LME | X86_EFER_LMA;
    r->segment[X86_CS].attributes |= X86_SEGMENT_LONG;
    assert_true(whp_engine.set_cpu(rig.engine, 0, &rig.cpu, &rig.error));
    whp_of(rig.engine)->cpus[0].cache.present = 0;
    assert_true(whp_engine.get_cpu(rig.engine, 0, &read_back, &rig.error));
    assert_int_equal(read_back.registers.cr4, r->cr4);
    assert_int_equal(read_back.registers.efer, r->efer);
    assert_int_equal(read_back.registers.segment[X86_CS].attributes, r->segment[X86_CS].attributes);
}

static void a_refused_register_is_named(void **state)
{
    (void)state;
    rig_start("", 0);
    rig.cpu.registers.msr.pat = 2;
    assert_false(whp_engine.set_cpu(rig.engine, 0, &rig.cpu, &rig.error));
    assert_non_null(strstr(rig.error.message, "would not set WHvX64RegisterPat to 0x2"));
}

static void msrs_work_whichever_the_hypervisor_keeps(void **state)
{
    static const char *const sets[] = {"", "keeps-more-msrs", "keeps-fewer-msrs"};
    enum { MTRR_DEFAULT = 0x2ff, WRITE_BACK = 0xc06 };
    uint64_t *gpr = rig.cpu.registers.gpr;
    (void)state;
    for (size_t i = 0; i < sizeof sets / sizeof *sets; i++) {
        rig_start(sets[i], 0);
        gpr[X86_RDX] = 0;
        gpr[X86_RCX] = MTRR_DEFAULT;
        gpr[X86_RAX] = WRITE_BACK;
        RUN("\x0f\x30"); /* wrmsr */
        gpr[X86_RCX] = X86_MSR_KVM_WALL_CLOCK;
        gpr[X86_RAX] = HANDLER;
        RUN("\x0f\x30");
        assert_int_equal(rig.cpu.registers.msr.mtrr_default, WRITE_BACK);
        assert_int_equal(rig.cpu.registers.msr.kvm_wall_clock, HANDLER);
        assert_int_equal(rig_counter("exits_exception"), i == 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(an_interrupt_is_delivered_onto_a_stack_in_a_device),
        TEST(a_refused_extra_costs_only_the_extras),
        TEST(the_extras_are_left_out_on_request),
        TEST(too_few_address_bits_are_named),
        TEST(constant_cpuid_leaves_cost_no_exit),
        TEST(xsave_has_the_hosts_layout),
        TEST(hypercalls_are_served_from_an_exit_or_a_fault),
        TEST(a_window_that_is_no_longer_wanted_costs_no_exit),
        TEST(registers_are_set_in_whichever_order_they_are_taken),
        TEST(a_refused_register_is_named),
        TEST(msrs_work_whichever_the_hypervisor_keeps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
