/* The card's registers and life cycle. */
#include "devices/e1000/card.h"
#include "devices/bytes.h"
#include "devices/e1000/e1000.h"

#include <stdlib.h>

enum { MEMORY_SIZE = 0x20000, PORTS_SIZE = 64, PORT_ADDRESS = 0, PORT_DATA = 4 };
enum { CTRL_RESET = 1 << 26, CTRL_PHY_RESET_BIT = 31, CAUSES = 0x1ffff };

static void line_update(struct e1000 *card)
{
    uint32_t *registers = card->registers;

    /* macOS does not look at the link until it is told, and clears all causes as it starts. */
    if (card->link_news && registers[E1000_IMS] & E1000_LSC) {
        card->link_news = false;
        registers[E1000_ICR] |= E1000_LSC;
    }
    pci_set_intx(card->function, registers[E1000_ICR] & registers[E1000_IMS]);
}

void e1000_interrupt(struct e1000 *card, uint32_t causes)
{
    card->registers[E1000_ICR] |= causes & CAUSES;
    line_update(card);
}

void e1000_count(struct e1000 *card, enum e1000_register frames, enum e1000_register bytes,
                 size_t size)
{
    card->registers[frames] += card->registers[frames] != UINT32_MAX;
    store_le64(card->registers + bytes, load_le64(card->registers + bytes) + size);
}

uint32_t e1000_ring_size(const struct e1000 *card, enum e1000_register ring)
{
    return (card->registers[ring + RING_LENGTH] & 0xfff80) / E1000_DESCRIPTOR_SIZE;
}

/* A tail just past the end counts as the start, as some drivers leave it there. */
uint32_t e1000_ring_ready(const struct e1000 *card, enum e1000_register ring)
{
    const uint32_t *registers = card->registers + ring;
    uint32_t size = e1000_ring_size(card, ring);
    uint32_t head = registers[RING_HEAD], tail = registers[RING_TAIL];

    if (card->paused || head >= size || tail > size || !pci_is_bus_master(card->function))
        return 0;
    return (tail + size - head) % size;
}

uint64_t e1000_ring_take(struct e1000 *card, enum e1000_register ring)
{
    uint32_t *registers = card->registers + ring;
    uint64_t head = registers[RING_HEAD];

    registers[RING_HEAD] = head + 1 < e1000_ring_size(card, ring) ? head + 1 : 0;
    return align_down(load_le64(registers + RING_BASE), 16) + head * E1000_DESCRIPTOR_SIZE;
}

static void reset(struct e1000 *card)
{
    uint32_t *registers = card->registers;

    memset(card->registers, 0, sizeof card->registers);
    registers[E1000_CTRL] = 0x00140240;   /* link up at a gigabit */
    registers[E1000_STATUS] = 0x00000383; /* and so it is, in full duplex */
    registers[E1000_VET] = 0x8100;
    registers[E1000_LEDCTL] = 0x07068302;
    registers[E1000_PBA] = 0x00100030;
    memcpy(registers + E1000_RA, card->mac, MAC_SIZE);
    registers[E1000_RA + 1] |= E1000_ADDRESS_VALID;
    e1000_eeprom_drive(card, 0);
    card->frame_size = 0;
    card->link_news = true;
}

static uint32_t register_read(struct e1000 *card, uint64_t index)
{
    if (index >= E1000_REGISTERS)
        return 0;
    uint32_t value = card->registers[index == E1000_ICS ? E1000_ICR : index];
    if (index == E1000_ICR || (index >= E1000_STATISTICS && index < E1000_STATISTICS_END))
        card->registers[index] = 0;
    if (index == E1000_ICR)
        line_update(card);
    return value;
}

/* Returns whether frames may now be able to move. */
static bool register_write(struct e1000 *card, uint64_t index, uint32_t value)
{
    uint32_t *registers = card->registers;

    switch (index) {
    case E1000_CTRL:
        registers[index] = value;
        if (value >> CTRL_PHY_RESET_BIT)
            e1000_phy_reset(card);
        if (value & CTRL_RESET)
            reset(card);
        break;
    case E1000_STATUS:
    case E1000_STATISTICS ... E1000_STATISTICS_END - 1: break;
    case E1000_EECD: e1000_eeprom_drive(card, value); break;
    case E1000_EERD: e1000_eeprom_request(card, value); break;
    case E1000_MDIC: e1000_phy_access(card, value); break;
    case E1000_ICR: registers[E1000_ICR] &= ~value; break;
    case E1000_ICS: registers[E1000_ICR] |= value & CAUSES; break;
    case E1000_IMS: registers[E1000_IMS] |= value & CAUSES; break;
    case E1000_IMC: registers[E1000_IMS] &= ~value; break;
    case E1000_RECEIVE_RING + RING_TAIL:
    case E1000_TRANSMIT_RING + RING_TAIL: registers[index] = value & 0xffff; return true;
    case E1000_RCTL:
    case E1000_TCTL: registers[index] = value; return true;
    default:
        if (index < E1000_REGISTERS)
            registers[index] = value;
        return false;
    }
    line_update(card);
    return false;
}

static uint64_t memory_read(void *device, uint64_t offset, unsigned size)
{
    struct e1000 *card = device;

    uv_mutex_lock(&card->lock);
    uint64_t value = register_read(card, offset / 4);
    if (size == 8)
        value |= (uint64_t)register_read(card, offset / 4 + 1) << 32;
    uv_mutex_unlock(&card->lock);
    return register_extract(value, offset % 4, size);
}

/* The card takes only whole doublewords. */
static void memory_write(void *device, uint64_t offset, unsigned size, uint64_t value)
{
    struct e1000 *card = device;
    bool moves = false;

    uv_mutex_lock(&card->lock);
    for (unsigned i = 0; i < size / 4 && offset % 4 == 0; i++)
        moves |= register_write(card, offset / 4 + i, (uint32_t)(value >> 32 * i));
    uv_mutex_unlock(&card->lock);
    if (moves)
        e1000_transmit(card);
}

static uint64_t ports_read(void *device, uint64_t offset, unsigned size)
{
    struct e1000 *card = device;
    uint32_t address = __atomic_load_n(&card->port_address, __ATOMIC_RELAXED);

    if (offset == PORT_DATA)
        return memory_read(card, address, size);
    return offset == PORT_ADDRESS ? register_extract(address, 0, size) : 0;
}

static void ports_write(void *device, uint64_t offset, unsigned size, uint64_t value)
{
    struct e1000 *card = device;

    if (offset == PORT_ADDRESS)
        __atomic_store_n(&card->port_address, (uint32_t)value, __ATOMIC_RELAXED);
    else if (offset == PORT_DATA)
        memory_write(card, __atomic_load_n(&card->port_address, __ATOMIC_RELAXED), size, value);
}

static void set_paused(struct e1000 *card, bool paused)
{
    uv_mutex_lock(&card->lock);
    card->paused = paused;
    uv_mutex_unlock(&card->lock);
    e1000_transmit(card); /* a pause thereby waits for the NAT's batch to end */
}

static void card_pause(struct device *device)
{
    set_paused((struct e1000 *)device, true);
}

static void card_resume(struct device *device)
{
    set_paused((struct e1000 *)device, false);
}

static void card_state(struct device *device, struct state *state)
{
    struct e1000 *card = (struct e1000 *)device;

    pci_function_state(card->function, state, 1);
    state_bytes(state, 2, card->mac, MAC_SIZE);
    state_bytes(state, 3, card->registers, sizeof card->registers);
    state_u32(state, 4, &card->port_address);
    state_bytes(state, 5, card->phy, sizeof card->phy);
    state_bool(state, 6, &card->link_news);
    state_u16(state, 7, &card->eeprom_input);
    state_u16(state, 8, &card->eeprom_bit);
    state_bytes(state, 9, card->checksum_places, sizeof card->checksum_places);
    state_u8(state, 10, &card->offloads);
    state_u32(state, 11, &card->frame_size);
    if (state_check(state, card->frame_size <= sizeof card->frame + 1, "the frame being sent"))
        state_bytes(state, 12, card->frame, card->frame_size % (sizeof card->frame + 1));
    if (state_enter(state, 13, 0)) {
        nat_state(card->nat, state);
        state_leave(state);
    }
}

static void card_destroy(struct device *device)
{
    struct e1000 *card = (struct e1000 *)device;

    nat_plug(card->nat, NULL);
    uv_mutex_destroy(&card->lock);
    free(card);
}

struct device *e1000_create(struct board *board, struct pci_bus *bus, unsigned slot,
                            struct nat *nat, const uint8_t mac[6], struct error *error)
{
    static const struct device_ops ops = {"e1000", card_pause, card_resume, card_state,
                                          card_destroy};
    static const struct pci_identity identity = {0x8086, 0x100f, 0x8086, 0x1001, 0x020000, 1, true};
    static const struct board_region_ops memory = {memory_read, memory_write};
    static const struct board_region_ops ports = {ports_read, ports_write};
    struct e1000 *card = calloc(1, sizeof *card);

    if (!card)
        error_set(error, ERR_OUT_OF_MEMORY, "out of memory for the network card");
    if (!card || !(card->function = pci_function_create(bus, slot, &identity, error))) {
        free(card);
        return NULL;
    }
    card->device.ops = &ops;
    card->board = board;
    card->nat = nat;
    card->paused = true;
    memcpy(card->mac, mac, MAC_SIZE);
    uv_mutex_init(&card->lock);
    pci_add_bar(card->function, 0, PCI_BAR_MEMORY32, MEMORY_SIZE, &memory, card);
    pci_add_bar(card->function, 1, PCI_BAR_PORTS, PORTS_SIZE, &ports, card);
    e1000_phy_reset(card);
    reset(card);
    nat_plug(nat, &(struct nat_card){e1000_receive, e1000_receive_end, .context = card});
    return &card->device;
}
