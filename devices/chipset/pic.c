#include "devices/chipset/pic.h"

enum { CASCADE_LINE = 2, SPURIOUS_LINE = 7, NONE = 8 };
enum { AWAIT_BASE = 1, AWAIT_CASCADE = 2, AWAIT_MODE = 4 };
enum { INIT_HAS_MODE = 0x01, INIT_SINGLE = 0x02, IS_SELECT = 0x08, IS_INIT = 0x10 };
enum { MODE_AUTO_EOI = 0x02, MODE_FULLY_NESTED = 0x10 };
enum { END_INTERRUPT = 0x20, END_SPECIFIC = 0x40, END_ROTATE = 0x80 };
enum { SELECT_ISR = 0x01, SELECT_REGISTER = 0x02, SELECT_POLL = 0x04 };
enum { SELECT_SPECIAL_MASK = 0x20, SELECT_MASK_MODE = 0x40 };

static bool is_master(const struct pic_chip *chip)
{
    return chip == &chip->pic->master;
}

/* The timer, keyboard, cascade, clock and FPU lines are always edge-triggered. */
static uint8_t may_be_level(const struct pic_chip *chip)
{
    return is_master(chip) ? 0xf8 : 0xde;
}

/* The place of the most urgent of `lines` in the order of priority, or NONE. */
static unsigned rank(const struct pic_chip *chip, uint8_t lines)
{
    unsigned rotated = (lines | lines << 8) >> chip->highest & 0xff;
    return (unsigned)__builtin_ctz(rotated | 1u << NONE);
}

static uint8_t blocking(const struct pic_chip *chip)
{
    return chip->special_mask ? chip->in_service & ~chip->masked : chip->in_service;
}

static unsigned winner(const struct pic_chip *chip)
{
    uint8_t blockers = blocking(chip);
    unsigned best = rank(chip, chip->requested & ~chip->masked);

    if (chip->fully_nested && is_master(chip))
        blockers &= ~(1 << CASCADE_LINE);
    return best < rank(chip, blockers) ? (best + chip->highest) % 8 : NONE;
}

static void follow_levels(struct pic_chip *chip, uint8_t level_lines)
{
    chip->requested = (chip->requested & ~level_lines) | (chip->lines & level_lines);
}

static void update(struct pic *pic)
{
    follow_levels(&pic->slave, pic->slave.level_triggered);
    pic->master.lines &= ~(1 << CASCADE_LINE);
    pic->master.lines |= (winner(&pic->slave) != NONE) << CASCADE_LINE;
    follow_levels(&pic->master, pic->master.level_triggered | 1 << CASCADE_LINE);

    bool output = winner(&pic->master) != NONE;
    if (output != pic->output)
        pic->wires.pic_output(pic->wires.machine, output);
    pic->output = output;
}

static unsigned take(struct pic_chip *chip)
{
    unsigned line = winner(chip);

    if (line == NONE)
        return NONE;
    chip->requested &= ~(1 << line);
    if (!chip->auto_eoi)
        chip->in_service |= 1 << line;
    else if (chip->rotate_on_auto_eoi)
        chip->highest = (line + 1) % 8;
    return line;
}

uint8_t pic_acknowledge(struct pic *pic)
{
    struct pic_chip *chip = &pic->master;

    uv_mutex_lock(&pic->lock);
    unsigned line = take(chip);
    if (line == CASCADE_LINE) {
        chip = &pic->slave;
        line = take(chip);
    }
    uint8_t vector = chip->vector_base | (line == NONE ? SPURIOUS_LINE : line);
    update(pic);
    uv_mutex_unlock(&pic->lock);
    return vector;
}

/* An edge stays requested after the line falls, so that devices may send short pulses. */
void pic_set_irq(struct pic *pic, unsigned line, bool level)
{
    struct pic_chip *chip = line < 8 ? &pic->master : &pic->slave;
    uint8_t bit = 1 << line % 8;

    uv_mutex_lock(&pic->lock);
    if (level)
        chip->requested |= bit & ~chip->lines;
    chip->lines = level ? chip->lines | bit : chip->lines & ~bit;
    update(pic);
    uv_mutex_unlock(&pic->lock);
}

static void begin_initialization(struct pic_chip *chip, uint8_t value)
{
    *chip = (struct pic_chip){
        .pic = chip->pic,
        .lines = chip->lines,
        .level_triggered = chip->level_triggered,
        .awaited = AWAIT_BASE | (value & INIT_SINGLE ? 0 : AWAIT_CASCADE) |
                   (value & INIT_HAS_MODE ? AWAIT_MODE : 0),
    };
}

static void end_interrupt(struct pic_chip *chip, uint8_t value)
{
    unsigned line = value & 7;

    if (!(value & (END_INTERRUPT | END_SPECIFIC))) {
        chip->rotate_on_auto_eoi = value & END_ROTATE;
        return;
    }
    if (!(value & END_SPECIFIC)) {
        if (!blocking(chip))
            return;
        line = (rank(chip, blocking(chip)) + chip->highest) % 8;
    }
    if (value & END_INTERRUPT)
        chip->in_service &= ~(1 << line);
    if (value & END_ROTATE)
        chip->highest = (line + 1) % 8;
}

static void select_modes(struct pic_chip *chip, uint8_t value)
{
    chip->poll = value & SELECT_POLL;
    if (value & SELECT_REGISTER)
        chip->read_in_service = value & SELECT_ISR;
    if (value & SELECT_MASK_MODE)
        chip->special_mask = value & SELECT_SPECIAL_MASK;
}

static void write_data(struct pic_chip *chip, uint8_t value)
{
    if (!chip->awaited) {
        chip->masked = value;
    } else if (chip->awaited & AWAIT_BASE) {
        chip->vector_base = value & 0xf8;
    } else if (chip->awaited == AWAIT_MODE) {
        chip->auto_eoi = value & MODE_AUTO_EOI;
        chip->fully_nested = value & MODE_FULLY_NESTED;
    }
    chip->awaited &= chip->awaited - 1;
}

static void chip_write(void *device, uint64_t offset, unsigned size, uint64_t value)
{
    struct pic_chip *chip = device;
    struct pic *pic = chip->pic;

    if (size != 1)
        return;
    uv_mutex_lock(&pic->lock);
    if (offset)
        write_data(chip, (uint8_t)value);
    else if (value & IS_INIT)
        begin_initialization(chip, (uint8_t)value);
    else if (value & IS_SELECT)
        select_modes(chip, (uint8_t)value);
    else
        end_interrupt(chip, (uint8_t)value);
    update(pic);
    uv_mutex_unlock(&pic->lock);
}

static uint64_t chip_read(void *device, uint64_t offset, unsigned size)
{
    struct pic_chip *chip = device;
    uint8_t value;

    (void)size;
    uv_mutex_lock(&chip->pic->lock);
    if (chip->poll) {
        unsigned line = take(chip);
        value = line == NONE ? 0 : 0x80 | line;
        chip->poll = false;
        update(chip->pic);
    } else if (offset) {
        value = chip->masked;
    } else {
        value = chip->read_in_service ? chip->in_service : chip->requested;
    }
    uv_mutex_unlock(&chip->pic->lock);
    return value;
}

static uint64_t trigger_read(void *device, uint64_t offset, unsigned size)
{
    struct pic *pic = device;

    uv_mutex_lock(&pic->lock);
    unsigned both = pic->master.level_triggered | pic->slave.level_triggered << 8;
    uv_mutex_unlock(&pic->lock);
    return size == 2 ? both : both >> 8 * offset & 0xff;
}

static void trigger_write(void *device, uint64_t offset, unsigned size, uint64_t value)
{
    struct pic *pic = device;

    uv_mutex_lock(&pic->lock);
    for (unsigned i = 0; i < size; i++) {
        struct pic_chip *chip = offset + i ? &pic->slave : &pic->master;
        chip->level_triggered = value >> 8 * i & may_be_level(chip);
    }
    update(pic);
    uv_mutex_unlock(&pic->lock);
}

void pic_init(struct pic *pic, struct board *board, const struct chipset_wires *wires)
{
    static const struct board_region_ops chip_ops = {chip_read, chip_write};
    static const struct board_region_ops trigger_ops = {trigger_read, trigger_write};

    pic->wires = *wires;
    pic->master = pic->slave = (struct pic_chip){.pic = pic, .masked = 0xff};
    uv_mutex_init(&pic->lock);
    board_region_create(board, BOARD_PORTS, 0x20, 2, &chip_ops, &pic->master);
    board_region_create(board, BOARD_PORTS, 0xa0, 2, &chip_ops, &pic->slave);
    board_region_create(board, BOARD_PORTS, 0x4d0, 2, &trigger_ops, pic);
}

void pic_resume(struct pic *pic)
{
    uv_mutex_lock(&pic->lock);
    update(pic);
    pic->wires.pic_output(pic->wires.machine, pic->output);
    uv_mutex_unlock(&pic->lock);
}

static void chip_state(struct pic_chip *chip, struct state *state)
{
    if (!state_enter(state, 1, !is_master(chip)))
        return;
    state_u8(state, 1, &chip->lines);
    state_u8(state, 2, &chip->requested);
    state_u8(state, 3, &chip->in_service);
    state_u8(state, 4, &chip->masked);
    state_u8(state, 5, &chip->level_triggered);
    state_u8(state, 6, &chip->vector_base);
    state_u8(state, 7, &chip->highest);
    state_u8(state, 8, &chip->awaited);
    state_bool(state, 9, &chip->auto_eoi);
    state_bool(state, 10, &chip->rotate_on_auto_eoi);
    state_bool(state, 11, &chip->fully_nested);
    state_bool(state, 12, &chip->special_mask);
    state_bool(state, 13, &chip->read_in_service);
    state_bool(state, 14, &chip->poll);
    if (!state_check(state,
                     chip->highest < 8 && chip->awaited < 8 && chip->vector_base % 8 == 0 &&
                         !(chip->level_triggered & ~may_be_level(chip)),
                     "PIC registers"))
        chip->highest = 0;
    state_leave(state);
}

void pic_state(struct pic *pic, struct state *state)
{
    chip_state(&pic->master, state);
    chip_state(&pic->slave, state);
}

void pic_destroy(struct pic *pic)
{
    uv_mutex_destroy(&pic->lock);
}
