/* The multimedia commands of a drive whose disc, of one data track, never leaves it. */
#include "devices/scsi/replies.h"

enum {
    READ_TOC = 0x43,
    GET_CONFIGURATION = 0x46,
    GET_EVENT_STATUS = 0x4a,
    READ_DISC_INFORMATION = 0x51,
    READ_TRACK_INFORMATION = 0x52,
};

enum { FRAMES_PER_SECOND = 75, LEAD_IN_FRAMES = 150, CD_SECTORS_MAX = 80 * 60 * FRAMES_PER_SECOND };
enum { DATA_TRACK = 0x14, LEAD_OUT = 0xaa, TOC_TRACKS = 0, TOC_SESSIONS = 1 };
enum { PROFILE_CD = 0x08, PROFILE_DVD = 0x10, MEDIA_EVENTS = 4 };

static void add_track(struct scsi_reply *reply, uint8_t number, uint64_t sector, bool as_time)
{
    uint8_t *entry = reply->bytes + reply->size;
    reply->size += 8;
    entry[1] = DATA_TRACK;
    entry[2] = number;
    if (!as_time) {
        store_be32(entry + 4, (uint32_t)sector);
        return;
    }
    uint64_t frames = sector + LEAD_IN_FRAMES;
    entry[5] = (uint8_t)min_u64(frames / FRAMES_PER_SECOND / 60, UINT8_MAX);
    entry[6] = frames / FRAMES_PER_SECOND % 60;
    entry[7] = frames % FRAMES_PER_SECOND;
}

static enum scsi_sense read_toc(const struct scsi_command *command, struct scsi_reply *reply)
{
    const uint8_t *cdb = command->cdb;
    unsigned format = cdb[2] & 15 ?: cdb[9] >> 6; /* older drivers use the control byte */
    bool as_time = cdb[1] & 2;
    if (format > TOC_SESSIONS || (format == TOC_TRACKS && cdb[6] > 1 && cdb[6] != LEAD_OUT))
        return SCSI_INVALID_FIELD;
    reply->bytes[2] = reply->bytes[3] = 1;
    reply->size = 4;
    if (format == TOC_SESSIONS || cdb[6] != LEAD_OUT)
        add_track(reply, 1, 0, as_time);
    if (format == TOC_TRACKS)
        add_track(reply, LEAD_OUT, scsi_sector_count(command->disk), as_time);
    return SCSI_GOOD;
}

static void get_configuration(const struct scsi_command *command, struct scsi_reply *reply)
{
    bool dvd = scsi_sector_count(command->disk) > CD_SECTORS_MAX;
    const uint8_t profiles[] = {0, 0, 3, 8, 0, PROFILE_DVD, dvd, 0, 0, PROFILE_CD, !dvd, 0};
    reply->size = 8;
    if (load_be16(command->cdb + 2) == 0) {
        memcpy(reply->bytes + 8, profiles, sizeof profiles);
        reply->size += sizeof profiles;
    }
    store_be32(reply->bytes, reply->size - 4);
    store_be16(reply->bytes + 6, dvd ? PROFILE_DVD : PROFILE_CD);
}

enum scsi_sense scsi_answer_cdrom(const struct scsi_command *command, struct scsi_reply *reply)
{
    const uint8_t *cdb = command->cdb;
    uint8_t *bytes = reply->bytes;
    enum scsi_sense sense = SCSI_GOOD;
    reply->allowed = load_be16(cdb + 7);
    switch (cdb[0]) {
    case GET_CONFIGURATION: get_configuration(command, reply); return SCSI_GOOD;
    case READ_TOC: sense = read_toc(command, reply); break;
    case GET_EVENT_STATUS:
        if (!(cdb[1] & 1))
            return SCSI_INVALID_FIELD; /* only polling is offered */
        reply->size = cdb[4] & 1 << MEDIA_EVENTS ? 8 : 4;
        bytes[2] = cdb[4] & 1 << MEDIA_EVENTS ? MEDIA_EVENTS : 0x80;
        bytes[3] = 1 << MEDIA_EVENTS;
        bytes[5] = 2; /* a disc is present, and nothing has changed */
        break;
    case READ_DISC_INFORMATION:
        reply->size = 34;
        bytes[2] = 0x0e; /* the disc and its last session are complete */
        bytes[3] = bytes[4] = bytes[5] = bytes[6] = 1;
        bytes[7] = 0x20;
        break;
    case READ_TRACK_INFORMATION:
        reply->size = 36;
        bytes[2] = bytes[3] = bytes[6] = 1;
        bytes[5] = DATA_TRACK & 15;
        store_be32(bytes + 24, (uint32_t)scsi_sector_count(command->disk));
        break;
    default: return SCSI_INVALID_OPCODE;
    }
    store_be16(bytes, (uint16_t)(reply->size - 2));
    return sense;
}
