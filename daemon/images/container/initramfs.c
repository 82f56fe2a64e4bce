/* Adds Berth's programs and the image's settings to the kit's initramfs, as a second archive in
 * cpio's "newc" format. There the settings follow the image through commits and exports. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/agent_protocol.h"
#include "common/members.h"
#include "common/text.h"
#include "daemon/images/container/container.h"

#define KIT_KERNEL "container/kernel"
#define KIT_INITRD "container/initrd"
#define KIT_UNPACKER "container/berth-unpack"
#define KIT_GPU_DRIVER "container/gpu/initrd"
#define AGENT "debian/usr/local/sbin/berth-agent"

/* The first member is an empty file of this name. */
#define MARK "berth-container"

enum { PROGRAM_LIMIT = 128 << 20, CPIO_HEADER_SIZE = 110, CPIO_ALIGNMENT = 4 };
enum { PROGRAM_MODE = 0100755, SETTINGS_MODE = 0100600 };

static bool data_find(const struct service *service, const char *name, struct path *path,
                      struct error *error)
{
    *path = service_data_path(service, name);
    return file_exists(path->text) ||
           error_set(error, ERR_NOT_INSTALLED, "%s is missing; install Berth again", path->text);
}

static char *data_load(const struct service *service, const char *name, size_t *size,
                       struct error *error)
{
    struct path path;
    if (!data_find(service, name, &path, error))
        return NULL;
    return file_load(path.text, PROGRAM_LIMIT, size, error);
}

static bool hash_add(const struct service *service, const char *name, uint64_t *hash,
                     struct error *error)
{
    size_t size;
    char *bytes = data_load(service, name, &size, error);
    if (!bytes)
        return false;
    *hash = XXH3_64bits_withSeed(bytes, size, *hash);
    free(bytes);
    return true;
}

json_t *initramfs_version(const struct service *service, struct error *error)
{
    static const char *const names[] = {KIT_KERNEL, KIT_INITRD, AGENT};
    uint64_t hash = 0;
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (!hash_add(service, names[i], &hash, error))
            return NULL;
    return json_sprintf("%016" PRIx64, hash);
}

static bool padded_write(uv_file file, const void *bytes, size_t size, struct error *error)
{
    static const char zeros[CPIO_ALIGNMENT];
    return file_check(file_write(file, bytes, size), "write", "the initramfs", error) &&
           file_check(file_write(file, zeros, -size % CPIO_ALIGNMENT), "write", "the initramfs",
                      error);
}

static bool member_write(uv_file file, const char *name, unsigned mode, const void *bytes,
                         size_t size, struct error *error)
{
    char header[CPIO_HEADER_SIZE + 128];
    unsigned name_size = (unsigned)strlen(name) + 1;
    /* Inode, mode, owner, group, links, time, size, two devices, the name's size and a checksum. */
    snprintf(header, sizeof header, "070701%08x%08x%016x%08x%08x%08x%032x%08x%08x%s", 0, mode, 0, 1,
             0, (unsigned)size, 0, name_size, 0, name);
    return padded_write(file, header, CPIO_HEADER_SIZE + name_size, error) &&
           padded_write(file, bytes, size, error);
}

static bool program_write(const struct service *service, const char *source, uv_file file,
                          const char *name, struct error *error)
{
    size_t size;
    char *bytes = data_load(service, source, &size, error);
    bool ok = bytes && member_write(file, name, PROGRAM_MODE, bytes, size, error);
    free(bytes);
    return ok;
}

/* Returns the size. With NULL for `frames`, it only measures. */
static size_t frames_store(json_t *settings, uint8_t *frames)
{
    static const struct {
        const char *name;
        int type;
    } kinds[] = {
        {"entrypoint", CONTAINER_ENTRYPOINT},
        {"command", AGENT_ARGUMENT},
        {"env", AGENT_VARIABLE},
        {"user", AGENT_USER},
        {"directory", AGENT_DIRECTORY},
    };
    size_t size = 0;
    for (size_t kind = 0; kind < sizeof kinds / sizeof *kinds; kind++) {
        json_t *value = json_object_get(settings, kinds[kind].name);
        size_t count = json_is_string(value) ? 1 : json_array_size(value);
        for (size_t i = 0; i < count; i++) {
            json_t *word = json_is_string(value) ? value : json_array_get(value, i);
            size_t length = json_string_length(word);
            if (frames) {
                agent_header_store(frames + size, kinds[kind].type, (uint32_t)length);
                memcpy(frames + size + AGENT_HEADER_SIZE, json_string_value(word), length);
            }
            size += AGENT_HEADER_SIZE + length;
        }
    }
    return size;
}

static bool settings_write(uv_file file, json_t *settings, struct error *error)
{
    uint8_t *frames = malloc(frames_store(settings, NULL) + 1);
    if (!frames)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    bool ok = member_write(file, CONTAINER_SETTINGS, SETTINGS_MODE, frames,
                           frames_store(settings, frames), error);
    free(frames);
    return ok;
}

static bool copy_write(const struct service *service, const char *name, uv_file file,
                       struct error *error)
{
    size_t size;
    char *bytes = data_load(service, name, &size, error);
    bool ok = bytes && padded_write(file, bytes, size, error);
    free(bytes);
    return ok;
}

static bool initrd_fill(const struct service *service, uv_file file, json_t *settings,
                        struct error *error)
{
    if (!member_write(file, MARK, SETTINGS_MODE, "", 0, error))
        return false;
    if (!copy_write(service, KIT_INITRD, file, error))
        return false;
    if (!program_write(service, AGENT, file, "init", error))
        return false;
    if (settings ? !settings_write(file, settings, error)
                 : !program_write(service, KIT_UNPACKER, file, CONTAINER_UNPACKER, error))
        return false;
    return member_write(file, "TRAILER!!!", 0, "", 0, error);
}

bool initramfs_write(struct image_draft *draft, json_t *settings, struct error *error)
{
    struct path kernel = path_join(draft->folder.text, IMAGE_KERNEL);
    struct path initrd = path_join(draft->folder.text, IMAGE_INITRD);
    uv_file file = file_open(initrd.text, UV_FS_O_WRONLY | UV_FS_O_CREAT | UV_FS_O_TRUNC, error);
    bool ok = file >= 0 && initrd_fill(draft->service, file, settings, error);
    file_close(file);
    return ok &&
           (file_exists(kernel.text) ||
            file_copy(service_data_path(draft->service, KIT_KERNEL).text, kernel.text, error));
}

bool initramfs_is_of_container(uv_file file)
{
    char name[sizeof MARK];
    return file_read(file, name, sizeof name, CPIO_HEADER_SIZE) == sizeof name &&
           memcmp(name, MARK, sizeof name) == 0;
}

uv_file initramfs_open_gpu_driver(const struct service *service, struct error *error)
{
    struct path path;
    if (!data_find(service, KIT_GPU_DRIVER, &path, error))
        return -1;
    return file_open(path.text, UV_FS_O_RDONLY, error);
}
