/* Every route, with what it accepts. openapi.yaml describes the same; tests compare the two. */
#include "api/handlers.h"

enum { A_WEEK = 7 * 86400 };

static const struct field remove_query[] = {
    {"force", FIELD_BOOLEAN, .fallback = "false"},
    {0},
};

static const struct field stop_body[] = {
    {"timeout", FIELD_DURATION, .min = 1, .max = A_WEEK, .fallback = "60"},
    {0},
};

static const struct field wait_query[] = {
    {"for", FIELD_CHOICE, .choices = "ready, stopped"},
    {"log", FIELD_TEXT, .min = 1, .max = 1024},
    {"timeout", FIELD_DURATION, .min = 1, .max = A_WEEK},
    {0},
};

static const struct field logs_query[] = {
    {"follow", FIELD_BOOLEAN, .fallback = "false"},
    {"previous", FIELD_BOOLEAN, .fallback = "false"},
    {0},
};

const struct route api_routes[] = {
    {"GET", "/v1/host", .handle = handle_host},
    {"GET", "/v1/openapi.yaml", .handle = handle_specification},

    {"GET", "/v1/vms", .handle = handle_vm_list},
    {"POST", "/v1/vms", .handle = handle_vm_create, .checks_body = true},
    {"GET", "/v1/vms/{name}", .handle = handle_vm_show},
    {"PATCH", "/v1/vms/{name}", .handle = handle_vm_change, .checks_body = true},
    {"DELETE", "/v1/vms/{name}", .handle = handle_vm_remove, .query = remove_query},

    {"POST", "/v1/vms/{name}/start", .handle = handle_vm_start},
    {"POST", "/v1/vms/{name}/stop", .handle = handle_vm_stop, .body = stop_body},
    {"POST", "/v1/vms/{name}/kill", .handle = handle_vm_kill},
    {"POST", "/v1/vms/{name}/pause", .handle = handle_vm_pause},
    {"POST", "/v1/vms/{name}/resume", .handle = handle_vm_resume},
    {"POST", "/v1/vms/{name}/save", .handle = handle_vm_save},
    {"POST", "/v1/vms/{name}/restore", .handle = handle_vm_restore},
    {"GET", "/v1/vms/{name}/wait", .handle = handle_vm_wait, .query = wait_query},

    {"GET", "/v1/vms/{name}/logs", .handle = handle_vm_logs, .query = logs_query, .streams = true},
    {"GET", "/v1/vms/{name}/console", .handle = handle_vm_console},
    {"POST", "/v1/vms/{name}/console", .handle = handle_vm_type, .reads_body = true},
    {"GET", "/v1/vms/{name}/screenshot", .handle = handle_vm_screenshot},
    {"GET", "/v1/vms/{name}/stats", .handle = handle_vm_stats},

    {"GET", "/v1/vms/{name}/exec", .handle = handle_vm_exec_stream, .query = exec_query},
    {"POST", "/v1/vms/{name}/exec", .handle = handle_vm_exec, .query = exec_query,
     .body = exec_body},
    {"GET", "/v1/vms/{name}/files", .handle = handle_vm_file_get, .query = files_query,
     .streams = true},
    {"PUT", "/v1/vms/{name}/files", .handle = handle_vm_file_put, .query = files_query,
     .reads_body = true},

    {"GET", "/v1/images", .handle = handle_image_list},
    {"POST", "/v1/images", .handle = handle_image_create, .checks_body = true, .streams = true},
    {"GET", "/v1/images/{name}", .handle = handle_image_show},
    {"DELETE", "/v1/images/{name}", .handle = handle_image_remove},
    {0},
};
