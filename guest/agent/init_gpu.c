/* Offers Berth's Vulkan driver to the image's programs. Only variables lead to it, so that nothing
 * is written to the image's disk. */
#include "guest/agent/container.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* packaging/build-gpu-driver makes this folder, and only a VM with a GPU has it. An image keeps its
 * agent when Berth is upgraded, so these names have to stay. */
#define GPU KIT "/gpu"
#define DRIVER_MANIFEST GPU "/vulkan/icd.d/venus.json"
#define LOADER_FOLDER GPU "/lib"

#define RENDER_NODE "/dev/dri/renderD128"
#define GLIBC_FOLDERS "{/usr,}/{lib64,lib/x86_64-linux-gnu}"
#define LIBRARY_FOLDERS "{/usr,}/{lib64,lib/x86_64-linux-gnu,lib}"

static bool has_gpu(void)
{
    return access(GPU, F_OK) == 0;
}

void gpu_offer(void)
{
    if (has_gpu() && chmod(RENDER_NODE, 0666) != 0)
        init_complain("open " RENDER_NODE " to all users");
}

static bool image_has(const char *pattern)
{
    glob_t found;
    if (glob(pattern, GLOB_BRACE | GLOB_NOSORT, NULL, &found) != 0)
        return false;
    globfree(&found);
    return true;
}

/* An image with glibc may have musl too, to build with. */
static bool image_is_musl(void)
{
    return image_has("/lib/ld-musl-x86_64.so.1") && !image_has(GLIBC_FOLDERS "/libc.so.6");
}

/* Only a VM's first command warns, as programs may read the output of later ones. */
static void musl_warn(const struct request *request)
{
    if (request_is_first_command(request) && !image_has(LIBRARY_FOLDERS "/libvulkan_virtio.so"))
        (void)fputs("berth: warning: Berth's GPU driver needs glibc, and this image has musl; add "
                    "Mesa's Venus driver to it (Alpine: mesa-vulkan-virtio and vulkan-loader)\n",
                    stderr);
}

static bool request_sets(const struct request *request, const char *name)
{
    size_t length = strlen(name);
    for (char **variable = request->variables; *variable; variable++)
        if (strncmp(*variable, name, length) == 0 && (*variable)[length] == '=')
            return true;
    return false;
}

/* `usual` is the default that programs assume while the variable is empty, or NULL. */
static void list_append(const char *name, const char *usual, const char *folder)
{
    const char *list = getenv(name);
    list = list && *list ? list : usual;
    char *longer;
    if (asprintf(&longer, "%s%s%s", list ? list : "", list ? ":" : "", folder) < 0)
        abort();
    setenv(name, longer, 1);
    free(longer);
}

/* The image's own drivers are hidden: an old Venus would show the card twice, and lavapipe might be
 * chosen over it. Every loader knows the older variable, and the newer one takes precedence. */
static void driver_choose(const struct request *request)
{
    if (!request_sets(request, "VK_ICD_FILENAMES"))
        setenv("VK_ICD_FILENAMES", DRIVER_MANIFEST, 1);
    if (!request_sets(request, "VK_DRIVER_FILES"))
        unsetenv("VK_DRIVER_FILES");
}

void gpu_set_environment(const struct request *request)
{
    if (!has_gpu())
        return;
    if (image_is_musl()) {
        musl_warn(request);
        return;
    }
    driver_choose(request);
    /* Old loaders have no variable of their own for implicit layers. */
    list_append("XDG_CONFIG_DIRS", "/etc/xdg", GPU);
    /* This folder holds nothing but the loader, so other libraries are found as before. */
    if (!image_has(LIBRARY_FOLDERS "/libvulkan.so.1"))
        list_append("LD_LIBRARY_PATH", NULL, LOADER_FOLDER);
}
