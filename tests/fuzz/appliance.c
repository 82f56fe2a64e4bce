/* Other programs' VMs, up to their copied disks. An input is a VMDK's descriptor up to a NUL, and
 * then an OVF, a .vbox file or an archive. */
#include "daemon/appliances/appliance.h"
#include "daemon/service/configuration.h"
#include "tests/fuzz/support/input.h"

#define SECRET "secret"

static struct service service;

static bool progress_drop(struct caller *caller, json_t *report)
{
    (void)caller;
    json_decref(report);
    return true;
}

static struct path file_put(const char *name, struct input contents)
{
    struct path path = path_join(scratch_folder(), name);
    struct error error;
    uv_file file = file_open(path.text, UV_FS_O_WRONLY | UV_FS_O_CREAT | UV_FS_O_TRUNC, &error);
    require(file >= 0 && file_write(file, contents.bytes, contents.size) >= 0,
            "cannot write a file");
    file_close(file);
    return path;
}

static void folder_prepare(void)
{
    static const uint8_t data[4096] = "data", secret[4096] = SECRET;
    struct path state = path_join(scratch_folder(), "state");
    struct error error;

    require(service_open(&service, state.text,
                         configuration_read(state.text, (char *[]){NULL}, &error), &error) &&
                folder_create(path_join(scratch_folder(), "vm").text, &error),
            error.message);
    file_put("vm/a.raw", (struct input){data, sizeof data});
    file_put("b.raw", (struct input){secret, sizeof secret});
}

static void disk_try(struct appliance *appliance, unsigned index)
{
    struct path target = path_join(appliance->scratch.text, "target");
    struct error error;
    char start[sizeof SECRET] = "";

    if (appliance_copy_disk(appliance, index, target.text, &error)) {
        uv_file file = file_open(target.text, UV_FS_O_RDONLY, &error);
        file_read(file, start, sizeof start, 0);
        file_close(file);
    }
    require(memcmp(start, SECRET, sizeof start) != 0, "a disk came from outside the folder");
    file_remove(target.text, &error);
}

static void import_try(struct input input)
{
    struct caller caller = {.progress = progress_drop};
    struct error error;

    if (!*service.folder.text)
        folder_prepare();
    file_put("vm/a.vmdk", input_take(&input, strnlen((const char *)input.bytes, input.size)));
    input_take(&input, 1);
    json_t *request = json_pack("{ss}", "file", file_put("vm/vm.ovf", input).text);
    struct appliance *appliance = appliance_create(&service, request, &caller, &error);
    require(appliance, error.message);
    if (appliance_read(appliance, &error))
        for (unsigned i = 0; i < appliance->disk_count; i++)
            disk_try(appliance, i);
    else
        appliance_fail(appliance, &error);
    appliance_destroy(appliance);
    json_decref(request);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    run_unprivileged(import_try, (struct input){bytes, size});
    return 0;
}
