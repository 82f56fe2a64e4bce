#include "daemon/appliances/ova.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "daemon/images/checksum.h"
#include "daemon/images/meter.h"
#include "daemon/service/json_file.h"
#include "daemon/store/folders.h"
#include "devices/bytes.h"
#include "host/descriptor.h"

enum { BLOCK = 512, MEMBERS_MAX = MACHINE_MAX_DISKS + 3, LINE_SIZE = 256 };
enum { AT_MODE = 100, AT_SIZE = 124, AT_TIME = 136, AT_SUM = 148, AT_TYPE = 156, AT_MAGIC = 257 };

struct member {
    char name[AT_MODE];
    struct path path;
};

struct package {
    const struct ova *ova;
    struct caller *caller;
    struct path folder;
    unsigned count;
    struct member members[MEMBERS_MAX]; /* the OVF must be the first, and its checksums the next */
};

static struct member *member_add(struct package *package, const char *ending)
{
    struct member *member = &package->members[package->count++];
    snprintf(member->name, sizeof member->name, "%s%s", package->ova->name, ending);
    member->path = path_join(package->folder.text, member->name);
    return member;
}

static bool disk_write(struct package *package, unsigned index, uint64_t *size, struct error *error)
{
    const struct chain *chain = &package->ova->disks[index];
    char ending[32];
    snprintf(ending, sizeof ending, "-disk%u.vmdk", index + 1);
    const char *path = member_add(package, ending)->path.text;
    struct meter meter = meter_start(package->caller, "Converting", chain->size);
    uv_file file = file_open(path, UV_FS_O_RDWR | UV_FS_O_CREAT, error);
    bool ok = file >= 0 &&
              block_chain_write_vmdk(chain->layers, chain->count, file, &meter.watcher, error);
    file_close(file);
    uv_stat_t status = {0};
    ok = ok && file_stat(path, &status, error);
    *size = status.st_size;
    return ok;
}

static bool checksums_write(const struct package *package, const struct member *list,
                            struct error *error)
{
    char text[MEMBERS_MAX * LINE_SIZE];
    size_t used = 0;
    struct meter meter = meter_start(package->caller, "Checking", 0);
    for (const struct member *member = package->members; member < package->members + package->count;
         member++) {
        struct checksum checksum;
        if (member == list)
            continue;
        if (!checksum_of_file(member->path.text, &meter, &checksum, error))
            return false;
        used += (size_t)snprintf(text + used, LINE_SIZE, "SHA256(%s)= %s\n", member->name,
                                 checksum.text);
    }
    return file_replace(list->path.text, text, used, error);
}

static bool members_write(struct package *package, struct error *error)
{
    const struct member *description = member_add(package, ".ovf"),
                        *list = member_add(package, ".mf");
    uint64_t sizes[MACHINE_MAX_DISKS] = {0};
    if (package->ova->variables)
        member_add(package, ".nvram")->path = path_of(package->ova->variables);
    for (unsigned i = 0; i < package->ova->disk_count; i++)
        if (!disk_write(package, i, &sizes[i], error))
            return false;
    return ovf_write(package->ova, sizes, description->path.text, error) &&
           checksums_write(package, list, error);
}

/* libarchive's writers would link all its formats, and libxml2 with them. A size of 8 GiB or more
 * is binary, as GNU tar, VirtualBox and VMware read it. */
static void header_fill(char *header, const char *name, uint64_t size)
{
    snprintf(header, AT_MODE, "%s", name);
    memcpy(header + AT_MODE, "0000644\0000000000\0000000000", AT_SIZE - AT_MODE);
    if (size >> 33) {
        header[AT_SIZE] = (char)0x80;
        store_be64(header + AT_SIZE + 4, size);
    } else {
        snprintf(header + AT_SIZE, AT_TIME - AT_SIZE, "%011" PRIo64, size);
    }
    snprintf(header + AT_TIME, AT_SUM - AT_TIME, "%011" PRIo32, (uint32_t)wall_clock_now());
    memset(header + AT_SUM, ' ', AT_TYPE - AT_SUM);
    header[AT_TYPE] = '0';
    memcpy(header + AT_MAGIC, "ustar\00000", sizeof "ustar\00000");
    unsigned sum = 0;
    for (unsigned i = 0; i < BLOCK; i++)
        sum += (uint8_t)header[i];
    snprintf(header + AT_SUM, AT_TYPE - AT_SUM, "%06o", sum);
}

static bool bytes_send(struct caller *caller, const void *bytes, size_t size, struct error *error)
{
    return caller->write(caller, bytes, size) || error_caller_gone(error);
}

static bool member_send(const struct member *member, struct caller *caller, struct error *error)
{
    char piece[CALLER_PIECE_SIZE] = "";
    uv_stat_t status;
    uv_file file = input_open(member->path.text, UV_FS_O_RDONLY, &status, error);
    if (file < 0)
        return false;
    header_fill(piece, member->name, status.st_size);
    bool ok = bytes_send(caller, piece, BLOCK, error);
    for (uint64_t offset = 0; ok && offset < status.st_size; offset += sizeof piece) {
        size_t size = min_u64(sizeof piece, status.st_size - offset);
        memset(piece + size, 0, sizeof piece - size);
        ok = descriptor_read(file, piece, size, offset, member->name, error) &&
             bytes_send(caller, piece, align_up(size, BLOCK), error);
    }
    file_close(file);
    return ok;
}

bool ova_send(struct service *service, const struct ova *ova, struct caller *caller,
              struct error *error)
{
    static const char end[2 * BLOCK];
    struct package package = {ova, caller, .count = 0};
    if (!service_scratch(service, &package.folder, error))
        return false;
    bool ok = members_write(&package, error);
    for (unsigned i = 0; ok && i < package.count; i++)
        ok = member_send(&package.members[i], caller, error);
    store_discard_scratch(package.folder.text);
    return ok && bytes_send(caller, end, sizeof end, error);
}
