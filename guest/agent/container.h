/* In a guest that came from a container image, the agent is the first process. */
#pragma once

#include "common/container.h"
#include "guest/agent/agent.h"

/* Where the initramfs's tools and modules are, both before and after the root is switched. */
#define KIT "/" CONTAINER_KIT

/* The image's settings. */
struct container {
    char **entrypoint, **command, **variables; /* each ends with NULL */
    char *user, *directory;                    /* NULL if the image has none */
};

extern const struct container *container; /* NULL in any other guest */

/* container.c */

void container_load(struct frame *frame);

/* Fills in what the request leaves to the image. */
void container_complete_request(struct request *request);
void container_set_environment(const struct request *request);

/* init.c */

_Noreturn void init_run(bool is_unpacking);

/* Says on the console what failed, with errno. */
void init_complain(const char *what);

/* Replaces the file, and whatever link has its name. */
bool init_write_file(const char *path, const char *text);

/* init_drivers.c: loads the modules of a list in the kit, for the devices that the machine has. */
void drivers_load(const char *list);

/* init_root.c */

bool root_mount(bool fills_disk); /* at CONTAINER_MOUNT_POINT */
bool root_switch(void);           /* with all that programs expect to be mounted */

/* init_network.c */
void network_configure(void);

/* init_gpu.c: offers the kit's Vulkan driver to the image's programs, if the machine has a GPU. */
void gpu_offer(void);
void gpu_set_environment(const struct request *request); /* after all other variables */
