/* Another program's VM: an OVA or OVF, VirtualBox's .vbox, or a Vagrant box. All of it is
 * untrusted. */
#pragma once

#include "daemon/images/pull.h"
#include "daemon/service/fields.h"
#include "daemon/store/disk_file.h"
#include "vmm/config.h"

enum { APPLIANCE_MAX_DISKS = MACHINE_MAX_DISKS - 1 };

/* What an import counts against its caller, for the XML and for unpacking. */
enum { APPLIANCE_MEMORY = 32 << 20 };

struct appliance_disk {
    struct path file; /* empty for a blank disk */
    uint64_t blank_size;
    const char *controller;
    bool is_cdrom;
    uint64_t order; /* the lowest boots */
};

struct appliance {
    struct service *service;
    struct caller *caller;
    json_t *request; /* file or url, and perhaps checksum, proxy, no_proxy and allow_backing */

    struct path scratch;
    struct path folder, description; /* the files that it names are in the folder */
    struct disk_folders folders;
    const char *url; /* of the description, if those files have to be fetched too */
    long status;     /* of the latest answer from that server */
    char *checksums; /* the text of its .mf file, or NULL */

    char name[NAME_LIMIT + 1];
    struct block_id id;
    json_t *settings;      /* without the disks, and not checked yet */
    json_t *notes;         /* what has no counterpart, and what Berth did in its place */
    struct path variables; /* UEFI's; may be empty */
    unsigned disk_count;
    struct appliance_disk disks[APPLIANCE_MAX_DISKS]; /* in their order */
};

extern const struct field appliance_fields[];

/* NULL on failure. */
struct appliance *appliance_create(struct service *service, json_t *request, struct caller *caller,
                                   struct error *error);
void appliance_destroy(struct appliance *appliance); /* ignores NULL */

/* Reads the request's file or URL, or else the archive that was stored as appliance_upload(). */
bool appliance_read(struct appliance *appliance, struct error *error);
struct path appliance_upload(const struct appliance *appliance);

/* These write a raw disk, and UEFI's variables. */
bool appliance_copy_disk(struct appliance *appliance, unsigned index, const char *target,
                         struct error *error);
bool appliance_copy_variables(const struct appliance *appliance, const char *target,
                              struct error *error);

/* Names the source in the message, and no folder of Berth's. Returns false. */
bool appliance_fail(const struct appliance *appliance, struct error *error);
