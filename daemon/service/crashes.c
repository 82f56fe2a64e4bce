#include "daemon/service/crashes.h"

#include <ctype.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/members.h"
#include "daemon/service/json_file.h"

enum { CRASHES_KEPT = 16, MINIDUMP_LIMIT = 64 << 10 };

static struct path crashes_folder(const struct service *service)
{
    return path_join(service->folder.text, "crashes");
}

static void name_clean(char *name, size_t size)
{
    name[size - 1] = '\0';
    for (; *name; name++)
        if (!isalnum((unsigned char)*name) && !strchr("+-._", *name))
            *name = '?';
}

bool crash_load(const char *path, struct host_crash *crash)
{
    struct error missing;
    uv_file file = file_open(path, UV_FS_O_RDONLY, &missing);
    bool is_whole = file >= 0 && file_read(file, crash, sizeof *crash, 0) == sizeof *crash;
    file_close(file);
    if (!is_whole || crash->format != HOST_CRASH_FORMAT || crash->frame_count > HOST_CRASH_FRAMES ||
        crash->module_count > HOST_CRASH_MODULES)
        return false;
    name_clean(crash->version, sizeof crash->version);
    for (uint32_t i = 0; i < crash->module_count; i++)
        name_clean(crash->modules[i].name, sizeof crash->modules[i].name);
    return true;
}

static json_t *address_describe(const struct host_crash *crash, uint64_t address)
{
    const struct host_crash_module *module = host_crash_module_at(crash, address);
    return module ? json_sprintf("%s+0x%" PRIx64, module->name, address - module->base)
                  : json_sprintf("0x%" PRIx64, address);
}

/* Returns the module's build id, in the form that the host's symbol servers take. */
static json_t *build_describe(const struct host_crash_module *module)
{
    char id[2 * sizeof module->build_id + 1];
    for (size_t i = 0; i < sizeof module->build_id; i++)
        snprintf(id + 2 * i, 3, "%02x", module->build_id[i]);
    if (id[strspn(id, "0")])
        return json_string(id);
    return json_sprintf("%08" PRIX32 "%" PRIx64, module->time_stamp, module->size);
}

static json_t *dump_describe(const struct host_crash *crash)
{
    json_t *frames = json_array(), *modules = json_object();
    for (uint32_t i = 0; i < crash->frame_count; i++)
        json_array_append_new(frames, crash->frames[i] ? address_describe(crash, crash->frames[i])
                                                       : json_string("?"));
    for (uint32_t i = 0; i < crash->module_count; i++)
        json_object_set_new(modules, crash->modules[i].name, build_describe(&crash->modules[i]));
    return json_pack("{ss sI so* so so}", "version", crash->version, "cause",
                     (json_int_t)crash->cause, "address",
                     crash->address == UINT64_MAX ? NULL : address_describe(crash, crash->address),
                     "backtrace", frames, "modules", modules);
}

static bool name_add(void *names, const char *folder, const char *name, struct error *error)
{
    (void)folder, (void)error;
    if (isdigit((unsigned char)*name))
        json_array_append_new(names, json_string(name));
    return true;
}

/* Each crash is a folder, and they sort by their numbers. */
static json_t *names_list(const struct service *service)
{
    struct error missing;
    json_t *names = json_array();
    folder_visit(crashes_folder(service).text, name_add, names, &missing);
    return names;
}

static bool files_write(const char *folder, json_t *facts, const struct host_crash *crash,
                        struct error *error)
{
    if (!folder_create(folder, error) ||
        !json_file_write(path_join(folder, "crash.json").text, facts, error))
        return false;
    size_t size;
    void *minidump = crash ? host_crash_minidump(crash, &size) : NULL;
    bool ok = !minidump || file_replace(path_join(folder, "crash.dmp").text, minidump, size, error);
    free(minidump);
    return ok;
}

void crashes_add(struct service *service, json_t *facts, const struct host_crash *crash)
{
    json_object_set_new(facts, "time", time_text_at(wall_clock_now()));
    if (crash)
        json_object_set_new(facts, "dump", dump_describe(crash));
    uv_mutex_lock(&service->crashes_lock);
    struct path folder = crashes_folder(service);
    json_t *names = names_list(service);
    size_t count = json_array_size(names);
    char name[24];
    snprintf(name, sizeof name, "%010llu", strtoull(item_text(names, count - 1), NULL, 10) + 1);
    struct error error;
    for (size_t i = 0; i + CRASHES_KEPT <= count; i++)
        if (!file_remove(path_join(folder.text, item_text(names, i)).text, &error))
            error_log(&error, "cannot remove an old crash");
    if (!files_write(path_join(folder.text, name).text, facts, crash, &error))
        error_log(&error, "cannot keep the facts of a crash");
    uv_mutex_unlock(&service->crashes_lock);
    json_decref(names);
    json_decref(facts);
}

static json_t *minidump_read(const char *path)
{
    struct error missing;
    size_t size;
    char *bytes = file_load(path, MINIDUMP_LIMIT, &size, &missing);
    unsigned char *text = bytes ? malloc(size / 3 * 4 + 5) : NULL;
    if (text)
        EVP_EncodeBlock(text, (unsigned char *)bytes, (int)size);
    json_t *encoded = json_string((char *)text);
    free(text);
    free(bytes);
    return encoded;
}

json_t *crashes_describe(struct service *service)
{
    uv_mutex_lock(&service->crashes_lock);
    json_t *crashes = json_array(), *names = names_list(service);
    for (size_t i = 0; i < json_array_size(names); i++) {
        struct error error;
        struct path folder = path_join(crashes_folder(service).text, item_text(names, i));
        json_t *crash = json_file_read(path_join(folder.text, "crash.json").text, &error);
        if (!crash) {
            error_log(&error, "cannot read the facts of a crash");
            continue;
        }
        json_object_del(crash, "version");
        json_object_set_new(crash, "minidump",
                            minidump_read(path_join(folder.text, "crash.dmp").text));
        json_array_append_new(crashes, crash);
    }
    uv_mutex_unlock(&service->crashes_lock);
    json_decref(names);
    return crashes;
}
