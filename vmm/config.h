/* What a machine is made of. It names open files, never paths, and owns none of them. */
#pragma once

#include <jansson.h>
#include <uv.h>

#include "common/error.h"
#include "devices/firmware/smbios_names.h"
#include "devices/gpu_shares.h"
#include "devices/profile.h"
#include "host/channel.h"

enum {
    MACHINE_NO_FILE = -1,
    MACHINE_MAX_DISKS = 16,
    MACHINE_MAX_DISK_LAYERS = 32,
    MACHINE_MAX_MEMORY_LAYERS = 32,
    MACHINE_MAX_FORWARDS = 1024,
    MACHINE_MAX_NETWORKS = 8,
    MACHINE_MAX_RULES_TEXT = 16384, /* with its terminator */
    MACHINE_MAX_HOST_PORTS = 256,
    MACHINE_MAX_SHARES = 64,
    MACHINE_SMC_KEY_SIZE = 64,
    MACHINE_MAC_SIZE = 6,
    MACHINE_MAX_NIC_SLOT = 24,
    MACHINE_MAX_MOUNT_POINT = 1024,
    MACHINE_MAX_APPEND = 2048, /* with its terminator: Linux's own limit */
};

#define MACHINE_MIN_MEMORY (UINT64_C(4) << 20)
#define MACHINE_MAX_MEMORY (UINT64_C(252) << 30) /* RAM ends below the 64-bit PCI window */
#define MACHINE_MAX_GPU_MEMORY (UINT64_C(256) << 30)

struct machine_disk_layer {
    uv_file file;
    char format[8]; /* as block_format_name() spells it */
};

struct machine_disk {
    char controller[8]; /* "nvme", "scsi", "sata" */
    bool cache, read_only, cdrom;
    unsigned layer_count;
    struct machine_disk_layer layers[MACHINE_MAX_DISK_LAYERS]; /* [0] takes the writes */
};

/* A state to continue. Its memory layers stay mapped, so nobody may write to them again. */
struct machine_saved {
    uv_file state;
    unsigned layer_count;
    uv_file layers[MACHINE_MAX_MEMORY_LAYERS]; /* in any order; it may need only some */
    bool new_generation;     /* tell the guest that it may be a copy, so that it reseeds */
    unsigned check_later_ms; /* puts off the check of the layers that runs in the background */
};

/* A state to write. Afterwards the machine is as it was, running or paused, unless it suspends. */
struct machine_snapshot {
    uv_file state, memory; /* new and empty, open for reading and writing */

    /* A state that this machine wrote or was restored from, merged since or not: the new one then
     * shares its layers and adds only what has changed. With no file, or a state that the machine
     * no longer descends from, as after a reboot, the new layer holds everything. The worker keeps
     * chains short by storing the pages of small layers again. */
    uv_file parent;

    /* By disk: an empty qcow2 image, or no file. It takes the writes from the state's instant on,
     * and the layer under it is synced and never written again. A failure may come before or after
     * that switch, so record the overlays first and keep them either way. */
    uv_file overlays[MACHINE_MAX_DISKS];

    bool live;    /* copy memory while the guest runs */
    bool suspend; /* leave it paused with the reason "saved", its disks synced */
};

/* No files, and neither flag. */
void machine_snapshot_init(struct machine_snapshot *snapshot);

/* A restored machine needs the code and the display ROM only to reboot. */
struct machine_firmware {
    bool enabled; /* otherwise the kernel boots directly */
    uv_file code, display_rom;
    uv_file variables; /* UEFI's, open for writing; none for a BIOS */
    bool has_vga;      /* a card, which the display ROM drives; otherwise a frame buffer in RAM */
};

struct machine_forward {
    bool udp;
    char host_address[48];
    unsigned host_port, guest_port; /* the host chooses for 0 */
    uv_file listener;               /* the socket that an earlier worker has lent, or no file */
};

struct machine_membership {
    char network[64];
    char address[16]; /* IPv4, as text */
};

struct machine_share {
    uint64_t id; /* not 0; the same for the same share, so that it stays mounted over a restore */
    uv_file folder;
    bool read_only;
    char mount_point[MACHINE_MAX_MOUNT_POINT];
};

struct machine_backends {
    bool network;                       /* a card, with the NAT behind it */
    bool card;                          /* one without the NAT, for named networks */
    bool lends_ports;                   /* see the worker's call "doze" */
    char rules[MACHINE_MAX_RULES_TEXT]; /* outward ones, with spaces between them */
    unsigned forward_count, host_port_count, share_count, membership_count;
    struct machine_membership memberships[MACHINE_MAX_NETWORKS];
    struct machine_forward forwards[MACHINE_MAX_FORWARDS];
    unsigned host_ports[MACHINE_MAX_HOST_PORTS]; /* of the loopback, open to the guest */
    struct machine_share shares[MACHINE_MAX_SHARES];
};

struct machine_gpu {
    bool enabled;
    char choice[256]; /* an index or part of a name; empty for the fastest */
    uint64_t memory;  /* 0 for all that the card can reach */

    /* With a key, a restored machine shares GPU memory with the others that have the same. */
    char share_key[64];
    struct gpu_shares borrowed;
};

struct machine_config {
    char engine[8];     /* "auto", "whp", "kvm", "soft" */
    unsigned fallbacks; /* of enum engine_fallback */
    unsigned cpus;
    uint64_t memory;        /* bytes, a multiple of 1 MiB */
    char cpu_features[512]; /* "avx512=off,rdrand=off" */
    char uuid[37];          /* empty for none */
    bool stop_on_reboot, start_paused;

    char profile[8];                        /* as profile_named() takes it */
    char smc_key[MACHINE_SMC_KEY_SIZE + 1]; /* empty for no SMC */
    bool keyboard;
    struct smbios_names smbios;
    char rtc[8];                    /* "utc", "local", or empty for the profile's */
    char nic[8];                    /* "virtio", "e1000", or empty for the profile's */
    unsigned nic_slot;              /* 0 for the usual one */
    char mac[3 * MACHINE_MAC_SIZE]; /* empty for one that is made from the UUID */

    uv_file kernel, initrd; /* a restored machine needs them too, to reboot */
    uv_file extra_initrd;   /* is loaded as the initrd's end; may be MACHINE_NO_FILE */
    char append[MACHINE_MAX_APPEND];
    struct machine_firmware firmware;

    unsigned disk_count;
    struct machine_disk disks[MACHINE_MAX_DISKS];

    struct machine_backends backends;
    struct machine_gpu gpu;
    uv_file serial_log; /* opened for appending */
    struct machine_saved saved;
};

/* One vCPU, 512 MiB, the "auto" engine and no files. */
void machine_config_init(struct machine_config *config);

/* Checks the limits and names; does not read the files. */
bool machine_config_check(const struct machine_config *config, struct error *error);

bool machine_has_local_time(const struct machine_config *config);
bool machine_has_e1000(const struct machine_config *config);
void machine_config_mac(const struct machine_config *config, uint8_t mac[static MACHINE_MAC_SIZE]);

/* Six pairs of digits with colons between them. Fails for an address that no card can have. */
bool machine_mac_parse(const char *text, uint8_t mac[static MACHINE_MAC_SIZE]);

/* The form on the worker's channel, where a file is its index in `files` and a setting at its
 * default is left out. */
json_t *machine_config_pack(const struct machine_config *config, struct host_files *files,
                            struct error *error);
bool machine_config_unpack(struct machine_config *config, json_t *packed,
                           const struct host_files *files, struct error *error);
