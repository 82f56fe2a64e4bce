/* Images made by a recipe, or copied from a user's file. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "daemon/images/container/container.h"
#include "daemon/images/flatten.h"
#include "daemon/images/packed.h"
#include "daemon/service/process.h"
#include "daemon/service/shared_store.h"
#include "daemon/store/chain.h"
#include "host/state_folder.h"

enum { LINE_LIMIT = 400 };

static bool add_name(void *context, const char *folder, const char *name, struct error *error)
{
    (void)folder, (void)error;
    char *names = context;
    size_t used = strlen(names);
    snprintf(names + used, LINE_LIMIT - used, "%s%s", used ? ", " : "", name);
    return true;
}

/* Passes each line on as progress and keeps the last. Returns false if the caller has gone. */
static bool output_relay(uv_file output, struct caller *caller, char last[static LINE_LIMIT])
{
    char chunk[4096], line[LINE_LIMIT];
    size_t used = 0;
    for (int64_t count; (count = file_read(output, chunk, sizeof chunk, -1)) > 0;) {
        for (int64_t i = 0; i < count; i++) {
            if (chunk[i] != '\n' && chunk[i] != '\r') {
                if (used < LINE_LIMIT - 1)
                    line[used++] = chunk[i];
            } else if (used) {
                snprintf(last, LINE_LIMIT, "%.*s", (int)used, line);
                used = 0;
                if (!caller->progress(caller, json_pack("{so}", "message", text_from(last))))
                    return false;
            }
        }
    }
    return true;
}

static bool recipe_run(struct image_draft *draft, const char *recipe, struct error *error)
{
    struct path recipes = service_data_path(draft->service, "recipes");
    struct path script = path_join(recipes.text, recipe);
    if (!file_exists(recipes.text))
        return error_set(error, ERR_RECIPE_NOT_FOUND,
                         "recipes run only on Linux; get a base image with `berth image pull "
                         "debian` or `berth image import`");
    if (!file_exists(script.text)) {
        char names[LINE_LIMIT] = "";
        return folder_visit(recipes.text, add_name, names, error) &&
               error_set(error, ERR_RECIPE_NOT_FOUND, "there is no recipe named %s; choose from %s",
                         recipe, names);
    }
    if (file_exists(store_path(draft->service, BERTH_MANAGED_NAME).text))
        return error_set(
            error, ERR_RECIPE_UNAVAILABLE,
            "the packaged service may not build images; pull one, such as debian:13, or run "
            "`%s/debian-grub FOLDER` yourself and import FOLDER/disk",
            recipes.text);
    const char *arguments[] = {script.text, draft->folder.text, NULL};
    uv_file output;
    struct process *process = process_start(draft->service, arguments, &output, error);
    if (!process)
        return false;
    char last[LINE_LIMIT] = "it printed nothing";
    if (!output_relay(output, draft->caller, last))
        process_terminate(process);
    file_close(output);
    int status = process_wait(process);
    return status == 0 || error_set(error, ERR_RECIPE_FAILED,
                                    "the recipe %s ended with status %d: %s", recipe, status, last);
}

bool image_build(struct image_draft *draft, struct error *error)
{
    if (!recipe_run(draft, text_member(draft->request, "recipe", ""), error))
        return false;
    struct path path = path_join(draft->folder.text, "append");
    if (!file_exists(path.text))
        return true;
    size_t size;
    char *append = file_load(path.text, MACHINE_MAX_APPEND, &size, error);
    if (!append)
        return false;
    json_object_set_new(draft->record, "append", text_from_bytes(append, strcspn(append, "\r\n")));
    free(append);
    return file_remove(path.text, error);
}

bool image_error_rename(struct error *error, const char *path, const char *name)
{
    struct error cause = *error;
    size_t length = strlen(path);
    if (strncmp(cause.message, path, length) == 0)
        error_set(error, cause.code, "%s%s", name, cause.message + length);
    return false;
}

/* A fixed VHD starts with whatever its guest wrote, which may be a tar archive. */
static bool has_disk_format(const char *path)
{
    struct error no_disk;
    struct disk_file file;
    bool has_format = disk_file_open(&file, path, NULL, &no_disk) && file.layer.format != BLOCK_RAW;
    disk_file_close(&file);
    return has_format;
}

static bool disk_take(struct image_draft *draft, const struct flatten_source *source,
                      struct error *error)
{
    json_object_set_new(draft->record, "format", json_string(block_format_name(BLOCK_RAW)));
    bool ok =
        disk_flatten(source, path_join(draft->folder.text, IMAGE_DISK).text, draft->caller, error);
    disk_folders_close(source->folders);
    return ok;
}

static bool packed_take(struct image_draft *draft, const char *path, struct error *error)
{
    struct path folder = path_join(draft->folder.text, "unpacked"), disk;
    struct disk_folders folders = {.own = folder.text, .is_unpacked = true};
    struct flatten_source source = {disk.text, NULL, &folders, .is_own = true, .is_movable = true};
    if (packed_extract(path, folder.text, draft->caller, error) &&
        packed_find_disk(folder.text, &disk, error) && disk_take(draft, &source, error))
        return file_remove(folder.text, error);
    packed_error_trim(error, folder.text);
    return image_error_rename(error, PACKED_CONTENTS, "unpacked");
}

static image_unpacker *unpacker_choose(const char *path, enum image_origin origin)
{
    if (has_disk_format(path))
        return NULL;
    if (origin != IMAGE_DOWNLOAD && image_is_export(path))
        return image_take_export;
    if (origin != IMAGE_DOWNLOAD && container_is_archive(path))
        return container_import;
    return file_is_packed(path) ? packed_take : NULL;
}

bool image_take_file(struct image_draft *draft, const char *path, enum image_origin origin,
                     struct error *error)
{
    const char *format = text_member(draft->request, "format", NULL);
    image_unpacker *unpack = format ? NULL : unpacker_choose(path, origin);
    if (unpack)
        return unpack(draft, path, error) || error_prefix(error, "%s", path);
    struct disk_folders folders = {0};
    if (origin == IMAGE_USERS_FILE)
        folders.allowed = text_member(draft->request, "allow_backing", NULL);
    struct flatten_source source = {path, format, &folders, .is_own = origin != IMAGE_USERS_FILE,
                                    .is_movable = origin == IMAGE_UPLOAD};
    return disk_take(draft, &source, error);
}

bool image_import(struct image_draft *draft, struct error *error)
{
    return image_take_file(draft, text_member(draft->request, "file", ""), IMAGE_USERS_FILE, error);
}
