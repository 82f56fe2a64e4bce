#include "devices/input/i8042.h"
#include "devices/input/ps2.h"

#include <stdlib.h>
#include <string.h>

enum { FULL = 0x01, SYSTEM = 0x04, WAS_COMMAND = 0x08, UNLOCKED = 0x10, FROM_MOUSE = 0x20 };
enum {
    KEYBOARD_INTERRUPTS = 0x01,
    MOUSE_INTERRUPTS = 0x02,
    KEYBOARD_OFF = 0x10,
    MOUSE_OFF = 0x20,
    TRANSLATE = 0x40,
};
enum {
    READ_MODE = 0x20,
    WRITE_MODE = 0x60,
    DISABLE_MOUSE = 0xa7,
    ENABLE_MOUSE,
    TEST_MOUSE,
    SELF_TEST,
    TEST_KEYBOARD,
    DISABLE_KEYBOARD = 0xad,
    ENABLE_KEYBOARD,
    READ_INPUTS = 0xc0,
    READ_OUTPUTS = 0xd0,
    WRITE_OUTPUTS,
    ECHO_AS_KEYBOARD,
    ECHO_AS_MOUSE,
    WRITE_MOUSE,
    PULSE_OUTPUTS = 0xf0,
};
enum { OUTPUT_NO_RESET = 0x01, OUTPUTS_AT_REST = 0xcf };

/* Firmware reads keys at once but keeps only a few, so they come at a fast typist's pace. */
enum { STROKE_GAP_NS = 25000000, NS_PER_WAIT = 1000000000 };

struct i8042 {
    struct device device;
    struct board *board;
    struct board_timer *timer;
    uv_mutex_t lock;
    uint8_t status, mode, data;
    uint8_t command; /* that awaits its argument, or 0 */
    struct ps2_queue answers, mouse_echoes;
    struct ps2_keyboard keyboard;
    struct ps2_mouse mouse;

    bool striking; /* the first stroke has begun */
    uint64_t next_stroke_ns;
    struct strokes strokes;
};

static bool offer(struct i8042 *i8042, struct ps2_queue *queue, uint8_t source, uint8_t *copy)
{
    if (!queue->count)
        return false;
    *copy = i8042->data = ps2_queue_take(queue);
    i8042->status |= FULL | source;
    return true;
}

static bool offer_from(struct i8042 *i8042, struct ps2_device *device, uint8_t source, uint8_t off)
{
    return offer(i8042, &device->answers, source, &device->last) ||
           (!(i8042->mode & off) && offer(i8042, &device->input, source, &device->last));
}

static void stroke_begin(struct i8042 *i8042, uint64_t now)
{
    struct stroke stroke = i8042->strokes.list[0];

    if (stroke.kind == STROKE_WAIT)
        i8042->next_stroke_ns = now + (uint64_t)stroke.code * NS_PER_WAIT;
    else if (stroke.kind == STROKE_KEY && i8042->keyboard.device.enabled)
        ps2_keyboard_strike(&i8042->keyboard, stroke, i8042->mode & TRANSLATE);
    else if (stroke.kind != STROKE_KEY && i8042->mouse.device.enabled)
        ps2_mouse_strike(&i8042->mouse, stroke);
    else
        return;
    i8042->striking = true;
}

static void typist_work(struct i8042 *i8042)
{
    struct strokes *strokes = &i8042->strokes;

    if (!strokes->count || i8042->status & FULL || i8042->keyboard.device.input.count ||
        i8042->mouse.device.input.count)
        return;
    uint64_t now = board_now_ns(i8042->board);
    if (now >= i8042->next_stroke_ns && i8042->striking) {
        memmove(strokes->list, strokes->list + 1, --strokes->count * sizeof *strokes->list);
        i8042->striking = false;
        i8042->next_stroke_ns = now + STROKE_GAP_NS;
    } else if (now >= i8042->next_stroke_ns) {
        stroke_begin(i8042, now);
    }
    if (now < i8042->next_stroke_ns)
        board_timer_set(i8042->timer, i8042->next_stroke_ns);
}

static void lines_drive(struct i8042 *i8042)
{
    uint8_t source = i8042->status & (FULL | FROM_MOUSE);

    board_set_irq(i8042->board, I8042_KEYBOARD_IRQ,
                  source == FULL && i8042->mode & KEYBOARD_INTERRUPTS);
    board_set_irq(i8042->board, I8042_MOUSE_IRQ,
                  source == (FULL | FROM_MOUSE) && i8042->mode & MOUSE_INTERRUPTS);
}

static void update_and_unlock(struct i8042 *i8042)
{
    typist_work(i8042);
    if (!(i8042->status & FULL) && !offer(i8042, &i8042->answers, 0, &i8042->data) &&
        !offer(i8042, &i8042->mouse_echoes, FROM_MOUSE, &i8042->data) &&
        !offer_from(i8042, &i8042->keyboard.device, 0, KEYBOARD_OFF))
        offer_from(i8042, &i8042->mouse.device, FROM_MOUSE, MOUSE_OFF);
    lines_drive(i8042);
    uv_mutex_unlock(&i8042->lock);
}

static void look_again(void *device)
{
    struct i8042 *i8042 = device;

    uv_mutex_lock(&i8042->lock);
    update_and_unlock(i8042);
}

static uint64_t data_read(void *device, uint64_t offset, unsigned size)
{
    struct i8042 *i8042 = device;

    (void)offset, (void)size;
    uv_mutex_lock(&i8042->lock);
    uint8_t byte = i8042->data;
    i8042->status &= ~(FULL | FROM_MOUSE);
    lines_drive(i8042); /* the next byte needs an edge of its own */
    update_and_unlock(i8042);
    return byte;
}

static void data_write(void *device, uint64_t offset, unsigned size, uint64_t value)
{
    struct i8042 *i8042 = device;
    uint8_t byte = (uint8_t)value;

    (void)offset, (void)size;
    uv_mutex_lock(&i8042->lock);
    uint8_t command = i8042->command;
    i8042->command = 0;
    i8042->status &= ~WAS_COMMAND;
    switch (command) {
    case WRITE_MODE: i8042->mode = byte; break;
    case WRITE_OUTPUTS: break;
    case ECHO_AS_KEYBOARD: ps2_queue_put(&i8042->answers, byte); break;
    case ECHO_AS_MOUSE: ps2_queue_put(&i8042->mouse_echoes, byte); break;
    case WRITE_MOUSE:
        i8042->mode &= ~MOUSE_OFF; /* talking to a device starts its clock */
        ps2_mouse_write(&i8042->mouse, byte);
        break;
    default:
        i8042->mode &= ~KEYBOARD_OFF;
        ps2_keyboard_write(&i8042->keyboard, byte, i8042->mode & TRANSLATE);
        break;
    }
    update_and_unlock(i8042);
    if (command == WRITE_OUTPUTS && !(byte & OUTPUT_NO_RESET))
        board_report(i8042->board, BOARD_REBOOT, "keyboard controller reset");
}

static uint64_t status_read(void *device, uint64_t offset, unsigned size)
{
    struct i8042 *i8042 = device;

    (void)offset, (void)size;
    uv_mutex_lock(&i8042->lock);
    uint8_t status = i8042->status | (i8042->mode & SYSTEM) | UNLOCKED;
    uv_mutex_unlock(&i8042->lock);
    return status;
}

static void command_write(void *device, uint64_t offset, unsigned size, uint64_t command)
{
    struct i8042 *i8042 = device;

    (void)offset, (void)size;
    uv_mutex_lock(&i8042->lock);
    i8042->command = 0;
    i8042->status |= WAS_COMMAND;
    switch (command) {
    case READ_MODE: ps2_queue_put(&i8042->answers, i8042->mode); break;
    case WRITE_MODE:
    case WRITE_OUTPUTS ... WRITE_MOUSE: i8042->command = (uint8_t)command; break;
    case DISABLE_MOUSE: i8042->mode |= MOUSE_OFF; break;
    case ENABLE_MOUSE: i8042->mode &= ~MOUSE_OFF; break;
    case DISABLE_KEYBOARD: i8042->mode |= KEYBOARD_OFF; break;
    case ENABLE_KEYBOARD: i8042->mode &= ~KEYBOARD_OFF; break;
    case TEST_MOUSE:
    case TEST_KEYBOARD: ps2_queue_put(&i8042->answers, 0); break;
    case SELF_TEST:
        i8042->mode |= SYSTEM;
        ps2_queue_put(&i8042->answers, 0x55);
        break;
    case READ_INPUTS: ps2_queue_put(&i8042->answers, 0x80); break; /* not locked */
    case READ_OUTPUTS: ps2_queue_put(&i8042->answers, OUTPUTS_AT_REST); break;
    default: break;
    }
    update_and_unlock(i8042);
    if (command >= PULSE_OUTPUTS && !(command & OUTPUT_NO_RESET))
        board_report(i8042->board, BOARD_REBOOT, "keyboard controller reset");
}

bool i8042_type(struct device *device, const char *text, bool literal, struct error *error)
{
    struct i8042 *i8042 = (struct i8042 *)device;

    uv_mutex_lock(&i8042->lock);
    bool parsed = strokes_parse(&i8042->strokes, text, literal, error);
    update_and_unlock(i8042);
    return parsed;
}

unsigned i8042_waiting(struct device *device)
{
    struct i8042 *i8042 = (struct i8042 *)device;

    uv_mutex_lock(&i8042->lock);
    unsigned count = i8042->strokes.count;
    uv_mutex_unlock(&i8042->lock);
    return count;
}

/* A stroke that has begun goes on, or its keys would stay down. */
void i8042_cancel(struct device *device)
{
    struct i8042 *i8042 = (struct i8042 *)device;

    uv_mutex_lock(&i8042->lock);
    i8042->strokes.count = 0;
    i8042->striking = false;
    i8042->next_stroke_ns = 0;
    uv_mutex_unlock(&i8042->lock);
}

static void typist_state(struct i8042 *i8042, struct state *state)
{
    struct strokes *strokes = &i8042->strokes;

    state_bool(state, 9, &i8042->striking);
    state_u64(state, 10, &i8042->next_stroke_ns);
    state_u32(state, 11, &strokes->count);
    if (!state_check(state, strokes->count <= STROKES_MAX, "the keys to type"))
        return;
    state_bytes(state, 12, strokes->list, strokes->count * sizeof *strokes->list);
    for (uint32_t i = 0; i < strokes->count; i++)
        state_check(state, strokes->list[i].kind < STROKE_KINDS, "a key to type");
}

static void i8042_state(struct device *device, struct state *state)
{
    struct i8042 *i8042 = (struct i8042 *)device;

    state_u8(state, 1, &i8042->status);
    state_u8(state, 2, &i8042->mode);
    state_u8(state, 3, &i8042->data);
    state_u8(state, 4, &i8042->command);
    state_check(state, !(i8042->status & ~(FULL | WAS_COMMAND | FROM_MOUSE)), "the PS/2 status");
    ps2_queue_state(&i8042->answers, state, 5);
    ps2_queue_state(&i8042->mouse_echoes, state, 6);
    if (state_enter(state, 7, 0)) {
        ps2_keyboard_state(&i8042->keyboard, state);
        state_leave(state);
    }
    if (state_enter(state, 8, 0)) {
        ps2_mouse_state(&i8042->mouse, state);
        state_leave(state);
    }
    typist_state(i8042, state);
}

static void i8042_resume(struct device *device)
{
    look_again(device);
}

static void i8042_destroy(struct device *device)
{
    uv_mutex_destroy(&((struct i8042 *)device)->lock);
    free(device);
}

struct device *i8042_create(struct board *board, struct error *error)
{
    static const struct device_ops ops = {"i8042", NULL, i8042_resume, i8042_state, i8042_destroy};
    static const struct board_region_ops data = {data_read, data_write};
    static const struct board_region_ops command = {status_read, command_write};
    struct i8042 *i8042 = calloc(1, sizeof *i8042);

    if (!i8042) {
        error_set(error, ERR_OUT_OF_MEMORY, "no memory for the keyboard");
        return NULL;
    }
    i8042->device.ops = &ops;
    i8042->board = board;
    i8042->timer = board_timer_create(board, look_again, i8042);
    /* As firmware leaves it, for a direct boot; but no key comes before a driver asks for it. */
    i8042->mode = TRANSLATE | SYSTEM | KEYBOARD_OFF | MOUSE_OFF;
    ps2_keyboard_init(&i8042->keyboard);
    i8042->keyboard.device.enabled = false;
    ps2_mouse_init(&i8042->mouse);
    uv_mutex_init(&i8042->lock);
    board_region_create(board, BOARD_PORTS, I8042_DATA_PORT, 1, &data, i8042);
    board_region_create(board, BOARD_PORTS, I8042_COMMAND_PORT, 1, &command, i8042);
    return &i8042->device;
}
