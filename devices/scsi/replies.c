/* What a unit says about itself. */
#include "devices/scsi/replies.h"

#include "devices/disk_controller.h"

enum {
    TEST_UNIT_READY = 0x00,
    REQUEST_SENSE = 0x03,
    INQUIRY = 0x12,
    MODE_SENSE_6 = 0x1a,
    START_STOP_UNIT = 0x1b,
    SEND_DIAGNOSTIC = 0x1d,
    PREVENT_ALLOW_REMOVAL = 0x1e,
    READ_CAPACITY_10 = 0x25,
    MODE_SENSE_10 = 0x5a,
    SERVICE_ACTION_IN = 0x9e,
    REPORT_LUNS = 0xa0,
};

enum { ACTION_READ_CAPACITY_16 = 0x10, SELF_TEST = 4 };
enum { TYPE_DISK = 0, TYPE_CDROM = 5, TYPE_NO_UNIT = 0x7f };
enum { VPD_PAGES = 0, VPD_SERIAL = 0x80, VPD_IDENTITY = 0x83 };
enum { VPD_LIMITS = 0xb0, VPD_CHARACTERISTICS = 0xb1, VPD_PROVISIONING = 0xb2 };
enum { MODE_RECOVERY = 1, MODE_CACHING = 8, MODE_CONTROL = 10, MODE_CD = 0x2a, MODE_ALL = 0x3f };
enum { VALUES_CHANGEABLE = 1, VALUES_SAVED = 3 };

/* Fills a vital product data page after its header, and returns that length, or 0. */
static uint16_t describe_page(const struct block *disk, uint8_t code, uint8_t *page)
{
    static const uint8_t codes[] = {VPD_PAGES,  VPD_SERIAL,          VPD_IDENTITY,
                                    VPD_LIMITS, VPD_CHARACTERISTICS, VPD_PROVISIONING};
    uint16_t code_count = block_is_cdrom(disk) ? 3 : sizeof codes;
    uint8_t serial_size = (uint8_t)strlen(block_serial(disk));
    if (!memchr(codes, code, code_count))
        return 0;
    switch (code) {
    case VPD_PAGES: memcpy(page + 4, codes, code_count); return code_count;
    case VPD_SERIAL: memcpy(page + 4, block_serial(disk), serial_size); return serial_size;
    case VPD_IDENTITY:
        page[4] = 2; /* ASCII */
        page[5] = 1; /* the vendor's name, then its own identifier */
        page[7] = 8 + serial_size;
        disk_store_text(page + 8, 8, "Berth");
        memcpy(page + 16, block_serial(disk), serial_size);
        return 12 + serial_size;
    case VPD_LIMITS:
        page[4] = 1; /* WRITE SAME needs a length */
        store_be32(page + 8, SCSI_SECTORS_MAX);
        store_be32(page + 20, 1 << 22); /* sectors in one UNMAP */
        store_be32(page + 24, SCSI_UNMAP_RANGES_MAX);
        store_be32(page + 28, 8); /* hosts free 4 KiB at a time */
        store_be64(page + 36, SCSI_SECTORS_MAX);
        return 60;
    case VPD_CHARACTERISTICS: store_be16(page + 4, 1); return 60; /* does not rotate */
    default:
        page[5] = block_is_read_only(disk) ? 0 : 0xe0; /* UNMAP and both WRITE SAMEs free space */
        page[6] = 2;                                   /* thin */
        return 4;
    }
}

static enum scsi_sense inquiry(const struct scsi_command *command, struct scsi_reply *reply)
{
    const uint8_t *cdb = command->cdb;
    uint8_t *bytes = reply->bytes;
    bool cdrom = block_is_cdrom(command->disk);
    reply->allowed = load_be16(cdb + 3);
    bytes[0] = command->wrong_unit ? TYPE_NO_UNIT : cdrom ? TYPE_CDROM : TYPE_DISK;
    if (cdb[1] & 1) {
        uint16_t size = describe_page(command->disk, cdb[2], bytes);
        bytes[1] = cdb[2];
        store_be16(bytes + 2, size);
        reply->size = 4U + size;
        return size ? SCSI_GOOD : SCSI_INVALID_FIELD;
    }
    reply->size = 36;
    bytes[1] = cdrom ? 0x80 : 0; /* removable */
    bytes[2] = 5;                /* SPC-3 */
    bytes[3] = 2;
    bytes[4] = (uint8_t)(reply->size - 5);
    bytes[7] = cdrom ? 0 : 2; /* queues commands */
    disk_store_text(bytes + 8, 8, "Berth");
    disk_store_text(bytes + 16, 16, cdrom ? "CD-ROM" : "Disk");
    disk_store_text(bytes + 32, 4, "1");
    return cdb[2] ? SCSI_INVALID_FIELD : SCSI_GOOD;
}

static void add_mode_pages(const struct scsi_command *command, struct scsi_reply *reply)
{
    static const struct {
        bool disk, cdrom;
        uint8_t bytes[30];
    } pages[] = {
        {true, true, {MODE_RECOVERY, 10}},
        {true, false, {MODE_CACHING, 18, 4}},       /* writes need a flush */
        {true, false, {MODE_CONTROL, 10, 0, 0x10}}, /* commands may be reordered */
        {false, true, {MODE_CD, 28, 0x0b, 0, 0, 0, 0x21, 0, 0x1b, 0x90}}, /* reads CDs and DVDs */
    };
    uint8_t wanted = command->cdb[2] & MODE_ALL;
    for (size_t i = 0; i < sizeof pages / sizeof pages[0]; i++) {
        const uint8_t *page = pages[i].bytes;
        if (!(block_is_cdrom(command->disk) ? pages[i].cdrom : pages[i].disk) ||
            (wanted != MODE_ALL && wanted != page[0]))
            continue;
        bool blank = command->cdb[2] >> 6 == VALUES_CHANGEABLE;
        memcpy(reply->bytes + reply->size, page, blank ? 2 : 2U + page[1]);
        reply->size += 2U + page[1];
    }
}

static enum scsi_sense mode_sense(const struct scsi_command *command, struct scsi_reply *reply)
{
    const uint8_t *cdb = command->cdb;
    bool brief = cdb[0] == MODE_SENSE_6;
    uint32_t header_size = brief ? 4 : 8;
    if (cdb[2] >> 6 == VALUES_SAVED)
        return SCSI_SAVING_UNSUPPORTED;
    reply->allowed = brief ? cdb[4] : load_be16(cdb + 7);
    reply->size = header_size;
    add_mode_pages(command, reply);
    if (reply->size == header_size || (cdb[3] != 0 && cdb[3] != 0xff))
        return SCSI_INVALID_FIELD;
    reply->bytes[brief ? 0 : 1] = (uint8_t)(reply->size - (brief ? 1 : 2));
    if (!block_is_cdrom(command->disk)) /* write protection, and forced unit access */
        reply->bytes[brief ? 2 : 3] = (block_is_read_only(command->disk) ? 0x80 : 0) | 0x10;
    return SCSI_GOOD;
}

static enum scsi_sense read_capacity(const struct scsi_command *command, struct scsi_reply *reply)
{
    uint64_t last = max_u64(scsi_sector_count(command->disk), 1) - 1;
    if (command->cdb[0] == READ_CAPACITY_10) {
        reply->size = reply->allowed = 8;
        store_be32(reply->bytes, (uint32_t)min_u64(last, UINT32_MAX));
        store_be32(reply->bytes + 4, scsi_sector_size(command->disk));
        return SCSI_GOOD;
    }
    reply->size = 32;
    reply->allowed = load_be32(command->cdb + 10);
    store_be64(reply->bytes, last);
    store_be32(reply->bytes + 8, scsi_sector_size(command->disk));
    reply->bytes[14] = block_is_read_only(command->disk) ? 0 : 0x80; /* thin */
    return (command->cdb[1] & 0x1f) == ACTION_READ_CAPACITY_16 ? SCSI_GOOD : SCSI_INVALID_FIELD;
}

enum scsi_sense scsi_answer(const struct scsi_command *command, struct scsi_reply *reply)
{
    const uint8_t *cdb = command->cdb;
    switch (cdb[0]) {
    case INQUIRY: return inquiry(command, reply);
    case REQUEST_SENSE:
        reply->size = SCSI_SENSE_SIZE;
        reply->allowed = cdb[4];
        scsi_format_sense(command->wrong_unit ? SCSI_NO_SUCH_UNIT : command->earlier_sense,
                          reply->bytes);
        return SCSI_GOOD;
    case REPORT_LUNS:
        reply->size = 16;
        reply->allowed = load_be32(cdb + 6);
        store_be32(reply->bytes, 8);
        return SCSI_GOOD;
    default: break;
    }
    if (command->wrong_unit)
        return SCSI_NO_SUCH_UNIT;
    switch (cdb[0]) {
    case TEST_UNIT_READY:
    case START_STOP_UNIT:
    case PREVENT_ALLOW_REMOVAL: return SCSI_GOOD;
    case SEND_DIAGNOSTIC: return cdb[1] & SELF_TEST ? SCSI_GOOD : SCSI_INVALID_FIELD;
    case MODE_SENSE_6:
    case MODE_SENSE_10: return mode_sense(command, reply);
    case READ_CAPACITY_10:
    case SERVICE_ACTION_IN: return read_capacity(command, reply);
    default:
        return block_is_cdrom(command->disk) ? scsi_answer_cdrom(command, reply)
                                             : SCSI_INVALID_OPCODE;
    }
}
