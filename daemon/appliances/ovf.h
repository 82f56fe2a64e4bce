/* The types of an OVF's hardware items. */
#pragma once

enum ovf_resource {
    OVF_CPU = 3,
    OVF_MEMORY = 4,
    OVF_IDE = 5,
    OVF_SCSI = 6,
    OVF_ETHERNET = 10,
    OVF_CD = 15,
    OVF_DVD = 16,
    OVF_DISK = 17,
    OVF_OTHER_STORAGE = 20,
    OVF_GRAPHICS = 24,
    OVF_NVRAM = 32768, /* VirtualBox's own */
};
