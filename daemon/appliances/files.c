/* The files that an appliance's description names. */
#include <stdlib.h>
#include <string.h>

#include "daemon/appliances/internal.h"
#include "daemon/images/checksum.h"
#include "daemon/images/download.h"
#include "daemon/images/flatten.h"
#include "daemon/images/packed.h"
#include "daemon/store/chain.h"
#include "host/disk.h"

enum { CHECKSUMS_LIMIT = 1 << 20 };

/* VirtualBox keeps UEFI's variables as the very flash that OVMF has. */
enum { VARIABLES_SIZE = 0x84000, AT_VOLUME_SIGNATURE = 40 };

static bool download_keep(void *target, const char *path, struct error *error)
{
    return file_move(path, ((struct path *)target)->text, error);
}

static bool file_fetch(struct appliance *appliance, const char *name, struct path *path,
                       struct error *error)
{
    if (!appliance->url)
        return disk_folders_find(&appliance->folders, appliance->description.text, name, path,
                                 error);
    struct pull_request request = {
        appliance->service, appliance->caller, appliance->request, download_keep, path,
        &appliance->status};
    if (!packed_place(appliance->folder.text, name, path, error))
        return false;
    return file_exists(path->text) ||
           pull_file(&request, url_beside(appliance->url, name).text, NULL, error) ||
           error_prefix(error, "%.200s", name);
}

static bool file_verify(struct appliance *appliance, const char *name, const char *path,
                        struct error *error)
{
    struct checksum checksum;
    uv_stat_t status;
    if (!appliance->checksums || !checksum_find_in_manifest(appliance->checksums, name, &checksum))
        return true;
    appliance->caller->progress(appliance->caller, json_pack("{ss}", "message", "Checking"));
    uv_file file = input_open(path, UV_FS_O_RDONLY, &status, error);
    bool ok = file >= 0 && checksum_verify(file, &checksum, error);
    file_close(file);
    if (!ok && error->code == ERR_CHECKSUM_MISMATCH)
        error_append(error, "; if you have edited it, delete the .mf file");
    return ok || error_prefix(error, "%.200s", name);
}

bool appliance_find_file(struct appliance *appliance, const char *name, struct path *path,
                         struct error *error)
{
    return file_fetch(appliance, name, path, error) &&
           file_verify(appliance, name, path->text, error);
}

bool appliance_load_checksums(struct appliance *appliance, struct error *error)
{
    const char *own_name = path_leaf(appliance->description.text);
    struct path name = path_of(own_name), path;

    size_t size;
    if (!name_ends_in(name.text, ENDINGS(".ovf")))
        return true;
    memcpy(strrchr(name.text, '.'), ".mf", sizeof ".mf");
    /* The file is optional. A server that has none answers with one of the client's errors. */
    if (!file_fetch(appliance, name.text, &path, error))
        return !appliance->url || appliance->status / 100 == 4;
    appliance->checksums = file_load(path.text, CHECKSUMS_LIMIT, &size, error);
    return appliance->checksums &&
           file_verify(appliance, own_name, appliance->description.text, error);
}

static bool is_variable_store(const char *path)
{
    struct error unreadable;
    uv_stat_t status;
    char signature[4] = "";
    uv_file file = input_open(path, UV_FS_O_RDONLY, &status, &unreadable);
    if (file >= 0 && status.st_size == VARIABLES_SIZE)
        file_read(file, signature, sizeof signature, AT_VOLUME_SIGNATURE);
    file_close(file);
    return memcmp(signature, "_FVH", sizeof signature) == 0;
}

/* With a TPM, the file is an archive of both devices' memory. */
void appliance_set_variables(struct appliance *appliance, const char *path)
{
    struct error unreadable; /* the variables are then noted as missing */
    struct path folder = path_join(appliance->scratch.text, "nvram"), store = path_of(path);
    if (file_is_packed(path) && packed_extract(path, folder.text, appliance->caller, &unreadable))
        store = path_join(folder.text, "efi/nvram");
    if (is_variable_store(store.text))
        appliance->variables = store;
}

bool appliance_copy_variables(const struct appliance *appliance, const char *target,
                              struct error *error)
{
    size_t size;
    char *bytes = file_load(appliance->variables.text, VARIABLES_SIZE, &size, error);
    bool ok = bytes && file_replace(target, bytes, size, error);
    free(bytes);
    return ok;
}

static bool blank_create(const char *target, uint64_t size, struct error *error)
{
    uv_file file = file_open(target, UV_FS_O_WRONLY | UV_FS_O_CREAT, error);
    bool ok = file >= 0 &&
              file_check(host_disk_resize(file, size), "write", "a blank disk", error) &&
              file_check(file_sync(file), "write", "a blank disk", error);
    file_close(file);
    return ok;
}

bool appliance_copy_disk(struct appliance *appliance, unsigned index, const char *target,
                         struct error *error)
{
    const struct appliance_disk *disk = &appliance->disks[index];
    struct flatten_source source = {disk->file.text, disk->is_cdrom ? "raw" : NULL,
                                    &appliance->folders, .is_own = appliance->folders.is_unpacked};
    if (!*disk->file.text)
        return blank_create(target, disk->blank_size, error);
    if (!file_is_compressed(disk->file.text))
        return disk_flatten(&source, target, appliance->caller, error);
    struct path folder = path_join(appliance->scratch.text, "disk"), plain;
    source.path = plain.text;
    source.is_own = source.is_movable = true;
    bool ok = packed_extract(disk->file.text, folder.text, appliance->caller, error) &&
              packed_find_disk(folder.text, &plain, error) &&
              disk_flatten(&source, target, appliance->caller, error);
    if (!ok)
        packed_error_trim(error, folder.text);
    return ok ? file_remove(folder.text, error) : error_prefix(error, "%s", disk->file.text);
}
