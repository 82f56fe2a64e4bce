/* What the readers of the formats share. */
#pragma once

#include "daemon/appliances/appliance.h"
#include "daemon/appliances/xml.h"

/* files.c */

/* Finds or fetches a file that the description names, and checks it against the .mf file. */
bool appliance_find_file(struct appliance *appliance, const char *name, struct path *path,
                         struct error *error);
bool appliance_load_checksums(struct appliance *appliance, struct error *error);

/* Takes the file for UEFI's variables if it has their format. */
void appliance_set_variables(struct appliance *appliance, const char *path);

/* machine.c */

void appliance_note(struct appliance *appliance, const char *format, ...)
    __attribute__((format(gnu_printf, 2, 3)));
void appliance_set(struct appliance *appliance, const char *setting,
                   json_t *value); /* consumes it */

/* Makes a valid name of any text. */
void appliance_set_name(struct appliance *appliance, const char *text);

/* Picks the profile, by what the source calls the guest's system. Call it before adding disks. */
void appliance_set_system(struct appliance *appliance, const char *system);
void appliance_set_size(struct appliance *appliance, int64_t cpus, int64_t memory);

/* `model` and `mac` are in the source's spelling, and may be empty. */
void appliance_set_card(struct appliance *appliance, const char *model, const char *mac);
void appliance_add_port(struct appliance *appliance, const char *protocol, int64_t host_port,
                        int64_t guest_port);

/* In the order in which firmware tries them. */
enum disk_bus { BUS_IDE, BUS_SATA, BUS_SCSI, BUS_VIRTIO, BUS_NVME, BUS_USB };

struct disk_place {
    enum disk_bus bus;
    uint16_t controller, port;
    bool is_cdrom, is_unbootable;
};

/* Returns the disk for the caller to fill in, or NULL. */
struct appliance_disk *appliance_add_disk(struct appliance *appliance, struct disk_place place,
                                          struct error *error);

bool text_contains(const char *text, const char *word); /* in any letter case */

/* vbox.c */

/* Finds the file of the medium with that UUID. */
struct media {
    bool (*find)(struct media *media, const char *uuid, struct appliance_disk *disk,
                 struct error *error);
};

/* A <Machine>, whether it is in a .vbox file or in an OVF. */
bool vbox_read_machine(struct appliance *appliance, const struct xml *machine, struct media *media,
                       struct error *error);
bool vbox_read(struct appliance *appliance, const struct xml *root, struct error *error);

/* ovf.c */

bool ovf_read(struct appliance *appliance, const struct xml *root, struct error *error);

/* vagrant.c */

/* A box for another provider than VirtualBox has disks, but no description. */
bool vagrant_read_disks(struct appliance *appliance, const char *path, struct error *error);
void vagrant_complete(struct appliance *appliance);
