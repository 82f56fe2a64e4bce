#include "devices/serial.h"

#include <stdlib.h>
#include <string.h>

enum { DATA, INTERRUPT_ENABLE, INTERRUPT_ID, LINE_CONTROL, MODEM_CONTROL, LINE_STATUS };
enum { MODEM_STATUS = 6, SCRATCH, FIFO_CONTROL = INTERRUPT_ID };
enum { ENABLE_RECEIVED = 0x01, ENABLE_EMPTY = 0x02, ENABLE_MODEM = 0x08, ENABLE_ALL = 0x0f };
enum { ID_MODEM = 0, ID_NONE = 1, ID_EMPTY = 2, ID_RECEIVED = 4, ID_TIMEOUT = 12, ID_FIFO = 0xc0 };
enum { FIFO_ON = 0x01, FIFO_CLEAR_RECEIVED = 0x02, FIFO_TRIGGER = 0xc0, FIFO_SIZE = 16 };
enum { LINE_DIVISOR = 0x80, STATUS_RECEIVED = 0x01, STATUS_EMPTY = 0x60 };
enum { DTR = 0x01, RTS = 0x02, OUT1 = 0x04, OUT2 = 0x08, LOOPBACK = 0x10, MODEM_ALL = 0x1f };
enum { CTS = 0x10, DSR = 0x20, RING = 0x40, CARRIER = 0x80 };

enum {
    INPUT_SIZE = 4096,
    OUTPUT_SIZE = 256 << 10,
    OUTPUT_BUSY = OUTPUT_SIZE / 2, /* the rest is for guests that tire of waiting */
    OUTPUT_DELAY_NS = 2000000,
};

struct queue {
    uint8_t bytes[INPUT_SIZE];
    uint32_t count;
};

struct serial {
    struct device device;
    struct board *board;
    struct serial_backend backend;
    struct board_timer *output_timer;
    uv_async_t wake;

    uv_mutex_t lock;
    uint8_t divisor[2], enabled, fifo_control, line_control, modem_control, modem_changes, scratch;
    bool empty_pending, irq_level, input_refused, paused;
    struct queue input, looped;
    uint8_t *output; /* the buffer being filled, while the loop delivers the other */
    size_t output_size;
    uint8_t buffers[2][OUTPUT_SIZE];
};

static struct queue *receiver(struct serial *serial)
{
    return serial->modem_control & LOOPBACK ? &serial->looped : &serial->input;
}

/* A guest that holds DTR and drops RTS is asking for a pause. */
static unsigned received(struct serial *serial)
{
    return (serial->modem_control & (DTR | RTS | LOOPBACK)) == DTR ? 0 : receiver(serial)->count;
}

static uint8_t interrupt_id(struct serial *serial)
{
    static const uint8_t triggers[] = {1, 4, 8, 14};

    if (serial->enabled & ENABLE_RECEIVED && received(serial))
        return received(serial) < triggers[serial->fifo_control >> 6] ? ID_TIMEOUT : ID_RECEIVED;
    if (serial->enabled & ENABLE_EMPTY && serial->empty_pending)
        return ID_EMPTY;
    return serial->enabled & ENABLE_MODEM && serial->modem_changes ? ID_MODEM : ID_NONE;
}

static void update_irq(struct serial *serial)
{
    bool level = interrupt_id(serial) != ID_NONE;

    if (level != serial->irq_level && !serial->paused) {
        serial->irq_level = level;
        board_set_irq(serial->board, SERIAL_IRQ, level);
    }
}

static uint8_t modem_lines(const struct serial *serial)
{
    uint8_t control = serial->modem_control;

    if (!(control & LOOPBACK))
        return CTS | DSR | CARRIER;
    return (control & RTS ? CTS : 0) | (control & DTR ? DSR : 0) | (control & (OUT1 | OUT2)) << 4;
}

static uint8_t receive(struct serial *serial)
{
    struct queue *queue = receiver(serial);
    uint8_t byte = queue->bytes[0];

    if (!received(serial))
        return 0;
    memmove(queue->bytes, queue->bytes + 1, --queue->count);
    if (serial->input_refused && !serial->input.count)
        uv_async_send(&serial->wake);
    return byte;
}

static void transmit(struct serial *serial, uint8_t byte)
{
    /* Without a FIFO each byte earns an edge of its own. With one, the first of a burst does. */
    serial->empty_pending = false;
    if (!(serial->fifo_control & FIFO_ON))
        update_irq(serial);
    if (serial->modem_control & LOOPBACK) {
        if (serial->looped.count < FIFO_SIZE)
            serial->looped.bytes[serial->looped.count++] = byte;
    } else if (serial->output_size < OUTPUT_SIZE) {
        serial->output[serial->output_size++] = byte;
        if (serial->output_size == 1)
            board_timer_set(serial->output_timer, board_now_ns(serial->board) + OUTPUT_DELAY_NS);
    }
    serial->empty_pending = serial->output_size < OUTPUT_BUSY;
}

static uint8_t read_register(struct serial *serial, unsigned index)
{
    uint8_t value;

    if (index <= INTERRUPT_ENABLE && serial->line_control & LINE_DIVISOR)
        return serial->divisor[index];
    switch (index) {
    case DATA: return receive(serial);
    case INTERRUPT_ENABLE: return serial->enabled;
    case INTERRUPT_ID:
        value = interrupt_id(serial);
        serial->empty_pending &= value != ID_EMPTY;
        return value | (serial->fifo_control & FIFO_ON ? ID_FIFO : 0);
    case LINE_CONTROL: return serial->line_control;
    case MODEM_CONTROL: return serial->modem_control;
    case LINE_STATUS:
        return (received(serial) ? STATUS_RECEIVED : 0) |
               (serial->output_size < OUTPUT_BUSY ? STATUS_EMPTY : 0);
    case MODEM_STATUS:
        value = modem_lines(serial) | serial->modem_changes;
        serial->modem_changes = 0;
        return value;
    default: return serial->scratch;
    }
}

static void write_modem_control(struct serial *serial, uint8_t value)
{
    uint8_t before = modem_lines(serial);

    serial->modem_control = value & MODEM_ALL;
    uint8_t after = modem_lines(serial);
    serial->modem_changes |= ((before ^ after) & ~(after & RING)) >> 4;
}

static void write_register(struct serial *serial, unsigned index, uint8_t value)
{
    if (index <= INTERRUPT_ENABLE && serial->line_control & LINE_DIVISOR) {
        serial->divisor[index] = value;
        return;
    }
    switch (index) {
    case DATA: transmit(serial, value); break;
    case INTERRUPT_ENABLE:
        if (value & ~serial->enabled & ENABLE_EMPTY)
            serial->empty_pending = serial->output_size < OUTPUT_BUSY;
        serial->enabled = value & ENABLE_ALL;
        break;
    case FIFO_CONTROL:
        /* The host's input counts as still on its way, so clearing the FIFO loses none of it. */
        if (value & FIFO_CLEAR_RECEIVED)
            serial->looped.count = 0;
        serial->fifo_control = value & FIFO_ON ? value & (FIFO_ON | FIFO_TRIGGER) : 0;
        break;
    case LINE_CONTROL: serial->line_control = value; break;
    case MODEM_CONTROL: write_modem_control(serial, value); break;
    case SCRATCH: serial->scratch = value; break;
    default: break;
    }
}

static uint64_t serial_read(void *device, uint64_t offset, unsigned size)
{
    struct serial *serial = device;

    (void)size;
    uv_mutex_lock(&serial->lock);
    uint8_t value = read_register(serial, (unsigned)offset);
    update_irq(serial);
    uv_mutex_unlock(&serial->lock);
    return value;
}

static void serial_write(void *device, uint64_t offset, unsigned size, uint64_t value)
{
    struct serial *serial = device;

    (void)size;
    uv_mutex_lock(&serial->lock);
    write_register(serial, (unsigned)offset, (uint8_t)value);
    update_irq(serial);
    uv_mutex_unlock(&serial->lock);
}

size_t serial_input(struct serial *serial, const uint8_t *bytes, size_t size)
{
    uv_mutex_lock(&serial->lock);
    size_t room = INPUT_SIZE - serial->input.count, taken = size < room ? size : room;
    memcpy(serial->input.bytes + serial->input.count, bytes, taken);
    serial->input.count += (uint32_t)taken;
    serial->input_refused |= taken < size;
    update_irq(serial);
    uv_mutex_unlock(&serial->lock);
    return taken;
}

static void deliver_output(struct serial *serial)
{
    uv_mutex_lock(&serial->lock);
    const uint8_t *bytes = serial->output;
    size_t size = serial->output_size;
    serial->output = serial->buffers[bytes == serial->buffers[0]];
    serial->output_size = 0;
    serial->empty_pending |= size >= OUTPUT_BUSY;
    update_irq(serial);
    uv_mutex_unlock(&serial->lock);
    if (size)
        serial->backend.output(serial->backend.context, bytes, size);
}

static void woken(uv_async_t *wake)
{
    struct serial *serial = wake->data;

    deliver_output(serial);
    uv_mutex_lock(&serial->lock);
    bool ready = serial->input_refused && !serial->input.count;
    serial->input_refused &= !ready;
    uv_mutex_unlock(&serial->lock);
    if (ready && serial->backend.input_ready)
        serial->backend.input_ready(serial->backend.context);
}

static void output_due(void *device)
{
    struct serial *serial = device;
    uv_async_send(&serial->wake);
}

static void set_paused(struct serial *serial, bool paused)
{
    uv_mutex_lock(&serial->lock);
    serial->paused = paused;
    update_irq(serial);
    uv_mutex_unlock(&serial->lock);
}

static void serial_pause(struct device *device)
{
    set_paused((struct serial *)device, true);
    deliver_output((struct serial *)device);
}

static void serial_resume(struct device *device)
{
    set_paused((struct serial *)device, false);
}

static void queue_state(struct queue *queue, struct state *state, uint32_t tag, uint32_t limit)
{
    state_u32(state, tag, &queue->count);
    if (state_check(state, queue->count <= limit, "serial input length"))
        state_bytes(state, tag + 1, queue->bytes, queue->count);
    else
        queue->count = 0;
}

static void serial_state(struct device *device, struct state *state)
{
    struct serial *serial = (struct serial *)device;

    state_bytes(state, 1, serial->divisor, sizeof serial->divisor);
    state_u8(state, 2, &serial->enabled);
    state_u8(state, 3, &serial->fifo_control);
    state_u8(state, 4, &serial->line_control);
    state_u8(state, 5, &serial->modem_control);
    state_u8(state, 6, &serial->modem_changes);
    state_u8(state, 7, &serial->scratch);
    state_bool(state, 8, &serial->empty_pending);
    state_bool(state, 9, &serial->irq_level);
    queue_state(&serial->input, state, 10, INPUT_SIZE);
    queue_state(&serial->looped, state, 12, FIFO_SIZE);
    state_check(state,
                serial->enabled <= ENABLE_ALL && serial->modem_control <= MODEM_ALL &&
                    serial->modem_changes < CTS &&
                    !(serial->fifo_control & ~(FIFO_ON | FIFO_TRIGGER)),
                "serial registers");
}

static void closed(uv_handle_t *wake)
{
    struct serial *serial = wake->data;

    uv_mutex_destroy(&serial->lock);
    free(serial);
}

static void serial_destroy(struct device *device)
{
    struct serial *serial = (struct serial *)device;

    serial_pause(device);
    board_timer_set(serial->output_timer, BOARD_NEVER);
    uv_close((uv_handle_t *)&serial->wake, closed);
}

struct serial *serial_create(struct board *board, const struct serial_backend *backend,
                             struct error *error)
{
    static const struct device_ops ops = {"serial", serial_pause, serial_resume, serial_state,
                                          serial_destroy};
    static const struct board_region_ops registers = {serial_read, serial_write};
    struct serial *serial = calloc(1, sizeof *serial);

    if (!serial || uv_async_init(board_loop(board), &serial->wake, woken)) {
        free(serial);
        error_set(error, ERR_OUT_OF_MEMORY, "no resources for the serial port");
        return NULL;
    }
    serial->device.ops = &ops;
    serial->board = board;
    serial->backend = *backend;
    serial->wake.data = serial;
    serial->output = serial->buffers[0];
    serial->divisor[0] = 1;
    uv_mutex_init(&serial->lock);
    serial->output_timer = board_timer_create(board, output_due, serial);
    board_region_create(board, BOARD_PORTS, SERIAL_PORT, SERIAL_PORTS, &registers, serial);
    return serial;
}

struct device *serial_device(struct serial *serial)
{
    return &serial->device;
}
