/* Fetching commands from a port's list, and answering with frames and events. */
#include "devices/ahci/ahci.h"

enum { HEADER_SIZE = 32, HEADER_AT_TRANSFERRED = 4, HEADER_AT_TABLE = 8 };
enum { TABLE_AT_PACKET = 0x40, TABLE_AT_REGIONS = 0x80, REGION_SIZE = 16, REGION_BYTES = 0x3fffff };
enum { FIS_TO_DEVICE = 0x27, FIS_TO_HOST = 0x34, FIS_PIO_SETUP = 0x5f, FIS_DEVICE_BITS = 0xa1 };
enum { RECEIVED_PIO_SETUP = 0x20, RECEIVED_TO_HOST = 0x40, RECEIVED_DEVICE_BITS = 0x58 };
enum { FIS_IS_COMMAND = 0x80, FIS_INTERRUPT = 0x40, FIS_DATA_IN = 0x20, SOFT_RESET = 4 };

enum {
    EVENT_TO_HOST = 1,
    EVENT_PIO_SETUP = 2,
    EVENT_DEVICE_BITS = 8,
    EVENT_BUS_ERROR = 1 << 29,
    EVENT_TASK_FILE_ERROR = 1 << 30,
};

static uint64_t header_address(const struct ahci_port *port, unsigned index)
{
    return load_le64(&port->registers[PORT_LIST]) + index * HEADER_SIZE;
}

static void receive(struct ahci_port *port, unsigned offset, const uint8_t *fis, size_t size,
                    uint32_t events)
{
    uint32_t *registers = port->registers;
    registers[PORT_TASK_FILE] = load_le16(fis + 2);
    if (registers[PORT_COMMAND] & PORT_RECEIVE)
        board_ram_write(port->ahci->board, load_le64(&registers[PORT_FIS]) + offset, fis, size);
    if (fis[2] & ATA_ERROR) {
        events |= EVENT_TASK_FILE_ERROR;
        port->halted = true;
    }
    registers[PORT_EVENTS] |= events;
    port->ahci->news = true;
}

void ahci_announce_device(struct ahci_port *port)
{
    bool packet = block_is_cdrom(port->disk);
    uint32_t signature = packet ? 0xeb140101 : 0x00000101;
    uint8_t fis[AHCI_FIS_SIZE] = {FIS_TO_HOST, 0, packet ? 0 : ATA_READY, 1};
    store_le32(fis + 4, signature >> 8);
    fis[12] = (uint8_t)signature;
    port->registers[PORT_SIGNATURE] = signature;
    port->sense = SCSI_GOOD;
    receive(port, RECEIVED_TO_HOST, fis, sizeof fis, 0);
}

static void answer(struct ahci_port *port, unsigned index)
{
    const struct ahci_slot *slot = &port->slots[index];
    uint32_t bit = slot->error ? 0 : 1U << index;
    uint8_t status = ATA_READY | (slot->error ? ATA_ERROR : 0);
    uint8_t fis[AHCI_FIS_SIZE] = {FIS_TO_HOST, FIS_INTERRUPT, status, slot->error};
    if (slot->queued) {
        if (slot->error)
            memcpy(port->queue_error, (uint8_t[]){(uint8_t)index, status, slot->error}, 3);
        fis[0] = FIS_DEVICE_BITS;
        store_le32(fis + 4, bit);
        port->registers[PORT_ACTIVE] &= ~bit;
        if (!port->halted) /* the first error stays in the task file */
            receive(port, RECEIVED_DEVICE_BITS, fis, 8, EVENT_DEVICE_BITS);
        return;
    }
    board_ram_write(port->ahci->board, header_address(port, index) + HEADER_AT_TRANSFERRED,
                    &slot->command.transferred, 4);
    memcpy(fis + 4, slot->fis + 4, 7);
    fis[12] = slot->count;
    if (slot->pio && !slot->error) {
        uint8_t setup[AHCI_FIS_SIZE] = {FIS_PIO_SETUP, FIS_INTERRUPT | FIS_DATA_IN, status};
        setup[15] = status;
        store_le16(setup + 16, (uint16_t)min_u64(slot->command.transferred, BLOCK_SECTOR_SIZE));
        receive(port, RECEIVED_PIO_SETUP, setup, sizeof setup, EVENT_PIO_SETUP);
    }
    port->registers[PORT_ISSUED] &= ~bit;
    receive(port, RECEIVED_TO_HOST, fis, sizeof fis, EVENT_TO_HOST);
}

static void finished(void *owner, struct block_request *list)
{
    struct ahci_port *port = owner;
    uv_mutex_lock(&port->ahci->lock);
    for (; list; list = list->next) {
        struct ahci_slot *slot = (struct ahci_slot *)list;
        unsigned index = (unsigned)(slot - port->slots);
        port->running &= ~(1U << index);
        if (ata_finish(port, slot))
            answer(port, index);
        else
            port->postponed |= 1U << index;
    }
    uv_cond_broadcast(&port->ahci->progress);
    ahci_unlock_and_interrupt(port->ahci);
}

static bool fetch(struct ahci_port *port, unsigned index)
{
    struct board *board = port->ahci->board;
    struct ahci_slot *slot = &port->slots[index];
    uint8_t header[HEADER_SIZE];
    if (!board_ram_read(board, header_address(port, index), header, sizeof header))
        return false;
    size_t count = load_le16(header + 2);
    const uint8_t *table = board_ram(board, load_le64(header + HEADER_AT_TABLE),
                                     TABLE_AT_REGIONS + count * REGION_SIZE);
    if (!table)
        return false;
    memcpy(slot->fis, table, sizeof slot->fis);
    memcpy(slot->command.cdb, table + TABLE_AT_PACKET, SCSI_CDB_SIZE);
    dma_list_clear(&slot->buffers);
    for (const uint8_t *region = table + TABLE_AT_REGIONS; count--; region += REGION_SIZE)
        if (!dma_list_add(&slot->buffers, board, load_le64(region),
                          (load_le32(region + 12) & REGION_BYTES) + 1))
            return false;
    return slot->fis[0] == FIS_TO_DEVICE;
}

static void start_slot(struct ahci_port *port, unsigned index)
{
    struct ahci_slot *slot = &port->slots[index];
    uint32_t bit = 1U << index;
    if (!fetch(port, index)) {
        port->registers[PORT_EVENTS] |= EVENT_BUS_ERROR;
        port->halted = port->ahci->news = true;
        return;
    }
    if (!(slot->fis[1] & FIS_IS_COMMAND)) { /* one half of a software reset */
        port->registers[PORT_ISSUED] &= ~bit;
        if (!(slot->fis[15] & SOFT_RESET))
            ahci_announce_device(port);
        return;
    }
    slot->command.request.finished = finished;
    slot->command.request.owner = port;
    bool over = ata_start(port, slot);
    if (slot->queued)
        port->registers[PORT_ISSUED] &= ~bit;
    if (over)
        answer(port, index);
    else
        port->running |= bit;
}

void ahci_start_slots(struct ahci_port *port, uint32_t slots)
{
    for (; slots && !port->halted; slots &= slots - 1)
        start_slot(port, (unsigned)__builtin_ctz(slots));
}
