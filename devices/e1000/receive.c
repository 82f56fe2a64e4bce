/* Filters the NAT's frames and scatters them over the receive ring. */
#include "devices/bytes.h"
#include "devices/e1000/card.h"

#include <zlib.h>

enum {
    ALL_UNICAST = 1 << 3,
    ALL_MULTICAST = 1 << 4,
    LONG_FRAMES = 1 << 5,
    BROADCAST = 1 << 15,
    LARGE_BUFFERS = 1 << 25,
    STRIP_CRC = 1 << 26,
};
enum { LENGTH = 8, STATUS = 12, END_OF_FRAME = 2, NO_CHECKSUMS = 4 };
enum { ADDRESSES = 16, MIN_FRAME = 60, MAX_FRAME = 1518, MAX_LONG_FRAME = 16380, CRC_SIZE = 4 };

static bool is_wanted(const uint32_t *registers, const uint8_t *destination)
{
    static const uint8_t everyone[MAC_SIZE] = {0xff, 0xff, 0xff, 0xff, 0xff, 0xff};
    static const uint8_t hash_shifts[] = {4, 3, 2, 0};
    uint32_t control = registers[E1000_RCTL];

    for (const uint32_t *own = registers + E1000_RA; own < registers + E1000_RA + 2 * ADDRESSES;
         own += 2)
        if (own[1] & E1000_ADDRESS_VALID && memcmp(own, destination, MAC_SIZE) == 0)
            return true;
    if (!(destination[0] & 1))
        return control & ALL_UNICAST;
    unsigned hash = load_le16(destination + 4) >> hash_shifts[control >> 12 & 3] & 0xfff;
    return control & ALL_MULTICAST || registers[E1000_MTA + hash / 32] >> hash % 32 & 1 ||
           (control & BROADCAST && memcmp(destination, everyone, MAC_SIZE) == 0);
}

static size_t buffer_size(uint32_t control)
{
    unsigned choice = control >> 16 & 3;
    return (choice && control & LARGE_BUFFERS ? 32768 : 2048) >> choice;
}

/* Drivers keep a few descriptors back, and refill in batches. */
static bool will_never_fit(const struct e1000 *card, size_t descriptors)
{
    return descriptors > e1000_ring_size(card, E1000_RECEIVE_RING) / 2;
}

static void scatter(struct e1000 *card, const uint8_t *bytes, size_t size, size_t room)
{
    while (size) {
        uint64_t descriptor = e1000_ring_take(card, E1000_RECEIVE_RING), buffer = 0;
        size_t part = min_u64(size, room);
        if (board_ram_read(card->board, descriptor, &buffer, sizeof buffer) && buffer)
            board_ram_write(card->board, buffer, bytes, part);
        bytes += part;
        size -= part;
        /* The status goes last: a driver may be watching it. */
        uint8_t status = E1000_DONE | NO_CHECKSUMS | (size ? 0 : END_OF_FRAME);
        board_ram_write(card->board, descriptor + LENGTH, &(uint64_t){part}, 8);
        __atomic_thread_fence(__ATOMIC_RELEASE);
        board_ram_write(card->board, descriptor + STATUS, &status, 1);
    }
}

/* False if it has to wait for room. */
static bool frame_store(struct e1000 *card, const uint8_t *frame, size_t size)
{
    uint32_t *registers = card->registers, control = registers[E1000_RCTL];
    uint8_t wire[MAX_LONG_FRAME + CRC_SIZE];
    size_t padded = max_u64(size, MIN_FRAME), room = buffer_size(control);
    size_t stored = padded + (control & STRIP_CRC ? 0 : CRC_SIZE);

    if (size > (control & LONG_FRAMES ? MAX_LONG_FRAME : MAX_FRAME))
        return true;
    if (e1000_ring_ready(card, E1000_RECEIVE_RING) * room < stored)
        return will_never_fit(card, (stored + room - 1) / room);
    memset(wire, 0, MIN_FRAME);
    memcpy(wire, frame, size);
    if (stored > padded)
        store_le32(wire + padded, crc32(0, wire, (uInt)padded));
    scatter(card, wire, stored, room);
    e1000_count(card, E1000_GPRC, E1000_GORC, padded + CRC_SIZE);
    e1000_count(card, E1000_TPR, E1000_TOR, padded + CRC_SIZE);
    bool low = e1000_ring_ready(card, E1000_RECEIVE_RING) <=
               e1000_ring_size(card, E1000_RECEIVE_RING) >> (1 + (control >> 8 & 3));
    registers[E1000_ICR] |= E1000_RXT0 | (low ? E1000_RXDMT0 : 0);
    return true;
}

bool e1000_receive(void *context, const uint8_t *frame, const struct packet *packet)
{
    struct e1000 *card = context;

    uv_mutex_lock(&card->lock);
    bool taken = !card->paused &&
                 (!(card->registers[E1000_RCTL] & E1000_ENABLED) ||
                  !is_wanted(card->registers, frame) || frame_store(card, frame, packet->end));
    uv_mutex_unlock(&card->lock);
    return taken;
}

void e1000_receive_end(void *context)
{
    struct e1000 *card = context;

    uv_mutex_lock(&card->lock);
    if (!card->paused)
        e1000_interrupt(card, 0);
    uv_mutex_unlock(&card->lock);
}
