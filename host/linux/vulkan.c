#include "host/vulkan.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <unistd.h>

const char *host_vulkan_loader(void)
{
    return "libvulkan.so.1";
}

/* A control group's device list gives EPERM, and a file's mode EACCES. */
static bool node_opens(const char *path, struct error *why_not)
{
    int file = open(path, O_RDWR | O_CLOEXEC);
    if (file >= 0) {
        close(file);
        return true;
    }
    if (errno == EPERM)
        return error_set(why_not, ERR_GPU_UNAVAILABLE,
                         "the service's device policy forbids %s: restart berthd if the driver was "
                         "loaded after it, or else add DeviceAllow= to its unit",
                         path);
    if (errno == EACCES)
        return error_set(why_not, ERR_GPU_UNAVAILABLE,
                         "the service's user may not open %s: add it to that file's group, usually "
                         "render or video, and restart berthd",
                         path);
    return true;
}

/* NVIDIA's library makes its device nodes on demand, with a set-user-ID helper that
 * NoNewPrivileges stops. */
static bool nvidia_has_nodes(struct error *why_not)
{
    if (access("/sys/module/nvidia", F_OK) != 0 || access("/dev/nvidiactl", F_OK) == 0)
        return true;
    return error_set(why_not, ERR_GPU_UNAVAILABLE,
                     "NVIDIA's driver is loaded, but /dev/nvidiactl is missing and the service may "
                     "not make it: enable nvidia-persistenced, or run nvidia-smi once as root");
}

bool host_vulkan_reaches_cards(struct error *why_not)
{
    glob_t nodes = {0};
    glob("/dev/{dri/renderD*,nvidiactl,nvidia[0-9]*,nvidia-uvm}", GLOB_BRACE, NULL, &nodes);
    bool reaches = nvidia_has_nodes(why_not);
    for (size_t i = 0; reaches && i < nodes.gl_pathc; i++)
        reaches = node_opens(nodes.gl_pathv[i], why_not);
    globfree(&nodes);
    return reaches;
}
