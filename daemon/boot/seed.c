#include "daemon/boot/seed.h"

#include <stdlib.h>
#include <string.h>

#include "common/base64.h"
#include "common/members.h"
#include "common/text.h"
#include "daemon/boot/iso.h"
#include "daemon/store/chain.h"
#include "devices/block/fs/ext.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define GZIP_MAGIC "\x1f\x8b"
#define SPACE " \t\r\n"

enum { MAX_INSTALLED_FILE = 16 << 20 };

struct bytes {
    char *data; /* with a terminator after it */
    size_t size;
};

static bool starts_with(const char *text, const char *prefix)
{
    return strncasecmp(text, prefix, strlen(prefix)) == 0;
}

/* A byte-order mark hides the first line from cloud-init, and a CR breaks a script. */
static void text_normalise(struct bytes *bytes)
{
    size_t used = 0, at = starts_with(bytes->data, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
    for (at += strspn(bytes->data + at, SPACE); at < bytes->size; at++)
        if (bytes->data[at] != '\r' || bytes->data[at + 1] != '\n')
            bytes->data[used++] = bytes->data[at];
    bytes->data[bytes->size = used] = '\0';
}

/* cloud-init silently skips user data that starts in any other way, except for a line in its
 * log. */
static bool user_data_is_known(const char *text)
{
    static const char *const starts[] = {
        "#!",           "#cloud-config", "#cloud-boothook", "#include", "#part-handler",
        "## template:", "Content-Type",  "MIME-Version",    "From "};
    for (size_t i = 0; i < sizeof starts / sizeof *starts; i++)
        if (starts_with(text, starts[i]))
            return true;
    return !*text;
}

/* Free `bytes` after a failure too. */
static bool user_data_get(json_t *settings, struct bytes *bytes, struct error *error)
{
    const char *text = text_member(settings, "user_data", NULL);
    const char *encoded = text_member(settings, "user_data_base64", NULL);
    if (text && encoded)
        return error_set(error, ERR_INVALID_FIELD, "give user_data or user_data_base64, not both");
    text = text ? text : encoded ? encoded : "";
    *bytes = (struct bytes){calloc(1, strlen(text) + 4), strlen(text)};
    if (!bytes->data)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    if (!encoded)
        memcpy(bytes->data, text, bytes->size);
    else if (!base64_decode(encoded, bytes->data, &bytes->size))
        return error_set(error, ERR_INVALID_FIELD, "user_data_base64 is not base64");
    if (starts_with(bytes->data, GZIP_MAGIC))
        return true;
    if (starts_with(bytes->data, "\xff\xfe") || starts_with(bytes->data, "\xfe\xff") ||
        memchr(bytes->data, 0, bytes->size < 4 ? bytes->size : 4))
        return error_set(error, ERR_INVALID_FIELD, "the user data is UTF-16; save it as UTF-8");
    if (!memchr(bytes->data, 0, bytes->size)) /* a script may carry an archive */
        text_normalise(bytes);
    return user_data_is_known(bytes->data) ||
           error_set(error, ERR_INVALID_FIELD,
                     "cloud-init would ignore the user data: start it with a line such as "
                     "#cloud-config or #!/bin/sh");
}

static bool key_add(json_t *keys, const char *line, size_t length, struct error *error)
{
    json_t *key = json_stringn(line, length);
    const char *text = key ? json_string_value(key) : "";
    json_array_append_new(keys, key);
    if (strstr(text, "PRIVATE KEY") || starts_with(text, "PuTTY-User-Key"))
        return error_set(error, ERR_INVALID_FIELD,
                         "ssh_keys has a private key; give the public one, which ends in .pub");
    bool is_plain = true;
    for (const char *at = text; *at; at++)
        is_plain = is_plain && (*at == '\t' || ((uint8_t)*at >= ' ' && *at != 0x7f));
    return (is_plain && strstr(text, " AAAA")) ||
           error_set(error, ERR_INVALID_FIELD,
                     "ssh_keys has a line that is not an OpenSSH public key, as in "
                     "\"ssh-ed25519 AAAA...\"");
}

/* Each given text is a file of keys, one on a line. */
static bool keys_get(json_t *settings, json_t *keys, struct error *error)
{
    json_t *given = json_object_get(settings, "ssh_keys");
    for (size_t i = 0; i < json_array_size(given); i++) {
        size_t before = json_array_size(keys);
        const char *line = item_text(given, i);
        line += starts_with(line, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
        for (size_t length; *(line += strspn(line, SPACE)); line += length) {
            length = strcspn(line, "\r\n");
            if (*line != '#' && !key_add(keys, line, length, error))
                return false;
        }
        if (json_array_size(keys) == before)
            return error_set(error, ERR_INVALID_FIELD, "ssh_keys has an entry without a key");
    }
    return true;
}

static bool has_user_input(json_t *settings)
{
    return json_object_get(settings, "user_data") ||
           json_object_get(settings, "user_data_base64") ||
           json_array_size(json_object_get(settings, "ssh_keys")) > 0;
}

bool seed_check(json_t *settings, struct error *error)
{
    if (has_user_input(settings) && json_is_false(json_object_get(settings, "cloud_init")))
        return error_set(error, ERR_INVALID_FIELD, "user data and SSH keys need cloud_init");
    struct bytes user_data = {0};
    json_t *keys = json_array();
    bool ok = user_data_get(settings, &user_data, error) && keys_get(settings, keys, error);
    json_decref(keys);
    free(user_data.data);
    return ok;
}

bool seed_find_reader(const struct ext *root, bool *is_found, struct error *error)
{
    static const char *const signs[] = {"etc/cloud/cloud.cfg", "usr/bin/cloud-init",
                                        "etc/tiny-cloud.conf", "etc/cirros-init"};
    *is_found = false;
    for (size_t i = 0; !*is_found && i < sizeof signs / sizeof *signs; i++) {
        struct ext_inode inode;
        if (!ext_find(root, signs[i], &inode, error))
            return false;
        *is_found = inode.number;
    }
    return true;
}

struct survey {
    bool has_contents, has_system, has_reader;
};

/* Only a system with a usual package manager is judged: others keep their programs elsewhere. */
static bool volume_survey(void *context, const struct volume *volume, enum volume_kind kind,
                          struct error *error)
{
    static const char *const managers[] = {"usr/bin/dpkg", "usr/bin/rpm", "usr/bin/pacman",
                                           "etc/apk"};
    struct survey *survey = context;
    struct ext ext;
    bool has_reader = false;
    survey->has_contents |= kind != VOLUME_BLANK;
    if (kind != VOLUME_EXT)
        return true;
    if (!ext_open(&ext, volume, error))
        return false;
    for (size_t i = 0; i < sizeof managers / sizeof *managers; i++) {
        struct ext_inode inode;
        if (!ext_find(&ext, managers[i], &inode, error))
            return false;
        survey->has_system |= inode.number != 0;
    }
    if (!seed_find_reader(&ext, &has_reader, error))
        return false;
    survey->has_reader |= has_reader;
    return true;
}

/* An installer on a CD-ROM may read the seed in place of the system on the disk. */
static bool has_cdrom(json_t *settings)
{
    json_t *disks = json_object_get(settings, "disks");
    for (size_t i = 0; i < json_array_size(disks); i++)
        if (member_is_on(json_array_get(disks, i), "cdrom"))
            return true;
    return false;
}

bool seed_check_reader(json_t *settings, const struct chain *disk, bool boots_image_kernel,
                       struct error *error)
{
    if (!has_user_input(settings) || member_is_on(settings, "cloud_init") || has_cdrom(settings))
        return true;
    struct block_image *image = block_chain_open(disk->layers, disk->count, false, error);
    if (!image)
        return false;
    struct survey survey = {0};
    bool is_read = volumes_visit(image, volume_survey, &survey, error);
    block_image_close(image);
    if (!is_read) {
        error_log(error, "cannot tell whether an image has cloud-init");
        return true;
    }
    bool is_only_initrd = boots_image_kernel && !survey.has_contents;
    if (survey.has_reader || !(survey.has_system || is_only_initrd))
        return true;
    return error_set(
        error, ERR_INVALID_FIELD,
        "the image has no cloud-init, so it would ignore user data and SSH keys; use "
        "debian-cloud or a pulled image, or add --cloud-init on to attach them anyway");
}

bool seed_is_wanted(json_t *settings, bool boots_from_disk)
{
    json_t *choice = json_object_get(settings, "cloud_init");
    return choice ? json_is_true(choice) : boots_from_disk || has_user_input(settings);
}

/* The meta-data is written as JSON, which is valid YAML and keeps the user's text from being read
 * as markup. */
static bool meta_data_get(const char *name, const char *id, json_t *settings, struct bytes *bytes,
                          struct error *error)
{
    json_t *meta =
        json_pack("{ss ss s[]}", "instance-id", id, "local-hostname", name, "public-keys");
    bool ok = keys_get(settings, json_object_get(meta, "public-keys"), error);
    bytes->data = json_dumps(meta, JSON_INDENT(1));
    bytes->size = bytes->data ? strlen(bytes->data) : 0;
    json_decref(meta);
    return ok && (bytes->data || error_set(error, ERR_OUT_OF_MEMORY, "out of memory"));
}

static bool installed_get(const struct service *service, const char *name, struct bytes *bytes,
                          struct error *error)
{
    bytes->data =
        file_load(service_data_path(service, name).text, MAX_INSTALLED_FILE, &bytes->size, error);
    return bytes->data;
}

static bool iso_write(const char *path, const struct iso_file *files, unsigned count,
                      struct error *error)
{
    size_t size;
    uint8_t *image = iso_create("CIDATA", files, count, &size);
    if (!image)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    bool ok = file_replace(path, image, size, error);
    free(image);
    return ok;
}

bool seed_write(const struct service *service, const char *path, const char *name, const char *id,
                json_t *settings, bool has_gpu, struct error *error)
{
    enum { AGENT, UNIT, LAYER_MANIFEST, LAYER, META, USER, VENDOR, COUNT };
    static const char *const sources[COUNT] = {
        "debian/usr/local/sbin/berth-agent",
        "debian/etc/systemd/system/berth-agent.service",
        "debian/usr/local/share/vulkan/implicit_layer.d/berth-layer.json",
        "debian/usr/local/lib/berth-layer.so",
        "meta-data",
        "user-data",
        "seed/vendor-data"};
    struct bytes contents[COUNT] = {0};
    struct iso_file files[COUNT];
    unsigned count = 0;
    bool ok = meta_data_get(name, id, settings, &contents[META], error) &&
              user_data_get(settings, &contents[USER], error);
    for (unsigned i = 0; ok && i < COUNT; i++) {
        if (!has_gpu && (i == LAYER_MANIFEST || i == LAYER))
            continue;
        ok = contents[i].data || installed_get(service, sources[i], &contents[i], error);
        files[count++] =
            (struct iso_file){path_leaf(sources[i]), contents[i].data, contents[i].size};
    }
    ok = ok && iso_write(path, files, count, error);
    for (unsigned i = 0; i < COUNT; i++)
        free(contents[i].data);
    return ok;
}
