/* What the service and the agent agree on about guests that come from container images. */
#pragma once

/* The service adds these to the initramfs that packaging/build-container-kit makes. */
#define CONTAINER_KIT "run/berth/kit"
#define CONTAINER_SETTINGS CONTAINER_KIT "/settings"
#define CONTAINER_UNPACKER CONTAINER_KIT "/unpack"

/* The settings are frames: the command as AGENT_ARGUMENT, AGENT_VARIABLE, AGENT_USER,
 * AGENT_DIRECTORY, and this for each word of the entrypoint. */
#define CONTAINER_ENTRYPOINT 64

/* With this argument the first process stays in the initramfs, and mounts the disk there. */
#define CONTAINER_UNPACK_ARGUMENT "unpack"
#define CONTAINER_MOUNT_POINT "/disk"

#define CONTAINER_DISK_MAX (128ULL << 30)
