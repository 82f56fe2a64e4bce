/* A program's structure: branches, loops, calls, stack frames and changes to its own code. */
#include "tests/unit/oracle/program.h"

#include <string.h>

enum { MOST_COST = 1500, MOST_SIZE = 5000, DEEPEST = 3, INT3 = 0xcc };

static void add_block(struct program *program, unsigned depth, unsigned length);

static unsigned draw_data(struct program *program)
{
    return dice_bit_of(program->dice, program->data);
}

static argument stack_pointer(const struct program *program)
{
    return gpr(X86_RSP, program->word);
}

static void define_flags(struct program *program, unsigned needed)
{
    if (needed & ~program->flags_defined)
        ASSEMBLE(program, CMP, gpr(draw_data(program), 4), gpr(draw_data(program), 4));
}

static void move_stack(struct program *program, int bytes)
{
    if (dice_one_in(program->dice, 2))
        ASSEMBLE(program, LEA, stack_pointer(program),
                 memory_at_gpr(program, X86_RSP, bytes, program->word));
    else if (bytes < 0)
        ASSEMBLE(program, SUB, stack_pointer(program), constant(-bytes));
    else
        ASSEMBLE(program, ADD, stack_pointer(program), constant(bytes));
}

static void add_choice(struct program *program, unsigned depth)
{
    static const uint16_t tested[] = {X86_OF, X86_CF, X86_ZF,          X86_CF | X86_ZF,
                                      X86_SF, X86_PF, X86_SF | X86_OF, X86_SF | X86_OF | X86_ZF};
    unsigned condition = dice_below(program->dice, 16);
    define_flags(program, tested[condition / 2]);
    unsigned jump = program_add_jump(program, OPCODE_BRANCH + condition);
    uint16_t other_way = program->flags_defined;
    add_block(program, depth + 1, 5);
    if (dice_one_in(program->dice, 2)) {
        unsigned over = program_add_jump(program, OPCODE_JUMP), first_way = program->flags_defined;
        program_aim(program, jump, program->size);
        program->flags_defined = other_way;
        add_block(program, depth + 1, 5);
        jump = over, other_way = first_way;
    }
    program_aim(program, jump, program->size);
    program->flags_defined &= other_way;
}

/* DEC carries CF round the loop, and LOOP and JRCXZ all flags. */
static void add_loop(struct program *program, unsigned depth)
{
    enum { IF_NOT_ZERO = 5, LOOP = 0xe2, JRCXZ = 0xe3 };
    unsigned times = 1 + dice_below(program->dice, 6), word = program->word;
    bool on_stack = program->counter_is_busy || dice_one_in(program->dice, 4);
    bool was_busy = program->counter_is_busy;
    argument counter = on_stack ? memory_at_gpr(program, X86_RSP, 0, 4) : gpr(program->counter, 4);
    if (on_stack)
        move_stack(program, -8);
    ASSEMBLE(program, MOV, counter, constant(times));
    unsigned head = program->size, flags = program->flags_defined;
    program->pushed += on_stack * 8, program->weight *= times,
        program->counter_is_busy |= !on_stack;
    add_block(program, depth + 1, 12);
    program->pushed -= on_stack * 8, program->weight /= times, program->counter_is_busy = was_busy;
    define_flags(program, flags);
    if (!on_stack && program->counter == X86_RCX && program->size - head < 120) {
        program_add_bytes(program, (uint8_t[]){LOOP, head - program->size - 2}, 2);
    } else if (!on_stack && program->counter == X86_RCX) {
        ASSEMBLE(program, LEA, counter, memory_at_gpr(program, X86_RCX, -1, word));
        program_add_bytes(program, (uint8_t[]){JRCXZ, program->catalog->code_size == 2 ? 3 : 5}, 2);
        program_aim(program, program_add_jump(program, OPCODE_JUMP), head);
    } else {
        ASSEMBLE(program, DEC, counter);
        program_aim(program, program_add_jump(program, OPCODE_BRANCH + IF_NOT_ZERO), head);
    }
    if (on_stack)
        move_stack(program, 8);
}

/* Through a register or through the frame. Returns what to aim. */
static unsigned add_indirect(struct program *program, ZydisMnemonic mnemonic)
{
    unsigned reg = draw_data(program), size = program->catalog->code_size;
    unsigned load = program_load_address(program, reg);
    argument target = gpr(reg, size);
    if (dice_one_in(program->dice, 2)) {
        target = memory_at_gpr(program, X86_RSP, program->pushed + 8, size);
        ASSEMBLE(program, MOV, target, gpr(reg, size));
    }
    if (mnemonic == ZYDIS_MNEMONIC_RET)
        ASSEMBLE(program, PUSH, target);
    program_assemble(program, mnemonic,
                     (argument[3]){mnemonic == ZYDIS_MNEMONIC_RET ? (argument){0} : target});
    return load;
}

/* Over some INT3s, and now and then to the next page. */
static void add_leap(struct program *program)
{
    struct dice *dice = program->dice;
    unsigned jump = dice_one_in(dice, 2)
                        ? program_add_jump(program, OPCODE_JUMP)
                        : add_indirect(program, PICK(dice, ZYDIS_MNEMONIC_JMP, ZYDIS_MNEMONIC_RET));
    unsigned room = ~program->size & X86_PAGE_OFFSET;
    program->size += room < 500 && dice_one_in(dice, 2) ? room & ~7 : dice_below(dice, 4);
    program_aim(program, jump, program->size);
}

static void add_call(struct program *program)
{
    const struct function *callee =
        &program->functions[dice_below(program->dice, program->function_count)];
    if (callee->arguments)
        move_stack(program, -(int)callee->arguments);
    program->pushed += callee->arguments;
    define_flags(program, callee->flags_needed);
    program_aim(program,
                dice_one_in(program->dice, 2) ? program_add_jump(program, OPCODE_CALL)
                                              : add_indirect(program, ZYDIS_MNEMONIC_CALL),
                callee->start);
    program->pushed -= callee->arguments;
    program->flags_defined = callee->flags_left;
    program->cost += callee->cost * program->weight;
}

static void add_pushed_block(struct program *program, unsigned depth)
{
    unsigned size = program->catalog->code_size, kind = dice_below(program->dice, 6);
    if (kind == 0) {
        define_flags(program, X86_ARITHMETIC_FLAGS);
        program_add_bytes(program, (uint8_t[]){0x9c}, 1); /* pushf */
    } else {
        ASSEMBLE(program, PUSH,
                 kind == 1   ? constant(dice_around(program->dice, 300))
                 : kind == 2 ? memory_at_gpr(program, X86_RSP, program->pushed, size)
                             : gpr(dice_below(program->dice, 2 * program->word), size));
    }
    program->pushed += size;
    add_block(program, depth + 1, 3);
    program->pushed -= size;
    if (kind == 0 && dice_one_in(program->dice, 2))
        program_add_bytes(program, (uint8_t[]){0x9d}, 1); /* popf */
    else
        ASSEMBLE(program, POP,
                 dice_one_in(program->dice, 6)
                     ? memory_at_gpr(program, X86_RSP, program->pushed, size)
                     : gpr(draw_data(program), size));
}

/* Stores over the constant of an earlier instruction, or of one that follows closely. */
static void add_patch(struct program *program)
{
    unsigned reg = draw_data(program), load = program_load_address(program, reg);
    argument place = memory_at_gpr(program, reg, 0, 2);
    if (snapshot_base(&program->start, X86_CS))
        place.mem.displacement = CODE_START - DATA_START;
    program_assemble(program, PICK(program->dice, ZYDIS_MNEMONIC_MOV, ZYDIS_MNEMONIC_ADD),
                     (argument[3]){place, gpr(dice_below(program->dice, 8), 2)});
    if (!program->patchable || dice_one_in(program->dice, 2)) {
        add_block(program, DEEPEST, 2);
        ASSEMBLE(program, XOR, gpr(draw_data(program), 4), constant(0x12345678));
        program->patchable = program->size - 3;
    }
    program_aim(program, load, program->patchable);
}

static void add_structure(struct program *program, unsigned depth)
{
    switch (dice_below(program->dice, 12)) {
    case 0 ... 3: add_choice(program, depth); break;
    case 4 ... 5: add_loop(program, depth); break;
    case 6: add_leap(program); break;
    case 7 ... 8: add_pushed_block(program, depth); break;
    case 9:
        if (program->modifies_itself)
            add_patch(program);
        break;
    default:
        if (program->function_count)
            add_call(program);
    }
}

static void add_block(struct program *program, unsigned depth, unsigned length)
{
    for (unsigned left = dice_below(program->dice, length + 1);
         left && program->cost < MOST_COST && program->size - program->first < MOST_SIZE; left--) {
        if (depth < DEEPEST && dice_one_in(program->dice, 5))
            add_structure(program, depth);
        else if (dice_one_in(program->dice, 6))
            program_move_pointer(program);
        else
            program_add_random(program);
    }
}

static void add_function(struct program *program)
{
    struct dice *dice = program->dice;
    struct function function = {.start = program->size,
                                .arguments = dice_one_in(dice, 4) ? 16 : 0,
                                .flags_needed = dice_one_in(dice, 2) ? X86_ARITHMETIC_FLAGS : 0};
    program->flags_defined = function.flags_needed;
    program->counter_is_busy = true;
    move_stack(program, -FRAME_SIZE);
    add_block(program, 1, 10);
    move_stack(program, FRAME_SIZE);
    ASSEMBLE(program, RET, function.arguments ? constant(function.arguments) : (argument){0});
    function.flags_left = program->flags_defined;
    function.cost = program->cost;
    program->functions[program->function_count++] = function;
    program->cost = program->counter_is_busy = 0;
}

static unsigned take_register(struct program *program)
{
    unsigned number = dice_bit_of(program->dice, program->data);
    program->data &= ~(1 << number);
    return number;
}

void program_generate(struct program *program, const struct pools *pools, struct dice *dice)
{
    unsigned code_size = pools->catalog->code_size;
    *program =
        (struct program){.pools = pools, .catalog = pools->catalog, .dice = dice, .weight = 1};
    snapshot_init(&program->start, code_size,
                  code_size == 2 || (code_size == 4 && dice_one_in(dice, 3)));
    program->word = code_size == 8 ? 8 : 4;
    program->alignment = PICK(dice, 1, 8, 16, 64);
    program->vector_odds = PICK(dice, 2, 6, 1000);
    program->rare_odds = PICK(dice, 1, 1, 2, 8);
    program->modifies_itself = dice_one_in(dice, 4);
    program->data = ((1 << 2 * program->word) - 1) & ~(1 << X86_RSP);
    program->counter = take_register(program);
    for (unsigned i = 0; i < program->word / 4; i++) {
        program->pointers |= 1 << take_register(program);
        program->pointers |= 1 << (program->favourite = take_register(program));
        program->indexes |= 1 << take_register(program);
    }

    memset(program->bytes, INT3, sizeof program->bytes);
    program->first = program->size = 1 + dice_below(dice, 2 * X86_PAGE_SIZE);
    for (unsigned count = dice_below(dice, MOST_FUNCTIONS + 1); count; count--)
        add_function(program);
    program->entry = program->size;
    program->flags_defined = X86_ARITHMETIC_FLAGS;
    add_block(program, 0, PICK(dice, 8, 40, 100));
    program_add_bytes(program, (uint8_t[]){INT3}, 1);
}

void program_draw_inputs(const struct program *program, struct snapshot *cpu)
{
    struct dice *dice = program->dice;
    *cpu = program->start;
    snapshot_randomize(cpu, program->catalog->model, dice);
    cpu->rip = CODE_START + program->entry - snapshot_base(cpu, X86_CS);
    cpu->gpr[X86_RSP] = STACK_START + X86_PAGE_SIZE - snapshot_base(cpu, X86_SS) +
                        (dice_around(dice, 400) & -(int64_t)program->alignment);
    for (unsigned i = 0; i < 16; i++) {
        if (program->pointers >> i & 1)
            cpu->gpr[i] = program_draw_pointer(program);
        if (program->indexes >> i & 1)
            cpu->gpr[i] = dice_below(dice, 64) & -program->alignment;
        if (program->word == 8 && (program->pointers | 1 << X86_RSP) >> i & 1)
            cpu->gpr[i] += dice_one_in(dice, 2) ? RIG_ALIAS : 0;
    }
    if (program->word == 8) {
        cpu->rip += dice_one_in(dice, 2) ? RIG_ALIAS : 0;
        cpu->fs_base = PICK(dice, 0, 0x40, 0x1000);
        cpu->gs_base = PICK(dice, 0, 0x80, 0xfc0);
    }
}

unsigned program_live_flags(const struct program *program, unsigned offset)
{
    unsigned live = 0, unchanged = program->notes[offset].flags_defined;
    for (;; offset += program->notes[offset].length) {
        const struct note *note = &program->notes[offset];
        if (offset == program->size - 1)
            return live | unchanged;
        live |= unchanged & note->flags_read;
        unchanged &= ~note->flags_changed;
        if (note->branches || !note->length)
            return live;
    }
}
