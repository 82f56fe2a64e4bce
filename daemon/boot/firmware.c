#include "daemon/boot/firmware.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_VARIABLES_SIZE = 8 << 20 };

struct packaged_file {
    const char *name, *package, *folder;
};

static const struct packaged_file bios = {"bios-256k.bin", "seabios", "/usr/share/seabios"};
static const struct packaged_file vga = {"vgabios-stdvga.bin", "seabios", "/usr/share/seabios"};
static const struct packaged_file display = {"vgabios-ramfb.bin", "seabios", "/usr/share/seabios"};
static const struct packaged_file uefi = {"OVMF_CODE_4M.fd", "ovmf", "/usr/share/OVMF"};
static const struct packaged_file variables = {"OVMF_VARS_4M.fd", "ovmf", "/usr/share/OVMF"};

static bool locate(const struct service *service, const struct packaged_file *file,
                   struct path *path, struct error *error)
{
    struct path chosen;
    size_t size = sizeof chosen.text;

    if (uv_os_getenv("BERTH_FIRMWARE", chosen.text, &size) == 0 && size > 0) {
        *path = path_join(chosen.text, file->name);
    } else {
        *path = path_join(service_data_path(service, "firmware").text, file->name);
        if (!file_exists(path->text))
            *path = path_join(file->folder, file->name);
    }
    return file_exists(path->text) ||
           error_set(error, ERR_FIRMWARE_MISSING,
                     "%s is missing; install the package %s, or name its folder in BERTH_FIRMWARE",
                     path->text, file->package);
}

static bool keep(uv_file file, uv_file *slot, struct host_files *opened)
{
    if (file >= 0)
        *slot = opened->files[opened->count++] = file;
    return file >= 0;
}

static bool image_open(const struct service *service, const struct packaged_file *file,
                       bool optional, uv_file *slot, struct host_files *opened, struct error *error)
{
    struct path path;
    uv_stat_t status;

    if (!locate(service, file, &path, error))
        return optional;
    return keep(input_open(path.text, UV_FS_O_RDONLY, &status, error), slot, opened);
}

static bool variables_create(const struct service *service, const char *target, struct error *error)
{
    struct path template;
    size_t size;

    if (!locate(service, &variables, &template, error))
        return false;
    char *bytes = file_load(template.text, MAX_VARIABLES_SIZE, &size, error);
    bool created = bytes && file_replace(target, bytes, size, error);
    free(bytes);
    return created;
}

bool firmware_open(struct machine_firmware *firmware, const struct service *service,
                   const char *kind, const char *variables_path, bool restore,
                   struct host_files *opened, struct error *error)
{
    firmware->enabled = true;
    if (strcmp(kind, "bios") == 0)
        return image_open(service, &bios, restore, &firmware->code, opened, error) &&
               image_open(service, firmware->has_vga ? &vga : &display, restore,
                          &firmware->display_rom, opened, error);

    /* A restored machine fills the file from its state. If it was never resumed the file stays
     * empty, so an empty file counts as missing. */
    uv_stat_t status;
    bool ready = restore || (file_stat(variables_path, &status, error) && status.st_size > 0);
    if (!image_open(service, &uefi, restore, &firmware->code, opened, error))
        return false;
    if (!ready && !variables_create(service, variables_path, error))
        return false;
    return keep(file_open(variables_path, UV_FS_O_RDWR | UV_FS_O_CREAT, error),
                &firmware->variables, opened);
}
