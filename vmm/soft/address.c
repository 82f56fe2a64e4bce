/* Guest addresses, and the inline TLB lookup that turns them into the host's. */
#include "vmm/soft/tlb.h"
#include "vmm/soft/translation.h"

/* Groups are numbered from the end of the array, where the displacements are shortest. */
static struct operand group_pointer(unsigned group)
{
    return at(HOST_CONTEXT, CONTEXT_OFFSET(group_pointers[SOFT_GROUPS - 1]) - 8 * (int32_t)group);
}

void free_address_register(struct translation *t)
{
    if (t->group_in_address != NO_GROUP && !t->pointer_stored)
        emit_op(t->out, 8, OP_STORE, HOST_ADDRESS, group_pointer(t->group_in_address));
    t->group_in_address = NO_GROUP;
}

unsigned emit_gpr_value(struct emitter *out, unsigned guest, unsigned spare)
{
    if (host_register(guest) != HOST_NONE)
        return host_register(guest);
    emit_op(out, 8, OP_LOAD, spare, context_gpr(guest));
    return spare;
}

/* reg = operand + displacement, cut to `size`, without touching the flags. */
static void emit_sum(struct emitter *out, unsigned size, unsigned reg, struct operand operand,
                     int64_t displacement)
{
    if (size == 8 && displacement != (int32_t)displacement) {
        operand.displacement = (int32_t)(displacement / 2);
        emit_op(out, 8, OP_LEA, reg, operand);
        displacement -= operand.displacement;
        operand = at(reg, 0);
    }
    operand.displacement = (int32_t)displacement;
    if (operand.index != HOST_NONE || displacement)
        emit_op(out, size == 8 ? 8 : 4, OP_LEA, reg, operand);
    else if (reg != operand.base || size != 8)
        emit_op(out, size == 8 ? 8 : 4, OP_LOAD, reg, in(operand.base));
    if (size == 2)
        emit_op(out, 4, OP_MOVZX_WORD, reg, in(reg));
}

void emit_rip(struct translation *t, struct emitter *out, unsigned size, unsigned reg,
              int64_t place)
{
    emit_op(out, 8, OP_LOAD, reg, base_of(t->pages));
    emit_sum(out, size, reg, at(reg, 0), place - SOFT_BASE_BIAS);
}

/* The offset in the segment, cut to `size`. */
static void emit_offset(struct translation *t, unsigned size, unsigned reg,
                        const struct access *access)
{
    struct emitter *out = t->out;
    int64_t displacement = access->displacement - access->position;
    if (access->base == X86_BASE_RIP) {
        emit_rip(t, out, size, reg, displacement);
    } else if (access->base == X86_NO_REGISTER && access->index == X86_NO_REGISTER) {
        emit_load_constant(out, reg, x86_truncate(displacement, size));
    } else {
        struct operand sum = at(HOST_NONE, 0);
        if (access->base != X86_NO_REGISTER)
            sum.base = emit_gpr_value(out, access->base, HOST_ADDRESS);
        if (access->index != X86_NO_REGISTER) {
            sum.index = emit_gpr_value(out, access->index, HOST_SCRATCH);
            sum.shift = access->shift;
        }
        emit_sum(out, size, reg, sum, displacement);
    }
}

void emit_lea(struct translation *t, const struct step *step)
{
    struct emitter *out = t->out;
    const struct access *access = &step->operand;
    unsigned size = step->insn.form.operand_size;
    struct operand to = guest_gpr(step->insn.reg);
    bool direct = !to.memory && size != 2;
    if (access->base < X86_BASE_RIP && host_register(access->base) == HOST_NONE)
        free_address_register(t);
    emit_offset(t, size < access->address_size ? size : access->address_size,
                direct ? to.base : HOST_SCRATCH, access);
    if (!direct)
        emit_op(out, size == 2 ? 2 : 8, OP_STORE, HOST_SCRATCH, to);
}

/* Moves the offset to the word that holds the bit which a register counts from it. */
static void emit_bit_offset(struct emitter *out, const struct x86_insn *insn)
{
    unsigned size = insn->form.operand_size, shift = __builtin_ctz(size);
    unsigned extend = size == 2 ? OP_MOVSX_WORD : size == 4 ? OP_MOVSXD : OP_LOAD;
    emit_op(out, 8, extend, HOST_SCRATCH, guest_gpr(insn->reg));
    emit_shift(out, 8, DO_SAR, HOST_SCRATCH, 3 + shift);
    emit_sum(out, insn->address_size, HOST_ADDRESS, at_index(HOST_ADDRESS, HOST_SCRATCH, shift, 0),
             0);
}

static void emit_linear(struct translation *t, const struct step *step, const struct access *access)
{
    struct emitter *out = t->out;
    bool flat = t->mode & SOFT_MODE_FLAT && access->segment != X86_CS;
    emit_offset(t, access->address_size, HOST_ADDRESS, access);
    if (step->form.bit_index)
        emit_bit_offset(out, &step->insn);
    if (!flat || access->segment >= X86_FS)
        emit_op(out, t->code_size == 8 ? 8 : 4, OP_ADD, HOST_ADDRESS,
                at(HOST_CONTEXT, CONTEXT_OFFSET(x86.r.segment[0].base) +
                                     access->segment * (int32_t)sizeof(struct x86_segment)));
}

void emit_helper_call(struct emitter *out, const uint8_t *thunk, enum x86_privilege privilege,
                      uint32_t request)
{
    enum { PUSH_CONSTANT = 0x68 };
    emit_bytes(out, PUSH_CONSTANT, 1);
    emit_bytes(out, request | privilege << SOFT_LOOKUP_PRIVILEGE_SHIFT, 4);
    emit_jump(out, AS_CALL, thunk);
}

/* Reading the guest's own register spares the wait for its copy. */
static unsigned address_register(const struct translation *t, const struct step *step,
                                 const struct access *access)
{
    bool is_base = t->code_size == 8 && access->segment < X86_FS && !step->form.bit_index &&
                   access->base < X86_BASE_RIP && host_register(access->base) != HOST_NONE &&
                   access->index == X86_NO_REGISTER && access->displacement == access->position;
    return is_base ? host_register(access->base) : HOST_ADDRESS;
}

/* Such stores often cross pages, and can run twice without a fault or any other effect. */
static bool is_unaligned_vector_store(const struct step *step)
{
    switch (step->insn.form.mnemonic) {
    case ZYDIS_MNEMONIC_MOVUPS:
    case ZYDIS_MNEMONIC_MOVUPD:
    case ZYDIS_MNEMONIC_MOVDQU:
    case ZYDIS_MNEMONIC_VMOVUPS:
    case ZYDIS_MNEMONIC_VMOVUPD:
    case ZYDIS_MNEMONIC_VMOVDQU:
    case ZYDIS_MNEMONIC_VMOVDQU8:
    case ZYDIS_MNEMONIC_VMOVDQU16:
    case ZYDIS_MNEMONIC_VMOVDQU32:
    case ZYDIS_MNEMONIC_VMOVDQU64: return step->form.writes_memory && !step->form.masking;
    default: return false;
    }
}

/* One compare checks both the page and that the access stays inside it. */
uint8_t *emit_probe(struct emitter *out, enum x86_privilege privilege, unsigned copy, bool write,
                    unsigned size)
{
    emit_page_number(out, HOST_SCRATCH, copy);
    emit_op(out, 8, OP_SUB, HOST_ADDRESS,
            write ? LOOKUP(privilege, write_tags) : LOOKUP(privilege, read_tags));
    emit_op_constant(out, 8, DO_CMP, in(HOST_ADDRESS), X86_PAGE_SIZE - (int32_t)size);
    uint8_t *missed = emit_jump(out, IF_ABOVE, out->at);
    emit_op(out, 8, OP_ADD, HOST_ADDRESS, LOOKUP(privilege, hosts));
    return missed;
}

static void emit_lookup(struct translation *t, const struct step *step, const struct access *access)
{
    struct emitter *out = t->out, *cold = t->stubs;
    const struct soft_thunks *thunks = &t->cache->thunks;
    bool shared = access->group != NO_GROUP;
    unsigned shift = __builtin_ctz(access->size);
    if (!t->head && access->size == 1 << shift && shift < SOFT_LOOKUP_THUNKS &&
        !soft_may_lock_bus(&step->insn)) {
        note_site(t, step);
        emit_jump(out, AS_CALL, thunks->by_privilege[t->privilege].lookups[access->write][shift]);
        return;
    }
    emit_retarget(emit_probe(out, t->privilege, address_register(t, step, access), access->write,
                             access->size),
                  cold->at);

    bool staged = !shared && is_unaligned_vector_store(step);
    if (staged)
        emit_copy(cold, &step->insn, &step->form, step->insn.reg, 0, CONTEXT(bounce), false);
    emit_helper_call(cold, shared ? thunks->group_lookup : thunks->lookup, t->privilege,
                     access->size | access->write * SOFT_LOOKUP_WRITE | shared * SOFT_LOOKUP_GROUP |
                         staged * SOFT_LOOKUP_STAGED);
    emit_jump(cold, IF_NOT_ZERO, out->at);
    if (soft_may_lock_bus(&step->insn)) {
        enum { OP_TEST_CONSTANT = 0xf7 };
        emit_op(out, 4, OP_TEST_CONSTANT, 0, in(HOST_ADDRESS));
        emit_bytes(out, access->size - 1, 4);
        emit_jump(out, IF_NOT_ZERO, cold->at);
    }
    if (shared)
        emit_plain_link(t, step);
    else
        emit_exit(t, cold, SOFT_EXIT_STEP, step->page, step->place);
}

struct operand emit_access(struct translation *t, const struct step *step,
                           const struct access *access)
{
    struct emitter *out = t->out;
    if (t->mode & SOFT_MODE_STEP) {
        emit_op(out, 8, OP_LOAD, HOST_ADDRESS, CONTEXT(scratch));
    } else if (access->leads) {
        free_address_register(t);
        clobber_flags(t, step->live_before);
        emit_linear(t, step, access);
        emit_lookup(t, step, access);
        t->pointer_stored = false;
    } else if (t->group_in_address != access->group) {
        free_address_register(t);
        emit_op(out, 8, OP_LOAD, HOST_ADDRESS, group_pointer(access->group));
        t->pointer_stored = true;
    }
    t->group_in_address = access->is_last ? NO_GROUP : access->group;
    return at(HOST_ADDRESS, access->position);
}
