#include "devices/chipset/pit.h"
#include "devices/chipset/ticks.h"

enum { ONE_SHOT, GATED_ONE_SHOT, RATE, SQUARE_WAVE, STROBE, GATED_STROBE };
enum { ACCESS_LATCH, ACCESS_LOW, ACCESS_HIGH, ACCESS_BOTH };
enum { CONTROL_PORT = 3, CONTROL_BCD = 0x01, CONTROL_BITS = 0x3f };
enum { READ_BACK = 3, SKIP_STATUS = 0x10, SKIP_COUNT = 0x20 };
enum { STATUS_NO_COUNT = 0x40, STATUS_OUTPUT = 0x80 };
enum { B_GATE = 0x01, B_WRITABLE = 0x0f, B_REFRESH = 0x10, B_OUTPUT = 0x20 };
enum { SPEAKER = 2, REFRESH_NS = 15085 };
enum { MIN_INTERVAL_NS = 50000 }; /* a guest cannot keep the timer thread spinning */

static unsigned mode(const struct pit_channel *channel)
{
    unsigned bits = channel->control >> 1 & 7;
    return bits > GATED_STROBE ? bits - 4 : bits;
}

static bool is_periodic(const struct pit_channel *channel)
{
    return mode(channel) == RATE || mode(channel) == SQUARE_WAVE;
}

static bool waits_for_gate(const struct pit_channel *channel)
{
    return mode(channel) == GATED_ONE_SHOT || mode(channel) == GATED_STROBE;
}

static unsigned modulus(const struct pit_channel *channel)
{
    return channel->control & CONTROL_BCD ? 10000 : 0x10000;
}

/* Reads four digits in one base and writes them in another. */
static unsigned rebase(unsigned value, unsigned from, unsigned to)
{
    unsigned result = 0;

    for (unsigned digit = 0, weight = 1; digit < 4; digit++, weight *= to, value /= from)
        result += value % from * weight;
    return result;
}

static unsigned period(const struct pit_channel *channel)
{
    unsigned count =
        channel->control & CONTROL_BCD ? rebase(channel->reload, 16, 10) : channel->reload;
    return count ? count : modulus(channel);
}

static uint64_t elapsed(const struct pit_channel *channel, uint64_t now)
{
    return ticks_from_ns(channel->counting ? now - channel->start_ns : channel->held_ns, PIT_HERTZ);
}

static uint16_t count(const struct pit_channel *channel, uint64_t now)
{
    uint64_t ticks = elapsed(channel, now) * (mode(channel) == SQUARE_WAVE ? 2 : 1);
    unsigned span = is_periodic(channel) ? period(channel) : modulus(channel);
    unsigned value = (period(channel) + modulus(channel) - ticks % span) % modulus(channel);

    return channel->control & CONTROL_BCD ? rebase(value, 10, 16) : value;
}

static bool output(const struct pit_channel *channel, uint64_t now)
{
    uint64_t ticks = elapsed(channel, now), length = period(channel);

    if (mode(channel) == ONE_SHOT)
        return channel->loaded && ticks >= length;
    if (!channel->counting)
        return true;
    switch (mode(channel)) {
    case GATED_ONE_SHOT: return ticks >= length;
    case RATE: return ticks % length != length - 1;
    case SQUARE_WAVE: return ticks % length < (length + 1) / 2;
    default: return ticks != length;
    }
}

/* Ticks that the host slept through are dropped, as guests keep time by other clocks. */
static void schedule(struct pit *pit, uint64_t now)
{
    const struct pit_channel *channel = &pit->channels[0];
    uint64_t ticks = elapsed(channel, now), length = period(channel);

    pit->deadline_ns = BOARD_NEVER;
    if (channel->counting && (is_periodic(channel) || ticks < length)) {
        pit->deadline_ns =
            channel->start_ns + ticks_to_ns((ticks / length + 1) * length, PIT_HERTZ);
        if (ticks_to_ns(length, PIT_HERTZ) < MIN_INTERVAL_NS && is_periodic(channel))
            pit->deadline_ns = now + MIN_INTERVAL_NS;
    }
    board_timer_set(pit->timer, pit->deadline_ns);
}

static void expired(void *device)
{
    struct pit *pit = device;

    uv_mutex_lock(&pit->lock);
    uint64_t now = board_now_ns(pit->board);
    if (now >= pit->deadline_ns) {
        board_set_irq(pit->board, 0, true);
        board_set_irq(pit->board, 0, false);
        schedule(pit, now);
    }
    uv_mutex_unlock(&pit->lock);
}

static void latch(struct pit_channel *channel, unsigned skip, uint64_t now)
{
    if (!(skip & SKIP_COUNT) && !channel->latched_bytes) {
        channel->latch = count(channel, now);
        channel->latched_bytes = channel->control >> 4 == ACCESS_BOTH ? 2 : 1;
    }
    if (!(skip & SKIP_STATUS) && !channel->status_latched) {
        channel->status = channel->control | (channel->loaded ? 0 : STATUS_NO_COUNT) |
                          (output(channel, now) ? STATUS_OUTPUT : 0);
        channel->status_latched = true;
    }
}

static void write_control(struct pit *pit, uint8_t value, uint64_t now)
{
    unsigned index = value >> 6;

    if (index == READ_BACK) {
        for (index = 0; index < PIT_CHANNELS; index++)
            if (value & 2 << index)
                latch(&pit->channels[index], value, now);
    } else if ((value >> 4 & 3) == ACCESS_LATCH) {
        latch(&pit->channels[index], SKIP_STATUS, now);
    } else {
        pit->channels[index] = (struct pit_channel){.control = value & CONTROL_BITS};
        if (index == 0)
            schedule(pit, now);
    }
}

static void write_count(struct pit *pit, unsigned index, uint8_t value, uint64_t now)
{
    struct pit_channel *channel = &pit->channels[index];
    unsigned access = channel->control >> 4;

    if (access == ACCESS_BOTH) {
        channel->write_high = !channel->write_high;
        if (channel->write_high) {
            channel->low_byte = value;
            return;
        }
    }
    channel->reload = access == ACCESS_LOW ? value : value << 8 | channel->low_byte;
    channel->loaded = true;
    channel->counting = !waits_for_gate(channel) && (index != SPEAKER || pit->port_b & B_GATE);
    channel->start_ns = now;
    channel->held_ns = 0;
    if (index == 0)
        schedule(pit, now);
}

static uint8_t read_count(struct pit_channel *channel, uint64_t now)
{
    unsigned access = channel->control >> 4;

    if (channel->status_latched) {
        channel->status_latched = false;
        return channel->status;
    }
    uint16_t value = channel->latched_bytes ? channel->latch : count(channel, now);
    bool high = access == ACCESS_BOTH ? channel->read_high : access == ACCESS_HIGH;
    channel->read_high = access == ACCESS_BOTH && !high;
    channel->latched_bytes -= channel->latched_bytes > 0;
    return high ? value >> 8 : value & 0xff;
}

static uint64_t pit_read(void *device, uint64_t offset, unsigned size)
{
    struct pit *pit = device;

    if (offset == CONTROL_PORT || size != 1)
        return 0xff;
    uv_mutex_lock(&pit->lock);
    uint8_t value = read_count(&pit->channels[offset], board_now_ns(pit->board));
    uv_mutex_unlock(&pit->lock);
    return value;
}

static void pit_write(void *device, uint64_t offset, unsigned size, uint64_t value)
{
    struct pit *pit = device;

    if (size != 1)
        return;
    uv_mutex_lock(&pit->lock);
    if (offset == CONTROL_PORT)
        write_control(pit, (uint8_t)value, board_now_ns(pit->board));
    else
        write_count(pit, (unsigned)offset, (uint8_t)value, board_now_ns(pit->board));
    uv_mutex_unlock(&pit->lock);
}

static uint64_t port_b_read(void *device, uint64_t offset, unsigned size)
{
    struct pit *pit = device;

    (void)offset, (void)size;
    uv_mutex_lock(&pit->lock);
    uint64_t now = board_now_ns(pit->board);
    uint8_t value = pit->port_b | (now / REFRESH_NS % 2 ? B_REFRESH : 0) |
                    (output(&pit->channels[SPEAKER], now) ? B_OUTPUT : 0);
    uv_mutex_unlock(&pit->lock);
    return value;
}

/* A rising gate lets the software-started modes carry on, and restarts the others. */
static void move_gate(struct pit_channel *channel, bool level, uint64_t now)
{
    if (level && channel->loaded) {
        bool restarts = is_periodic(channel) || waits_for_gate(channel);
        channel->start_ns = restarts ? now : now - channel->held_ns;
        channel->counting = true;
    } else if (channel->counting && !waits_for_gate(channel)) {
        channel->held_ns = now - channel->start_ns;
        channel->counting = false;
    }
}

static void port_b_write(void *device, uint64_t offset, unsigned size, uint64_t value)
{
    struct pit *pit = device;

    (void)offset, (void)size;
    uv_mutex_lock(&pit->lock);
    if ((value ^ pit->port_b) & B_GATE)
        move_gate(&pit->channels[SPEAKER], value & B_GATE, board_now_ns(pit->board));
    pit->port_b = value & B_WRITABLE;
    uv_mutex_unlock(&pit->lock);
}

void pit_init(struct pit *pit, struct board *board)
{
    static const struct board_region_ops ops = {pit_read, pit_write};
    static const struct board_region_ops port_b_ops = {port_b_read, port_b_write};

    pit->board = board;
    pit->timer = board_timer_create(board, expired, pit);
    pit->deadline_ns = BOARD_NEVER;
    for (unsigned index = 0; index < PIT_CHANNELS; index++)
        pit->channels[index].control = ACCESS_BOTH << 4;
    uv_mutex_init(&pit->lock);
    board_region_create(board, BOARD_PORTS, 0x40, 4, &ops, pit);
    board_region_create(board, BOARD_PORTS, 0x61, 1, &port_b_ops, pit);
}

void pit_resume(struct pit *pit)
{
    uv_mutex_lock(&pit->lock);
    board_timer_set(pit->timer, pit->deadline_ns);
    uv_mutex_unlock(&pit->lock);
}

static void channel_state(struct pit_channel *channel, struct state *state)
{
    state_u8(state, 1, &channel->control);
    state_u16(state, 2, &channel->reload);
    state_bool(state, 3, &channel->loaded);
    state_bool(state, 4, &channel->counting);
    state_u64(state, 5, &channel->start_ns);
    state_u64(state, 6, &channel->held_ns);
    state_u8(state, 7, &channel->low_byte);
    state_bool(state, 8, &channel->write_high);
    state_bool(state, 9, &channel->read_high);
    state_u16(state, 10, &channel->latch);
    state_u8(state, 11, &channel->latched_bytes);
    state_u8(state, 12, &channel->status);
    state_bool(state, 13, &channel->status_latched);
    state_check(state,
                channel->control <= CONTROL_BITS && channel->control >> 4 != ACCESS_LATCH &&
                    channel->latched_bytes <= 2,
                "PIT channel");
}

void pit_state(struct pit *pit, struct state *state)
{
    for (unsigned index = 0; index < PIT_CHANNELS; index++) {
        if (state_enter(state, 1, index)) {
            channel_state(&pit->channels[index], state);
            state_leave(state);
        }
    }
    state_u8(state, 2, &pit->port_b);
    state_u64(state, 3, &pit->deadline_ns);
    state_check(state, pit->port_b <= B_WRITABLE, "port 0x61");
}

void pit_destroy(struct pit *pit)
{
    uv_mutex_destroy(&pit->lock);
}
